"""What `otelcost explain` reports. Fields may be added, never changed."""

from decimal import Decimal
from typing import Literal

from pydantic import Field

from otelcost.reports.model import Bounded, Cost, Gap, InputProblem, Part

Verdict = Literal["counted", "merged", "wrapper", "free", "failed"]


class Term(Part):
    """One unit of a call: `quantity` times `price`, for each `per` of them."""

    bucket: str
    quantity: int
    price_usd: Decimal
    per: int
    cost_usd: Decimal
    borrowed: bool  # the unit has no rate of its own


class Pricing(Part):
    cost_class: str = Field(serialization_alias="class")  # reported, estimate, derived or unpriced
    cost_usd: Decimal | None
    prompt_tokens: int
    completion_tokens: int
    rate: str | None = None  # the declared name that matched
    rate_source: str | None = None
    tier: str | None = None
    long_context_above: int | None = None
    terms: list[Term] = Field(default_factory=list)  # at that rate, even where a reported cost wins
    reason: str | None = None  # why it is unpriced
    fix: str | None = None


class SpanRef(Part):
    trace_id: str
    span_id: str


class SpanNode(Bounded):
    span_id: str
    parent_id: str | None
    depth: int
    name: str
    seconds: float
    model: str | None = None
    verdict: Verdict | None = None  # None for a span that names no model
    why: str | None = None
    merged_into: SpanRef | None = None
    pricing: Pricing | None = None  # only when it is counted
    # These, and the bounds, cover the span and everything below it.
    calls: int = 0
    cost_usd: Decimal | None = None


class TraceTree(Bounded):
    trace_id: str
    calls: int
    cost_usd: Decimal | None  # None when no call has a price
    spans: list[SpanNode]  # parents first, in start order; flat, since a trace can be any depth
    omitted_spans: int = 0


class Totals(Part):
    calls: int  # or spans, for the plain sum
    prompt_tokens: int
    completion_tokens: int
    cost_usd: Decimal | None


class Explanation(Part):
    version: Literal["otelcost.explain.v1"] = Field(default="otelcost.explain.v1", alias="schema")
    cost: Cost  # of all the input, or of the traces that were asked for
    trace_count: int
    traces: list[TraceTree]
    plain_sum: Totals  # what adding up every span of the same traces would have given
    doubts: list[Gap] = Field(default_factory=list)
    gaps: list[Gap] = Field(default_factory=list)
    problems: list[InputProblem] = Field(default_factory=list)
    skipped: list[InputProblem] = Field(default_factory=list)
