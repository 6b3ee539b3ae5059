"""An observation is what one span says. A call is one request that a provider billed."""

from typing import Any

from msgspec import Struct, field
from msgspec.structs import replace

from otelcost.core.usage import NO_COUNTS, Usage

Labels = dict[str, str]  # values to group by, under the key that the user asked for
UNNAMED = "unknown"  # the model of an agent that names none, which need not be that of the agent above it


class Claim(Struct, array_like=True, omit_defaults=True, gc=False):
    """What a span says about model usage. Shared between calls, so never changed once it is observed."""

    scope: str
    resource: int
    traits: int
    model: str = ""  # the response model, else the request model
    request_model: str = ""  # with no `model`, that of the nearest span above
    provider: str = ""
    usage: Usage = NO_COUNTS
    response_id: str = ""
    tier: str = ""
    cost: float = 0.0  # the COST_* traits say what it is
    resource_labels: Labels | None = None
    unread: tuple[str, ...] = ()  # usage-like attributes that no dialect understands
    parts: tuple[Usage, ...] = ()  # the calls that a sum is of, where its reply lists them


class Residue(Struct, array_like=True, gc=False):
    """The few attributes of a span with unknown usage, from which it can be read again once they are understood."""

    scope: str
    version: str
    attributes: dict[str, Any]  # None where only its presence matters
    is_error: bool


class Observation(Struct, array_like=True, omit_defaults=True, gc=False):
    """Every span has one, since even a span with no claim links the tree and lends it labels."""

    span_id: str
    parent_id: str
    name: str
    start: int
    end: int
    is_tool: bool = False
    claim: Claim | None = None
    labels: Labels | None = None
    threshold: int = 0  # the sampler's rejection threshold, out of 2^56
    idle_model: str = ""  # the model that a span with no claim names
    is_free: bool = False  # it looks like a call, but the provider does not bill it
    residue: Residue | None = None


Traces = dict[str, list[Observation]]  # by trace id
SpanKey = tuple[str, str]  # trace id and span id


class Bundle(Struct, array_like=True, gc=False):
    """Calls that are priced alike, added up."""

    calls: int
    usage: Usage
    cost: int  # that their spans report


class Call(Struct, array_like=True, omit_defaults=True, gc=False):
    """The ids and times are those of the one span that stands for the call."""

    trace_id: str
    span_id: str
    start: int
    end: int
    claim: Claim
    labels: Labels | None = None
    threshold: int = 0
    merged: list[Merged] = field(default_factory=list)
    name: str = ""
    bundle: Bundle | None = None  # if it stands for several calls, each of which is priced as its claim is

    @property
    def key(self) -> SpanKey:
        return self.trace_id, self.span_id

    def spans(self) -> list[SpanKey]:
        return [(self.trace_id, self.span_id), *[(each.trace_id, each.span_id) for each in self.merged]]

    def trace_ids(self) -> set[str]:
        return {self.trace_id, *[each.trace_id for each in self.merged]}

    def response_ids(self) -> list[str]:
        """Its spans may know it by several, as a gateway's and the provider's."""
        ids = [self.claim.response_id] if self.claim.response_id else []
        for each in self.merged:
            if each.spare_id and each.spare_id not in ids:
                ids.append(each.spare_id)
        return ids

    def copy(self) -> Call:
        """Merging changes a call in place, so one that is kept is merged as a copy."""
        return replace(self, merged=self.merged.copy())


class Merged(Struct, frozen=True, array_like=True, gc=False):
    """Another span that describes the same call."""

    trace_id: str
    span_id: str
    scope: str
    evidence: str
    resource: int = 0
    spare_id: str = ""  # the response id that the call's claim lost when this span joined it
