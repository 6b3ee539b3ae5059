"""What spans or a trace file say about a run: its trajectory and its calls, from one decoding."""

import os
from collections.abc import Iterable, Sequence
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import msgspec

from otelcost.accounting.resolve import resolve
from otelcost.core.doubts import Doubt, doubts_about
from otelcost.core.errors import OtelcostError, Problem
from otelcost.core.observations import Call
from otelcost.core.spans import Batch
from otelcost.core.teaching import Teachings
from otelcost.dialects.observer import Observer
from otelcost.dialects.payloads import parse
from otelcost.dialects.trajectory.model import Step, Trajectory
from otelcost.dialects.trajectory.reader import read_trajectory
from otelcost.engine.jobs import decode_job, jobs_of
from otelcost.engine.sources import Account, Source, find_sources
from otelcost.engine.workers import worker_count, workers
from otelcost.evals.fields import as_text, in_key_order
from otelcost.evals.questions import read_question
from otelcost.evals.text_files import read_text
from otelcost.formats.pieces import Log
from otelcost.ledger.schema import is_ledger

_observer = lru_cache(maxsize=4)(Observer)
_NATIVE_FORM = 'answer with a native trajectory: {"final_output": "...", "steps": [{"tool": "...", "input": {}}]}'
_BYTES_PER_TASK = 2 << 20
_TASKS_IN_PROCESS = 4  # starting workers costs about as much as this many tasks


class Reading(msgspec.Struct):
    trajectory: Trajectory
    calls: list[Call] | None = None  # None for a native trajectory, which has no place for them
    doubts: list[Doubt] = []
    problems: list[Problem] = []
    question: str | None = None


class _Native(msgspec.Struct):
    steps: list[Step]
    final_output: str | None = None


def from_spans(batches: Sequence[Batch], teachings: Teachings) -> Reading:
    traces = _observer((), teachings).observe(batches)
    found = resolve(traces)
    return Reading(read_trajectory(batches, traces), found.calls, found.doubts)


def from_text(text: str) -> Trajectory:
    """An answer with no spans behind it has steps only if it is a native trajectory."""
    try:
        native = _from_native(parse(text) if '"steps"' in text else None)
    except msgspec.ValidationError:
        return Trajectory(None, text, _NATIVE_FORM)
    return native if native.final_output is not None else msgspec.structs.replace(native, final_output=text)


def from_file(path: str, teachings: Teachings) -> Reading:
    batches, account = _decode(path)
    problems = account.problems
    if any(batch.spans for batch in batches):
        reading, unread = from_spans(batches, teachings), sorted(account.doubts() - doubts_about(problems))
        doubts = [*reading.doubts, *unread]
        return msgspec.structs.replace(reading, doubts=doubts, problems=problems, question=read_question(batches))
    if isinstance(document := _document(path), dict) and {"steps", "final_output"} & document.keys():
        try:
            return Reading(_from_native(document))
        except msgspec.ValidationError as error:
            problems = [Problem(path, f"not a native trajectory: {error}")]
    elif os.path.isfile(path) and is_ledger(path):
        problems = [Problem(path, "a ledger keeps no steps or answers: name a trace file")]
    return Reading(Trajectory(None), problems=problems or [Problem(path, "it holds no spans")])


def from_files(paths: Iterable[str], teachings: Teachings) -> dict[str, Reading]:
    """Read on every core. Empty where there is too little for that to pay."""
    tasks: list[list[str]] = []
    size = _BYTES_PER_TASK
    for path in filter(os.path.isfile, dict.fromkeys(paths)):
        if size >= _BYTES_PER_TASK:
            tasks.append([])
            size = 0
        tasks[-1].append(path)
        size += os.path.getsize(path)
    if len(tasks) <= _TASKS_IN_PROCESS or worker_count() == 1:
        return {}
    with workers(worker_count()) as spread:
        return {path: reading for part in spread(partial(_from_each, teachings), tasks) for path, reading in part}


def _from_each(teachings: Teachings, paths: list[str]) -> list[tuple[str, Reading]]:
    return [(path, from_file(path, teachings)) for path in paths]


def _from_native(document: Any) -> Trajectory:
    native = msgspec.convert(document, _Native)
    steps_json = _steps_json(document["steps"]) if native.final_output is None else None
    return Trajectory(native.steps, native.final_output, "add `final_output` and each step's `input` to it", steps_json)


def _steps_json(steps: list[dict[str, Any]]) -> str:
    """As EvalCore writes them, since its suites match on this text."""
    written = [
        {"tool": step["tool"], "input": in_key_order(step.get("input"))}
        | ({} if step.get("output") is None else {"output": in_key_order(step["output"])})
        for step in steps
    ]
    return as_text({"steps": written})


def _decode(path: str) -> tuple[list[Batch], Account]:
    account = Account()
    batches: list[Batch] = []
    for source in find_sources([path], account):
        for job in jobs_of(source):
            logs: list[tuple[Source, Log]] = []
            batches += decode_job(job, logs)
            for each, log in logs:
                account.add(each, log)
    account.close()
    return batches, account


def _document(path: str) -> object:
    try:
        return parse(read_text(Path(path))) if os.path.isfile(path) else None
    except OtelcostError:
        return None
