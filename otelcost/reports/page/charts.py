"""The page's two charts, as numbers that a template can draw."""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from itertools import pairwise
from math import ceil
from typing import NamedTuple

from otelcost.accounting.bill import Bill
from otelcost.accounting.split import Split
from otelcost.accounting.tally import NOTHING, UNBOUNDED
from otelcost.core.money import Money, to_usd
from otelcost.core.times import DAY, SECOND, nanoseconds
from otelcost.reports.build import NO_MODEL, row_fields
from otelcost.reports.model import Row
from otelcost.reports.page.digest import MOST_COLUMNS, Digest
from otelcost.reports.words import count

OTHER_MODELS = "Other models"
COLOURS = 7  # the last is for the other models

_MOST_TICKS = 6
_ROUND_AMOUNTS = [digit * 10**power for power in range(60) for digit in (1, 2, 5)]


class Slice(NamedTuple):
    name: str
    colour: int
    usd: Decimal
    share: float  # of the chart's height


class Column(NamedTuple):
    label: str
    tick: str  # empty for most, so that the ticks have room
    row: Row
    slices: list[Slice]


class Timeline(NamedTuple):
    period: str
    columns: list[Column]
    levels: list[str]  # from the top down to zero
    legend: list[tuple[str, int]]
    undated_calls: int


class Bin(NamedTuple):
    label: str
    tick: str
    traces: int
    share: float  # of the tallest bin
    usd: Decimal


class Spread(NamedTuple):
    traces: int
    floors: int  # of those traces
    unknown: int  # traces with no priced call, which are left out
    figures: list[tuple[str, Decimal]]
    bins: list[Bin]
    top_tenth: float | None  # the share of the spend in the costliest tenth of the traces


def moment(time: int) -> datetime:
    return datetime.fromtimestamp(0, UTC) + timedelta(seconds=time // SECOND)


def timeline(digest: Digest, bill: Bill, colours: dict[str, int]) -> Timeline | None:
    """`colours` holds the models that are drawn on their own."""
    if not digest.first:
        return None
    period, start_of, long_form, short_form = _periods(digest)
    columns = Split()
    columns.add(digest.timeline, lambda key: start_of(key[0]))
    stacks: dict[int, Counter[tuple[int, str]]] = defaultdict(Counter)
    for (time, model), amount in digest.timeline.amounts.items():
        name = model or NO_MODEL
        stacks[start_of(time)][(colours[name], name) if name in colours else (COLOURS, OTHER_MODELS)] += amount

    level = _ROUND_AMOUNTS[bisect_left(_ROUND_AMOUNTS, max(columns.amounts.values(), default=0) / 5)]
    levels = max(ceil(max(columns.amounts.values(), default=0) / level), 1)
    step = digest.step
    starts = sorted({start_of(time) for time in range(digest.first - digest.first % step, digest.last + 1, step)})
    every, reach = ceil(len(starts) / _MOST_TICKS), bill.reach(())
    drawn = [
        Column(
            moment(start).strftime(long_form),
            "" if (at - every // 2) % every else moment(start).strftime(short_form),
            Row(**row_fields(columns.sum([start]) + (UNBOUNDED if reach.during(start, end - 1) else NOTHING))),
            [
                Slice(name, colour, to_usd(amount), amount / (level * levels))
                for (colour, name), amount in sorted((+stacks[start]).items())
            ],
        )
        for at, (start, end) in enumerate(pairwise([*starts, digest.last + 1]))
    ]
    legend = sorted({(each.colour, each.name) for column in drawn for each in column.slices})
    return Timeline(
        period,
        drawn,
        [_round_dollars(level * at) if legend else "" for at in range(levels, -1, -1)],
        [(name, colour) for colour, name in legend],
        sum(line.calls for line in digest.tally.lines.values()) - columns.calls.total(),
    )


def _periods(digest: Digest) -> tuple[str, Callable[[int], int], str, str]:
    """What a column covers, the start of the column that holds a time, and how to write that in full and in short."""
    step, days = digest.step, (digest.last - digest.first) // DAY
    if step < DAY:
        size, unit = next(
            (size, unit) for size, unit in ((3600, "hour"), (60, "minute"), (1, "second")) if step >= size * SECOND
        )
        number = step // (size * SECOND)
        clock = "%H:%M:%S" if unit == "second" else "%H:%M"
        tick = f"%b %d {clock}" if days else clock
        return unit if number == 1 else count(number, unit), int, f"%Y-%m-%d {clock}", tick
    if days < MOST_COLUMNS:
        return "day", int, "%a %Y-%m-%d", "%b %d"
    if days < 7 * (MOST_COLUMNS - 1):
        return "week", lambda time: time - moment(time).weekday() * DAY, "Week of %Y-%m-%d", "%b %d"
    if days < 30 * MOST_COLUMNS:
        return "month", lambda time: nanoseconds(moment(time).replace(day=1)), "%B %Y", "%b %Y"
    return "year", lambda time: nanoseconds(moment(time).replace(month=1, day=1)), "%Y", "%Y"


def spread(traces: Split, bill: Bill) -> Spread | None:
    amounts = sorted(traces.amounts.values())
    if not amounts:
        return None
    number, total = len(amounts), sum(amounts)
    doubted = traces.incomplete() | {doubt.trace_id for doubt in bill.doubts}
    figures = [
        (name, amounts[-(-number * percent // 100) - 1])
        for name, percent in (("Median", 50), ("90th percentile", 90), ("99th percentile", 99), ("Highest", 100))
    ]
    figures.insert(1, ("Mean", total // number))
    return Spread(
        number,
        len(doubted & traces.amounts.keys()),
        len(traces.calls) - number,
        [(name, to_usd(amount)) for name, amount in figures],
        _bins(amounts),
        sum(amounts[-(number // 10) :]) / total if total and number >= 20 else None,
    )


def _bins(amounts: Sequence[Money]) -> list[Bin]:
    """Between round amounts: evenly spaced, or by ratios where the costs span orders of magnitude."""
    lowest, highest = (bisect_left(_ROUND_AMOUNTS, amount + 1) for amount in (amounts[0], amounts[-1]))
    if highest - lowest > 5:
        edges = [0, *_ROUND_AMOUNTS[max(lowest, highest - 14) : highest + 1]]
    else:
        width = _ROUND_AMOUNTS[bisect_left(_ROUND_AMOUNTS, amounts[-1] / 16)]
        edges = list(range(0, amounts[-1] + width + 1, width)) if amounts[-1] else []
    parts = [amounts[bisect_left(amounts, low) : bisect_left(amounts, high)] for low, high in pairwise(edges)]
    tallest = max(map(len, parts), default=0)
    every = ceil(len(parts) / _MOST_TICKS)
    return [
        Bin(
            f"{_round_dollars(low)} to {_round_dollars(high)}" if low else f"Under {_round_dollars(high)}",
            "" if (at - every // 2) % every else f"<{_round_dollars(high)}",
            len(part),
            len(part) / tallest,
            to_usd(sum(part)),
        )
        for at, ((low, high), part) in enumerate(zip(pairwise(edges), parts, strict=True))
    ]


def _round_dollars(amount: Money) -> str:
    usd = to_usd(amount)
    return f"${usd:,.2f}" if usd.as_tuple().exponent == -1 else f"${usd:,f}"
