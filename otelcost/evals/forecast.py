"""`--dry`: what a run would do and cost. It replays recordings, and calls nothing."""

import dataclasses
from decimal import Decimal
from typing import Literal

from pydantic import Field

from otelcost.accounting.tally import Sum
from otelcost.core.money import Money, to_usd
from otelcost.evals.attempt import Attempt
from otelcost.evals.bill import SuiteBill
from otelcost.evals.endpoints import Endpoint, Remote
from otelcost.evals.errors import AttemptError
from otelcost.evals.plan import Arm, Plan
from otelcost.evals.recordings import Mode, Recordings
from otelcost.evals.scorers.base import Scorer
from otelcost.evals.spend import TARGET, Role
from otelcost.evals.targets.shell import Shell
from otelcost.reports.model import Part


class Payer(Part):
    role: Role
    type: str
    model: str | None
    requests: int  # one for each attempt; for a shell target, runs of the command
    recorded: int  # of those
    paid: int  # that would go out under this --cache mode, retries aside
    forecast_usd: Decimal | None  # for all of the requests: those with no recording at the mean of the others


class TargetForecast(Part):
    name: str
    cases: int
    trials: int
    attempts: int  # less those that --resume carries forward
    payers: list[Payer]
    forecast_usd: Decimal | None  # None unless every payer has one


class Forecast(Part):
    version: Literal["otelcost.forecast.v1"] = Field(default="otelcost.forecast.v1", alias="schema")
    targets: list[TargetForecast]
    case_ids: list[str]
    budget_usd: Decimal | None
    models_without_rate: list[str]
    notes: list[str]


def forecast(plan: Plan) -> Forecast:
    return Forecast(
        targets=[_target(plan, arm) for arm in plan.arms],
        case_ids=[case.id for case in plan.cases],
        budget_usd=plan.limit and to_usd(int(plan.limit.amount)),
        models_without_rate=plan.without_rate(),
        notes=plan.notes,
    )


def _target(plan: Plan, arm: Arm) -> TargetForecast:
    replaying = dataclasses.replace(plan.runtime, recordings=Recordings(plan.runtime.recordings.folder, "replay"))
    attempts = [
        dataclasses.replace(each, runtime=replaying, charges=[]) for each in arm.attempts if not each.is_carried
    ]
    target, mode = arm.target, plan.options.cache
    sums = [_replayed(each, TARGET, target, arm) for each in attempts]
    # Several attempts may read the same trace.
    whole = SuiteBill(True, attempts).priced.amount if target.type == "trace" else None
    model = target.model if isinstance(target, Endpoint) else None
    payers = [
        _payer("pipeline", target.type, model, sums, mode if isinstance(target, Remote | Shell) else "replay", whole)
    ]
    # Each case may have a judge of its own, so those that call one model share a row.
    judges: dict[tuple[str, str], list[Sum | None]] = {}
    for attempt in attempts:
        for at, scorer in enumerate(plan.scorers[attempt.case.id], 1):
            if isinstance(scorer, Endpoint):
                judges.setdefault((scorer.type, scorer.model), []).append(_replayed(attempt, at, scorer, arm))
    payers += [_payer("judge", kind, model, sums, mode) for (kind, model), sums in judges.items()]
    amounts = [each.forecast_usd for each in payers]
    return TargetForecast(
        name=arm.name,
        cases=len(plan.cases),
        trials=plan.suite.run.trials.count,
        attempts=len(attempts),
        payers=payers,
        forecast_usd=None if None in amounts else sum(filter(None, amounts), Decimal(0)),
    )


def _payer(
    role: Role, kind: str, model: str | None, requests: list[Sum | None], mode: Mode, whole: Money | None = None
) -> Payer:
    """`requests` has what each cost, where it was recorded. `whole` replaces their sum."""
    sums = [each for each in requests if each is not None]
    forecast_usd = None
    if kind == "saved" or not requests:
        forecast_usd = to_usd(0)
    elif sums and not any(each.unbounded for each in sums):
        recorded = sum(each.amount for each in sums) if whole is None else whole
        forecast_usd = to_usd(recorded * len(requests) // len(sums))
    return Payer(
        role=role,
        type=kind,
        model=model,
        requests=len(requests),
        recorded=len(sums),
        paid={"replay": 0, "auto": len(requests) - len(sums)}.get(mode, len(requests)),
        forecast_usd=forecast_usd,
    )


def _replayed(attempt: Attempt, at: int, payer: object, arm: Arm) -> Sum | None:
    """What one payer's part of an attempt cost when it was recorded. A judge's request needs the target's answer."""
    attempt.payer, attempt.charges = at, []
    try:
        if not isinstance(payer, Scorer):
            attempt.answer = arm.target.answer(attempt)
            return attempt.spent("pipeline")
        if attempt.answer:
            payer.score(attempt.answer, attempt)
            return attempt.spent("judge")
    except AttemptError:
        pass
    return None
