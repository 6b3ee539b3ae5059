"""The result of `otelcost diff`. Fields may be added, never changed."""

from decimal import Decimal
from typing import Literal

from pydantic import Field

from otelcost.reports.model import Bounded, Gap, InputProblem, Part

Per = Literal["run", "trace"]
CauseKind = Literal["calls", "model_mix", "tokens_per_call", "caching", "rates", "unpriced"]


class Share(Bounded):
    """One side of a group."""

    calls: int = 0
    total_tokens: int = 0
    cost_usd: Decimal | None = Decimal(0)  # for each `Diff.per`; None when no call has a price
    status: str | None = None  # of an eval case


class Side(Share):
    name: str
    total_usd: Decimal  # of the whole run
    traces: int | None
    gaps: list[Gap]
    problems: list[InputProblem]


class Cause(Part):
    kind: CauseKind
    change_usd: Decimal
    detail: str


class Change(Part):
    key: dict[str, str | None]
    base: Share | None  # None when only the other side has this group
    head: Share | None
    change_usd: Decimal  # of what is priced
    complete: bool


class Gate(Part):
    max_increase_percent: Decimal | None
    max_increase_usd: Decimal | None
    exceeded: bool
    reason: str | None  # why the gate failed; None when it held


class Diff(Part):
    version: Literal["otelcost.diff.v1"] = Field(default="otelcost.diff.v1", alias="schema")
    per: Per
    base: Side
    head: Side
    change_usd: Decimal  # of what is priced: the real change only when `complete`
    change_percent: Decimal | None  # None when the base is zero, or a side is incomplete or has no calls
    complete: bool
    causes: list[Cause]  # they add up to change_usd
    by: list[str]
    groups: list[Change]
    gate: Gate | None
    notes: list[str]
