"""Carry finished attempts forward from an earlier report."""

from collections.abc import Iterable
from decimal import Decimal
from pathlib import Path
from typing import Any, Literal

import msgspec

from otelcost.core.errors import OtelcostError
from otelcost.core.money import dollars
from otelcost.dialects.trajectory.model import Step, Trajectory
from otelcost.evals.attempt import Attempt, Score, Status
from otelcost.evals.spend import Charge, Untraced
from otelcost.evals.text_files import read_text
from otelcost.ledger import format1


class Checkpoint(msgspec.Struct, tag_field="schema", tag="otelcost.checkpoint.v2"):
    """What a report keeps of an attempt for --resume alone. It has calls and no dollars, so new rates apply."""

    fingerprint: str
    untraced: Untraced | None
    charges: list[Charge]


_CheckpointV1 = tuple[str, Untraced | None, list[tuple[int, list[Any], bool, bool]]]


class _Attempt(msgspec.Struct):
    trial: int
    status: Status
    output: str | None
    steps: list[Step] | None
    scores: list[dict[str, Any]]
    cost_usd: Decimal | None
    checkpoint: str | None


class _Case(msgspec.Struct):
    attempts: list[_Attempt]


class _Report(msgspec.Struct):
    schema: Literal["otelcost.eval.v1"]
    cases: list[_Case]


def checkpoint(attempt: Attempt) -> str | None:
    if not attempt.charges and attempt.untraced != "cut_short" and attempt.status not in ("passed", "failed"):
        return None
    charges = [each.charge for each in attempt.charges]
    return msgspec.json.encode(Checkpoint(attempt.fingerprint, attempt.untraced, charges)).decode()


def _read_checkpoint(text: str) -> Checkpoint:
    if not text.startswith("["):
        return msgspec.json.decode(text, type=Checkpoint)
    fingerprint, untraced, stored = msgspec.json.decode(text, type=_CheckpointV1)
    charges = []
    for payer, calls, is_recorded, is_sampled in stored:
        upgraded, doubts = format1.calls(calls, is_sampled)
        charges.append(Charge(payer, upgraded, is_recorded, doubts))
    return Checkpoint(fingerprint, untraced, charges)


def carry_forward(path: Path, attempts: Iterable[Attempt], *, early_exit: bool) -> str:
    """Fill in the attempts that need not run again, and say what was done."""
    earlier: dict[tuple[str, int], tuple[_Attempt, Checkpoint, list[Score]]] = {}
    finished: set[tuple[str, int]] = set()
    try:
        for case in msgspec.json.decode(read_text(path), type=_Report).cases:
            is_over = early_exit and any(each.status == "passed" for each in case.attempts)
            for each in (each for each in case.attempts if each.checkpoint):
                kept = _read_checkpoint(each.checkpoint or "")
                earlier[kept.fingerprint, each.trial] = each, kept, list(map(Score.model_validate, each.scores))
                if each.status in ("passed", "failed") or (is_over and each.status == "cancelled"):
                    finished.add((kept.fingerprint, each.trial))
    except (ValueError, RecursionError) as error:
        raise OtelcostError(f"{path}: not a report from `otelcost eval --format json`: {error}") from None

    carried = 0
    for attempt in attempts:
        if (key := (attempt.fingerprint, attempt.trial)) in finished:
            done, kept, attempt.scores = earlier.pop(key)
            attempt.status, attempt.untraced, attempt.is_carried = done.status, kept.untraced, True
            attempt.answer = Trajectory(done.steps, done.output)
            for charge in kept.charges:
                attempt.charge(msgspec.structs.replace(charge, is_recorded=True))
            carried += 1
    note = f"Attempts carried forward from {path}, with their cost: {carried:,}."
    if dropped := [
        (done.cost_usd, kept.untraced == "cut_short")
        for done, kept, _ in earlier.values()
        if kept.untraced == "cut_short" or any(each.calls for each in kept.charges)
    ]:
        usd = sum((usd for usd, _ in dropped if usd), Decimal(0))
        is_a_floor = any(usd is None or was_cut_short for usd, was_cut_short in dropped)
        cost = "at an unknown cost" if not usd else f"at {'no less than ' * is_a_floor}{dollars(usd)}"
        note += f" Not in this total, because they changed, did not finish or were left out: {len(dropped):,}, {cost}."
    return note
