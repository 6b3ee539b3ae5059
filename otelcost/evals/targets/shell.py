"""A command. Its spans come to a receiver of its own, so its calls are costed and its steps are scored."""

import re
from pathlib import Path
from typing import ClassVar, Literal

from otelcost.accounting.running_bill import RunningBill
from otelcost.accounting.tally import NOTHING
from otelcost.accounting.tracker import Tracker
from otelcost.core.spans import Batch
from otelcost.dialects.observer import Observer
from otelcost.dialects.trajectory.model import Step, Trajectory
from otelcost.evals.attempt import Attempt
from otelcost.evals.endpoints import ChatRate
from otelcost.evals.errors import AttemptError
from otelcost.evals.exchange import exchange, gather_spans
from otelcost.evals.fields import Name, Seconds
from otelcost.evals.keys import Redactor
from otelcost.evals.processes import CutShortError, scripts_in
from otelcost.evals.readings import Reading, from_spans, from_text
from otelcost.evals.recordings import file_digest
from otelcost.evals.spend import TARGET, Charge, Untraced
from otelcost.evals.targets.base import Target
from otelcost.live.flush_check import FlushCheck

_IN_PART = ("unflushed", "left_running")  # spans may be missing, and steps with them

# These give a code of their own, whether their program failed or was killed.
_LAUNCHER = re.compile(
    r"(?:^|[\s/;|&(])(?:g?timeout|xargs|g?make|just|task|tox|nox|parallel|mvnw?|gradlew?|go run)(?!\S)"
)


class Shell(Target):
    type: Literal["shell"]
    cmd: Name
    timeout_seconds: Seconds = 600
    cost: ChatRate | None = None
    waits: ClassVar[bool] = True

    def files(self, folder: Path) -> list[Path]:
        return scripts_in(self.cmd, folder)

    def answer(self, attempt: Attempt) -> Trajectory:
        request = (self.cmd, list(map(file_digest, self.files(attempt.folder))), attempt.case.input)
        return exchange(attempt, self.type, request, lambda: self._run(attempt), Trajectory)

    def _run(self, attempt: Attempt) -> Trajectory:
        from otelcost.evals.tracing import traceparent  # the SDK and aiohttp are slow to import
        from otelcost.live.private_receiver import PrivateReceiver

        run, parent = gather_spans(attempt, self.type), traceparent()
        batches: list[Batch] = []
        rates = attempt.rates[TARGET]
        observer, tracker, so_far = Observer((), rates.teachings), Tracker(), RunningBill(rates)

        def receive(more: list[Batch]) -> None:
            batches.extend(more)
            if attempt.runtime.trace_file:
                run.feed(more, role="pipeline")
            so_far.apply(tracker.add(observer.observe(more)))
            attempt.running = so_far.total

        # One receiver for each attempt tells whose spans they are, even if the program ignores TRACEPARENT.
        receiver = PrivateReceiver(receive)
        try:
            with receiver:
                variables = {**receiver.environment(), "TRACEPARENT": parent}
                finished = attempt.runtime.processes.run(
                    self.cmd, attempt.case.input or "", attempt.folder, self.timeout_seconds, variables
                )
            attempt.untraced = "left_running" if finished.left_running else None
        except CutShortError:
            attempt.untraced = "cut_short"
            raise
        finally:
            reading = from_spans(batches, rates.teachings)
            attempt.charge(Charge(TARGET, reading.calls or [], is_recorded=False, doubts=reading.doubts))
            attempt.running, attempt.problems = NOTHING, receiver.problems
            attempt.untraced = attempt.untraced or (
                "unreadable" if attempt.problems else _untraced(batches, reading, parent)
            )
        if finished.fault and _LAUNCHER.search(self.cmd):
            attempt.untraced = attempt.untraced or "failed"
        said = finished.answer()
        if attempt.problems:
            raise AttemptError(f"some of its spans were lost: {attempt.problems[0].message}")
        return _trajectory(from_text(said), reading.trajectory, attempt.untraced)


def _untraced(batches: list[Batch], reading: Reading, traceparent: str) -> Untraced | None:
    flush = FlushCheck(traceparent)
    flush.add(batches)
    if flush.lacks_parents():
        return "unflushed"
    return None if reading.calls else "no_model_spans" if any(batch.spans for batch in batches) else "no_spans"


def _trajectory(printed: Trajectory, traced: Trajectory, untraced: Untraced | None) -> Trajectory:
    if printed.steps is not None and (not traced.steps or untraced in _IN_PART):
        return printed
    if untraced == "no_spans" or untraced in _IN_PART:
        how = f"export all its spans to OTEL_EXPORTER_OTLP_ENDPOINT before it exits, or {printed.how_to_record}"
        return Trajectory(None, printed.final_output, how)
    hide = Redactor()
    steps = traced.steps and [Step(step.tool, hide.json(step.input)) for step in traced.steps]
    return Trajectory(steps, printed.final_output, traced.how_to_record)
