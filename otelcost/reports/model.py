"""The report that every command shares. Fields may be added, never changed."""

from decimal import Decimal
from typing import Literal

import msgspec
from pydantic import BaseModel, ConfigDict, Field

from otelcost.core.verdict import Verdict

_ENCODER = msgspec.json.Encoder(decimal_format="number")


class Part(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True, populate_by_name=True)

    def to_json(self) -> str:
        """Dollars are JSON numbers with every digit, which pydantic would write as strings."""
        return msgspec.json.format(_ENCODER.encode(self.model_dump(by_alias=True)), indent=2).decode() + "\n"


class Tokens(Part):
    prompt_tokens: int = 0
    completion_tokens: int = 0
    total_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    reasoning_tokens: int = 0


class Bounded(Part):
    """The bill is at least `low_usd`, and at most `high_usd`. That is None when nothing bounds it."""

    low_usd: Decimal = Decimal(0)
    high_usd: Decimal | None = None
    complete: bool  # `high_usd` is the cost itself: no spend can be missing


class Row(Bounded, Tokens):
    calls: int
    unpriced_calls: int = 0
    failed_calls: int = 0
    cost_usd: Decimal | None  # None when no call has a price


class Item(Part):
    """What one kind of token cost. A reported charge is not split, so it is a kind of its own."""

    kind: str  # input (fresh), cache_read, cache_write, output, reasoning, a unit that is no token, or reported
    quantity: int  # tokens, or the unit itself
    usd: Decimal


class ModelCost(Row):
    model: str
    priced: bool  # every call has a price
    classes: list[str] = Field(default_factory=list)  # reported, estimate, derived, unpriced
    rates: list[str] = Field(default_factory=list)  # the declared names that cover its calls
    reported_calls: int = 0
    items: list[Item] = Field(default_factory=list)  # they add up to cost_usd


class Group(Row):
    key: dict[str, str | None]


class Cost(Bounded, Tokens):
    total_usd: Decimal
    reported_usd: Decimal
    derived_usd: Decimal
    estimated_usd: Decimal
    calls: int
    reported_calls: int
    derived_calls: int
    unpriced_calls: int
    failed_calls: int
    unpriced_models: list[str]
    library_estimate_calls: int = 0  # part of reported_calls
    library_estimate_usd: Decimal = Decimal(0)
    scaled_for_sampling_usd: Decimal | None = None
    cache_saved_usd: Decimal = Decimal(0)  # on derived calls: the discount on reads, less the premium on writes
    quantities: dict[str, int] = Field(default_factory=dict)  # of the units that have no field of their own
    models: list[ModelCost]

    @property
    def cost_usd(self) -> Decimal | None:
        """As on a row."""
        return self.total_usd if self.calls > self.unpriced_calls or self.complete else None


class Gap(Part):
    """One reason why the bill may differ from the total."""

    kind: str
    model: str | None = None
    calls: int = 0
    scope: Literal["calls", "traces", "time", "input"] = "calls"
    direction: Literal["up", "down"] = "up"
    usd: Decimal | None = None  # by how much at most; None when nothing bounds it
    message: str
    fix: str


class Budget(Part):
    limit_usd: Decimal
    spent_usd: Decimal
    low_usd: Decimal = Decimal(0)
    high_usd: Decimal | None = None
    verdict: Verdict | None = None  # None in a report that was saved without one
    exceeded: bool
    halted: bool = False
    completed_rows: int | None = None
    reason: str | None = None  # why the gate failed; None when it held


class InputProblem(Part):
    where: str
    message: str


class Swap(Part):
    """The calls of one model, as they were priced and at the rates of another."""

    model: str
    instead: str
    actual: Row
    repriced: Row


class WhatIf(Bounded):
    total_usd: Decimal | None  # None when no call has a price
    change_usd: Decimal | None  # None unless both totals are complete
    swaps: list[Swap]
    models: list[Row]  # one for each of the report's models, in the same order
    groups: list[Row]  # and for each of its groups
    notes: list[str]

    @property
    def cost_usd(self) -> Decimal | None:
        return self.total_usd


class Report(Part):
    version: Literal["otelcost.report.v1"] = Field(default="otelcost.report.v1", alias="schema")
    cost: Cost
    traces: int | None = None  # that hold a call; None where they were not counted
    by: list[str] = Field(default_factory=list)
    groups: list[Group] = Field(default_factory=list)
    folded_groups: int = 0  # how many `top` left out. If any, the last group stands for them all
    budget: Budget | None = None
    what_if: WhatIf | None = None
    doubts: list[Gap] = Field(default_factory=list)
    gaps: list[Gap] = Field(default_factory=list)  # the upward doubts
    suggested_config: str | None = None  # YAML with blanks for the rates that are missing
    next_steps: list[str] = Field(default_factory=list)  # other ways to get those rates
    notes: list[str] = Field(default_factory=list)
    problems: list[InputProblem] = Field(default_factory=list)
    skipped: list[InputProblem] = Field(default_factory=list)
