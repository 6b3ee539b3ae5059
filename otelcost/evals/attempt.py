"""One try at one case: what targets and scorers are given, and what they leave."""

from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar, Literal

from msgspec.structs import replace

from otelcost.accounting.bill import Bill
from otelcost.accounting.tally import NOTHING, Sum, combined
from otelcost.config.rates import ModelRate
from otelcost.core.doubts import OF_A_CASE, Doubt
from otelcost.core.errors import Problem
from otelcost.dialects.trajectory.model import Trajectory
from otelcost.evals.cases import Case
from otelcost.evals.fields import Described
from otelcost.evals.runtime import Runtime
from otelcost.evals.spend import Charge, Priced, Rates, Role, Untraced
from otelcost.reports.model import Part

# `cancelled`: another attempt at the case passed first, under --early-exit.
Status = Literal["passed", "failed", "error", "cancelled", "not-dispatched"]


class Score(Part):
    scorer: str
    score: float | None  # None when the scorer does not apply
    passed: bool
    reason: str | None = None
    steps_at_fault: tuple[int, ...] = ()  # from 1


class Component(Described):
    """A target or a scorer, as the suite declares it."""

    type: str
    waits: ClassVar[bool] = False  # on a process or the network, so that attempts gain from running side by side

    def rate(self) -> ModelRate | None:
        return getattr(self, "cost", None)

    def check(self, folder: Path) -> None:
        """Raise OtelcostError for what would fail every attempt."""

    def files(self, folder: Path) -> list[Path]:
        """The files whose content decides what this does."""
        return []


@dataclass(slots=True)
class Attempt:
    case: Case
    trial: int  # from 1
    folder: Path
    rates: Sequence[Rates]  # by payer
    runtime: Runtime
    fingerprint: str = ""
    judges: frozenset[str] = frozenset()  # the models that its scorers call
    status: Status = "not-dispatched"
    question: str | None = None  # as its trace records it
    answer: Trajectory | None = None
    scores: list[Score] = field(default_factory=list)
    error: str | None = None
    is_carried: bool = False  # from the report that --resume named
    payer: int = 0  # whose turn it is
    until_turn_ends: ExitStack = field(default_factory=ExitStack)
    running: Sum = NOTHING  # what a command has reported so far, and is not charged yet
    charges: list[Priced] = field(default_factory=list)
    untraced: Untraced | None = None
    problems: list[Problem] = field(default_factory=list)

    def turn(self, payer: int) -> ExitStack:
        """A block for one payer's work. A scorer's score is among `scores` before it ends."""
        self.payer = payer
        return self.until_turn_ends

    def charge(self, charge: Charge) -> None:
        tally = self.rates[charge.payer].tally(charge.calls)
        self.charges.append(Priced(charge, tally, _total(tally.lines.values())))

    def doubts(self, role: Role | None = None) -> list[Doubt]:
        """Each has the role that it is about as its label."""
        found = [(doubt, charge.role) for charge, _, _ in self.charges for doubt in charge.doubts]
        if self.untraced and self.untraced != "saved":  # a saved answer is no part of this run
            found.append((Doubt(OF_A_CASE + self.untraced, source=self.case.id), "pipeline"))
        return [replace(doubt, labels=(("role", its),)) for doubt, its in found if role in (None, its)]

    def bill(self, role: Role) -> Bill:
        return Bill(combined(each.tally for each in self.charges if each.charge.role == role), self.doubts(role))

    def spent(self, role: Role | None = None) -> Sum:
        """The total of its bill."""
        sums = [each.sum for each in self.charges if role in (None, each.charge.role)]
        return _total([*sums, Sum(unbounded=len(doubts))] if (doubts := self.doubts(role)) else sums)


def _total(sums: Iterable[Sum]) -> Sum:
    first, *rest = list(sums) or [NOTHING]
    return sum(rest, first)
