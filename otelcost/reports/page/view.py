"""From a report and its digest to the page."""

from collections import Counter
from collections.abc import Sequence
from decimal import Decimal
from typing import Any, NamedTuple

from otelcost.accounting.bill import Bill
from otelcost.accounting.reach import Reach
from otelcost.accounting.split import Split
from otelcost.accounting.tally import NOTHING, total_of
from otelcost.core.units import SIDE
from otelcost.reports import items, outline
from otelcost.reports.build import cost_fields
from otelcost.reports.explain_model import TraceTree
from otelcost.reports.model import Cost, Report
from otelcost.reports.page import charts, layout
from otelcost.reports.page.digest import Digest

RANGES = {
    "15m": "Last 15 minutes",
    "1h": "Last hour",
    "24h": "Last 24 hours",
    "7d": "Last 7 days",
    "30d": "Last 30 days",
}
GROUPINGS = ("model", "provider", "service", "agent", "user", "session", "role", "cost_center", "hour", "day", "month")

MOST_SPANS = 80  # of one trace

_MOST_BARS = 6


class Live(NamedTuple):
    """The form of a served page, holding what the request asked for. It submits `since`, `until` and `by`."""

    since: str = ""
    until: str = ""
    by: str = ""
    age_seconds: float = 0  # since the figures were taken
    groupings: Sequence[str] = GROUPINGS


class Bar(NamedTuple):
    name: str
    is_label: bool  # as against a stand-in such as (none)
    calls: int
    cost_usd: Decimal | None
    low_usd: Decimal
    high_usd: Decimal | None
    complete: bool
    is_rest: bool = False


def render_page(
    report: Report,
    bill: Bill,
    digest: Digest,
    *,
    trees: Sequence[TraceTree] = (),
    live: Live | None = None,
    template: str = "report.html",
    **context: Any,
) -> str:
    """`trees` explain `digest.costliest_traces()`.

    Another `template` may extend report.html, and is also given `context`.
    """
    cost, traces = report.cost, digest.traces
    of_traces = bill.reach(["trace"])
    paid = [each.model for each in cost.models if each.cost_usd]
    colours = {model: at for at, model in enumerate(paid[: charts.COLOURS - 1], 1)}
    explained = {tree.trace_id: tree for tree in trees}
    return layout.render(
        template,
        report=report,
        cost=cost,
        scope=[*_period(digest), *map(str, bill.query.where)],
        live=live,
        ranges=RANGES,
        colours=colours,
        other_colour=charts.COLOURS,
        timeline=charts.timeline(digest, bill, colours),
        spread=charts.spread(traces, bill),
        items=_items(cost),
        tokens=[*SIDE, items.REPORTED],
        breakdowns={
            key: _bars(split, bill.reach([key]))
            for key, split in digest.splits.items()
            if any(split.calls) and report.by != [key]
        },
        unlabelled=[key for key, split in digest.splits.items() if not any(split.calls)],
        traces=[(_bar(traces, each, of_traces), explained.get(each)) for each in digest.costliest_traces()],
        **context,
    )


def _period(digest: Digest) -> list[str]:
    if not digest.first:
        return []
    first, last = (f"{charts.moment(time):%Y-%m-%d %H:%M}" for time in (digest.first, digest.last))
    return [f"{first} UTC" if first == last else f"{first} to {last.removeprefix(first[:11])} UTC"]


def _items(cost: Cost) -> list[tuple[str, str, int, Decimal]]:
    counts: Counter[str] = Counter()
    amounts = dict.fromkeys(items.KINDS, Decimal(0))
    for item in (item for model in cost.models for item in model.items):
        counts[item.kind] += item.quantity
        amounts[item.kind] += item.usd
    return [(kind, label, counts[kind], amounts[kind]) for kind, label in items.KINDS.items() if kind in counts]


def _bars(split: Split, reach: Reach) -> list[Bar]:
    shown = split.costliest(_MOST_BARS)
    bars = [_bar(split, value, reach) for value in shown]
    if others := split.calls.keys() - shown:
        rest = split.sum(others) + total_of(
            () if reach.is_empty else (reach.applied((each,), NOTHING) for each in others)
        )
        bars.append(Bar(f"({len(others):,} more)", False, rest.calls, **cost_fields(rest), is_rest=True))
    return bars


def _bar(split: Split, value: str | None, reach: Reach) -> Bar:
    own = reach.applied((value,), split.sum([value]))
    return Bar(value or outline.NONE, bool(value), own.calls, **cost_fields(own))
