"""What an unknown emitter's spans show about each other, within one trace."""

from collections.abc import Iterable

from msgspec.structs import replace

from otelcost.core import traits
from otelcost.core.observations import Observation

# By scope and provider: SHOWS_CACHE_APART, and NO_READ_COUNT or NO_WRITE_COUNT where such a count has been seen.
Habits = dict[tuple[str, str], int]

IN_QUESTION = traits.CONVENTION_UNKNOWN | traits.NO_READ_COUNT | traits.NO_WRITE_COUNT | traits.SHOWS_CACHE_APART

_SETTLES = {
    traits.NO_READ_COUNT: traits.OMITS_CACHE | traits.OMITS_INPUT,
    traits.NO_WRITE_COUNT: traits.OMITS_WRITES | traits.OMITS_INPUT,
}


def learn(habits: Habits, observations: Iterable[Observation]) -> bool:
    """Whether these spans showed anything new."""
    is_news = False
    for seen in observations:
        if (claim := seen.claim) and claim.traits & IN_QUESTION:
            shown = claim.traits & traits.SHOWS_CACHE_APART
            shown |= traits.NO_READ_COUNT if claim.usage.cache_read else 0
            shown |= traits.NO_WRITE_COUNT if claim.usage.cache_write else 0
            if shown & ~(known := habits.get(emitter := (claim.scope, claim.provider), 0)):
                habits[emitter], is_news = known | shown, True
    return is_news


def amended(seen: Observation, habits: Habits) -> Observation:
    """An emitter counts its input one way, and a count that it writes elsewhere is zero where it is left out."""
    if not (claim := seen.claim) or not claim.traits & IN_QUESTION:
        return seen
    shown, found, usage = habits.get((claim.scope, claim.provider), 0), claim.traits, claim.usage
    if shown & traits.SHOWS_CACHE_APART and found & traits.CONVENTION_UNKNOWN:
        usage = replace(usage, input=usage.input + usage.cache_read + usage.cache_write)
        found &= ~(traits.CONVENTION_UNKNOWN | traits.CACHE_UNPLACED)
    if lacking := found & shown & (traits.NO_READ_COUNT | traits.NO_WRITE_COUNT):
        found &= ~(lacking | _SETTLES[lacking])
    return seen if found == claim.traits else replace(seen, claim=replace(claim, traits=found, usage=usage))
