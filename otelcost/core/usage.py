"""A count for each unit, in one convention: a count includes its parts, so input includes the cache."""

from collections.abc import Iterable, Mapping
from operator import ge
from typing import TYPE_CHECKING

from msgspec import Struct, defstruct
from msgspec.structs import astuple

from otelcost.core.units import PARTS, UNIT, UNITS

if TYPE_CHECKING:

    class Usage(Struct, frozen=True):
        def __init__(self, *counts: int, **named: int) -> None: ...
        def __getattr__(self, unit: str) -> int: ...

else:
    # Encoded by name, so that stored usage outlives changes to the table.
    Usage = defstruct(
        "Usage",
        [(unit.name, int, unit.default) for unit in UNITS],
        module=__name__,
        frozen=True,
        omit_defaults=True,
        gc=False,
    )

MOST_PROVISIONAL = 32  # output tokens that a stream reports at its start, where a handful is usual
NO_COUNTS = Usage()  # of one request
ZERO = Usage(*[0] * len(UNITS))


def total(usages: Iterable[Usage]) -> Usage:
    return Usage(*map(sum, zip(*map(astuple, usages), strict=True)))


def richest(one: Usage, other: Usage) -> Usage:
    """Combine two accounts of one call. An emitter omits a count far more often than it invents one."""
    if one == other or other == NO_COUNTS:
        return one
    ours, theirs = astuple(one), astuple(other)
    if all(map(ge, ours, theirs)):
        return one
    return other if all(map(ge, theirs, ours)) else consistent(dict(zip(UNIT, map(max, ours, theirs), strict=True)))


def own_counts(usage: Usage) -> dict[str, int]:
    """Each count less its parts, so that none overlaps another."""
    own: dict[str, int] = {}
    for name in reversed(UNIT):
        own[name] = getattr(usage, name) - sum(own[part] for part in PARTS[name])
    return {name: own[name] for name in UNIT}


# The parts that add to their whole if it is too small for them, the innermost first.
_ADDING = [
    (whole, parts)
    for whole in reversed(UNIT)
    if (parts := [unit.name for unit in UNITS if unit.part_of == (whole,) and not unit.is_modality])
]
# Each modality with its whole, and the unit for its share of the cache.
_MODALITIES = [(unit.name, unit.part_of[0], next(iter(PARTS[unit.name]), "")) for unit in UNITS if unit.is_modality]


def consistent(given: Mapping[str, int]) -> Usage:
    """A Usage in which no part exceeds its whole."""
    counts = dict(given)
    get = counts.get
    room = {}
    for whole, parts in _ADDING:
        taken = sum([get(part, 0) for part in parts])
        counts[whole] = max(get(whole, 0), taken)
        room[whole] = counts[whole] - taken
    cache = get("cache_read", 0)
    for name, whole, cached in _MODALITIES:
        if name not in counts and cached not in counts:
            continue
        if size := min(max(get(name, 0), get(cached, 0)), room[whole] + (cache if cached else 0)):
            # What does not fit in the fresh input can only have come from the cache.
            hit = max(min(get(cached, 0), cache, size), size - room[whole])
            room[whole] -= size - hit
            cache -= hit
        counts[name] = size
        if cached:
            counts[cached] = hit if size else 0
    return Usage(**counts)
