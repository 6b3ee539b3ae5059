"""From counts as an emitter wrote them to a Usage in the one convention."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from otelcost.core import traits
from otelcost.core.units import UNIT
from otelcost.core.usage import NO_COUNTS, Usage, consistent, richest

# What the emitter leaves out of its input and output counts.
CACHE = 1
REASONING = 2
UNCOUNTED_CACHE = 4  # if the total is above the two, that is the cache

MAX_COUNT = 10**15
MAX_COST = 10**12

Reading = tuple[Usage, int]  # with the traits that say which counts were given, and whether they are sound
NOTHING: Reading = (NO_COUNTS, traits.NO_USAGE)

# What it shows that a count is given at all. Three are no unit, and only show that the emitter splits up another.
_STATES = {
    **{name: unit.stated_by for name, unit in UNIT.items()},
    "cache_write_default": traits.LIFETIME_STATED,
    "text_input": traits.INPUT_IMAGES_STATED,
    "text_output": traits.OUTPUT_IMAGES_STATED,
}


def normalise(
    excluded: int = 0,
    input: Any = None,
    output: Any = None,
    total: Any = None,
    cache_read: Any = None,
    cache_write: Any = None,
    reasoning: Any = None,
    **rare: Any,
) -> Reading:
    """Read counts by the names of their units. None is a count that was not given."""
    return read_counts(excluded, (input, output, total, cache_read, cache_write, reasoning), rare)


def read_counts(excluded: int, counts: Sequence[Any], rare: Mapping[str, Any] | None = None) -> Reading:
    """`normalise` with the common counts in their order, which is much faster to call."""
    found = 0
    input, output, total, cache_read, cache_write, reasoning = counts
    for count in counts:
        if count is not None and (type(count) is not int or not 0 <= count <= MAX_COUNT):
            input, output, total, cache_read, cache_write, reasoning = map(as_count, counts)
            found = traits.BAD_COUNT if any(map(_is_bad, counts)) else 0
            break
    if input is None or output is None:
        found |= (traits.NO_INPUT if input is None else 0) | (traits.NO_OUTPUT if output is None else 0)
        input, output, total = input or 0, output or 0, 0
    read, write, reasoning = cache_read or 0, cache_write or 0, reasoning or 0

    cached = read + write
    if excluded or total or cached > input or reasoning > output:
        input, output, reasoning = _with_what_was_left_out(input, output, total, cached, reasoning, excluded)
    if not input and not output:
        found |= traits.NO_USAGE
    if rare:
        more, found = _read_rare(rare, found)
        if more:
            common = {"input": input, "output": output, "cache_read": read, "cache_write": write}
            return consistent(more | common | {"reasoning": reasoning}), found
    return Usage(input, output, read, write, reasoning), found


def _read_rare(given: Mapping[str, Any], found: int) -> tuple[dict[str, int], int]:
    counts = {}
    for name, count in given.items():
        if count is None:
            continue
        if type(count) is not int or not 0 <= count <= MAX_COUNT:
            length = as_number(count) if name == "seconds" else None
            found |= traits.BAD_COUNT if length is None and _is_bad(count) else 0
            if (count := as_count(count) if length is None else math.ceil(length)) is None:  # providers round up
                continue
        found |= _STATES[name]
        if count and name in UNIT:
            counts[name] = count
    return counts, found


def _is_bad(count: Any) -> bool:
    # Jaeger and Zipkin write an attribute that has no value as empty text.
    return count not in (None, "") and as_count(count) is None


def _with_what_was_left_out(
    tokens_in: int, out: int, total: int | None, cached: int, reasoning: int, excluded: int
) -> tuple[int, int, int]:
    surplus = total - tokens_in - out if total else 0
    if cached and (excluded & CACHE or cached > tokens_in or surplus == cached != reasoning):
        tokens_in += cached
        if surplus >= cached and surplus != reasoning:
            surplus -= cached
    if surplus > 0 and excluded & UNCOUNTED_CACHE and surplus != reasoning:
        return tokens_in + surplus, out, reasoning
    if surplus > 0:
        # The total reveals reasoning. Gemini's also holds tool-use prompts, which are input.
        reasoning = reasoning or surplus
        hidden = reasoning if surplus >= reasoning else 0
        return tokens_in + surplus - hidden, out + hidden, reasoning
    if reasoning > out or (excluded & REASONING and not total):
        out += reasoning
    return tokens_in, out, reasoning


def larger(one: Reading, other: Reading) -> Reading:
    """Two vocabularies on one span: a count is missing only if both lack it."""
    if one == other:
        return one
    missing = one[1] & other[1] & traits.NO_USAGE
    return richest(one[0], other[0]), missing | ((one[1] | other[1]) & ~traits.NO_USAGE)


def as_count(value: Any) -> int | None:
    """A whole, non-negative number, however it was typed. Anything else is None."""
    number = as_number(value, MAX_COUNT)
    return int(number) if number is not None and number.is_integer() else None


def as_number(value: Any, most: int = MAX_COST) -> float | None:
    if isinstance(value, bool):
        return None
    try:
        number = float(value)
    except TypeError, ValueError, OverflowError:
        return None
    return number if math.isfinite(number) and 0 <= number <= most else None
