"""What the spans of one trace show about each other."""

from collections.abc import Iterable

from msgspec import Struct, field
from msgspec.structs import replace

from otelcost.core import traits
from otelcost.core.observations import Claim, Observation

_COUNTS_LACKING = traits.NO_READ_COUNT | traits.NO_WRITE_COUNT
_IN_QUESTION = traits.CONVENTION_UNKNOWN | traits.SHOWS_CACHE_APART | _COUNTS_LACKING
_NO_AGENTS_CALL = traits.SIGN | traits.EMBEDDING
# Only a trace with one of these has anything to learn.
LEARNS = traits.AGENT_SIGN | traits.SHOWS_CACHE_APART | _COUNTS_LACKING

_SETTLED = {
    traits.NO_READ_COUNT: traits.NO_READ_COUNT | traits.OMITS_CACHE | traits.OMITS_INPUT,
    traits.NO_WRITE_COUNT: traits.NO_WRITE_COUNT | traits.OMITS_WRITES | traits.OMITS_INPUT,
}


class Siblings(Struct, gc=False):
    has_call: bool = False  # one that could be an agent's own
    # By scope and provider: SHOWS_CACHE_APART, and NO_READ_COUNT or NO_WRITE_COUNT where such a count has been seen.
    habits: dict[tuple[str, str], int] = field(default_factory=dict)

    def learn(self, observations: Iterable[Observation]) -> bool:
        """Whether these spans showed anything new."""
        is_news = False
        for seen in observations:
            if (claim := seen.claim) is None:
                continue
            if not self.has_call and not claim.traits & _NO_AGENTS_CALL:
                self.has_call = is_news = True
            if claim.traits & _IN_QUESTION:
                shown = claim.traits & traits.SHOWS_CACHE_APART
                shown |= traits.NO_READ_COUNT if claim.usage.cache_read else 0
                shown |= traits.NO_WRITE_COUNT if claim.usage.cache_write else 0
                if shown & ~(known := self.habits.get(emitter := (claim.scope, claim.provider), 0)):
                    self.habits[emitter], is_news = known | shown, True
        return is_news

    def amended(self, seen: Observation) -> Observation:
        if (claim := seen.claim) is None:
            return seen
        if claim.traits & traits.AGENT_SIGN:  # it shows unrecorded calls only while its trace has none
            return replace(seen, claim=None) if self.has_call else seen
        if claim.traits & _IN_QUESTION and (shown := self.habits.get((claim.scope, claim.provider), 0)):
            is_apart = shown & traits.SHOWS_CACHE_APART and claim.traits & traits.CONVENTION_UNKNOWN
            if is_apart or claim.traits & shown & _COUNTS_LACKING:
                return replace(seen, claim=_by_habit(claim, shown))
        return seen


def _by_habit(claim: Claim, shown: int) -> Claim:
    """An emitter counts its input one way, and a count that it writes elsewhere is zero where it is left out."""
    found, usage = claim.traits & ~_SETTLED.get(claim.traits & shown & _COUNTS_LACKING, 0), claim.usage
    if shown & traits.SHOWS_CACHE_APART and found & traits.CONVENTION_UNKNOWN:
        usage = replace(usage, input=usage.input + usage.cache_read + usage.cache_write)
        found &= ~(traits.CONVENTION_UNKNOWN | traits.CACHE_UNPLACED)
    return replace(claim, traits=found, usage=usage)
