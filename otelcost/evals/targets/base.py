"""What every target shares."""

from abc import abstractmethod
from collections.abc import Iterable
from typing import ClassVar

from otelcost.core.teaching import Teachings
from otelcost.dialects.trajectory.model import Trajectory
from otelcost.evals.attempt import Attempt, Component
from otelcost.evals.cases import Case


class Target(Component):
    needs: ClassVar[tuple[str, ...]] = ("input",)  # the fields that each case must have

    @abstractmethod
    def answer(self, attempt: Attempt) -> Trajectory:
        """Charges the attempt for its calls, even when it then raises AttemptError."""

    def prepare(self, cases: Iterable[Case], teachings: Teachings) -> None:
        """Do beforehand what costs nothing and is quicker in bulk."""

    def source_of(self, case: Case) -> str | None:
        """Whatever else the answer to this case depends on, so that --resume sees it change."""
        return None
