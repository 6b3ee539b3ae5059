"""A recorded run: spans in any format that `analyze` reads, or a native trajectory."""

from collections.abc import Iterable
from typing import ClassVar, Literal

from pydantic import PrivateAttr

from otelcost.core.teaching import Teachings
from otelcost.dialects.trajectory.model import Trajectory
from otelcost.evals.attempt import Attempt
from otelcost.evals.cases import Case
from otelcost.evals.endpoints import ChatRate
from otelcost.evals.errors import AttemptError
from otelcost.evals.readings import Reading, from_file, from_files
from otelcost.evals.recordings import file_digest
from otelcost.evals.spend import TARGET, Charge
from otelcost.evals.targets.base import Target


class Trace(Target):
    type: Literal["trace"]
    cost: ChatRate | None = None
    needs: ClassVar[tuple[str, ...]] = ("trace",)
    _read: dict[str, Reading] = PrivateAttr(default_factory=dict)

    def prepare(self, cases: Iterable[Case], teachings: Teachings) -> None:
        self._read = from_files((case.trace or "" for case in cases), teachings)

    def source_of(self, case: Case) -> str:
        return file_digest(case.trace or "")

    def answer(self, attempt: Attempt) -> Trajectory:
        path = attempt.case.trace or ""
        reading = self._read[path] = self._read.get(path) or from_file(path, attempt.rates[TARGET].teachings)
        attempt.question = reading.question
        if reading.calls is not None:
            attempt.charge(Charge(TARGET, reading.calls, is_recorded=True, doubts=reading.doubts))
        if problems := reading.problems:  # the part that is lost may hold the very step that a rule forbids
            attempt.untraced, attempt.problems = "unreadable", problems
            raise AttemptError(f"{problems[0].where}: {problems[0].message}")
        attempt.untraced = "native" if reading.calls is None else None if reading.calls else "no_calls"
        return reading.trajectory
