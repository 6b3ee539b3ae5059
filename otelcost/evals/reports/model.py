"""The report of `otelcost eval`: the shared report, with cases. Fields may be added, never changed."""

from decimal import Decimal
from typing import Any, Literal

from pydantic import Field

from otelcost.evals.attempt import Score, Status
from otelcost.reports.model import Bounded, Budget, Part, Report, Row

CaseStatus = Literal["passed", "failed", "not-dispatched"]


class AttemptResult(Bounded):
    trial: int
    status: Status
    output: str | None
    steps: list[dict[str, Any]] | None  # each with `tool` and `input`; None when they were not recorded
    scores: list[Score]
    error: str | None
    cost_usd: Decimal | None
    carried: bool
    checkpoint: str | None  # for --resume; not meant to be read


class Spend(Row):
    """The whole, and its two parts."""

    pipeline: Row
    judge: Row


class CaseResult(Spend):
    id: str
    target: str
    status: CaseStatus
    reasons: list[str]
    attempts: list[AttemptResult]
    tags: tuple[str, ...] = ()
    question: str | None = Field(default=None, exclude=True)  # for the page: the JSON keeps no prompts
    expected: str | None = Field(default=None, exclude=True)


class GateResult(Part):
    type: str
    scorer: str | None
    min: Decimal
    value: float | None  # None when there was nothing to measure
    passed: bool
    decides: bool = False


class LabelResult(Part):
    label: str
    support: int  # the cases that expect it
    precision: float
    recall: float
    f1: float


class Classification(Part):
    labeled_cases: int
    unlabeled_cases: int
    accuracy: float | None  # None when no case has a label
    macro_f1: float | None
    per_class: list[LabelResult]


class Summary(Spend):
    passed: int
    failed: int  # includes not_dispatched
    not_dispatched: int
    total: int
    pass_rate: float
    actual_usd: Decimal  # paid by this run
    recorded_usd: Decimal  # read from traces, recordings and a resumed report


class TargetResult(Summary):
    name: str
    cost_per_pass_usd: Decimal | None
    gates: list[GateResult]
    budget: Budget | None
    halted: str | None  # the reason
    classification: Classification | None = None


class EvalReport(Report):
    version: Literal["otelcost.eval.v1"] = Field(default="otelcost.eval.v1", alias="schema")  # type: ignore[assignment]
    suite: str
    passed: bool
    halted: bool
    failures: list[str]  # why the run failed, apart from its cases
    summary: Summary
    targets: list[TargetResult]
    cases: list[CaseResult]
