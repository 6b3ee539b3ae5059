"""One flat row for each call, as lines of JSON."""

from collections.abc import Callable, Iterator, Mapping

import msgspec
from msgspec.structs import astuple

from otelcost.accounting.split import Priced
from otelcost.accounting.tally import Selection, Tally
from otelcost.core import traits
from otelcost.core.money import DOLLAR, Money
from otelcost.core.observations import Call, SpanKey
from otelcost.core.times import SECOND, is_dated
from otelcost.core.units import UNITS
from otelcost.pricing.pricer import CostClass, Tariff
from otelcost.reports.doubts import margins_in

MONEY = "DECIMAL(38,18)"
QUANTITIES = [f"{unit.name}_tokens" if unit.noun.endswith(" token") else unit.name for unit in UNITS]
# With their types in DuckDB. `start` is in microseconds, and money is text, so that it stays exact.
COLUMNS = {
    **dict.fromkeys(("trace_id", "span_id", "response_id"), "VARCHAR"),
    "start": "BIGINT",
    "duration_seconds": "DOUBLE",
    **dict.fromkeys(("span_name", "provider", "model", "tier", "class"), "VARCHAR"),
    **dict.fromkeys(QUANTITIES, "BIGINT"),
    **dict.fromkeys(("cost_usd", "low_usd", "high_usd"), "VARCHAR"),
    "complete": "BOOLEAN",
    "doubts": "VARCHAR",
    "what_if_usd": "VARCHAR",
}

Text = Callable[[str], str]

UNKNOWN = -1  # as a quantity

_Row = msgspec.defstruct(
    "_Row",
    [(f"c{at}", object, 0 if name in QUANTITIES else None) for at, name in enumerate((*COLUMNS, "labels"))],
    omit_defaults=True,
    gc=False,
)


def lines_of(selection: Selection, tally: Tally, what_if: Mapping[SpanKey, Money | None], text: Text | None) -> bytes:
    """Each column is under `c` and its position, and then come the labels. A quantity that is left out is 0."""
    rows = [
        row
        for tariff, calls in selection.billed().items()
        for row in _rows(calls, tariff, Priced.of(calls, tariff, tally.lines[tariff]), what_if, tally, text or str)
    ]
    return msgspec.json.Encoder().encode_lines(rows)


def _rows(
    calls: list[Call], tariff: Tariff, priced: Priced, what_if: Mapping[SpanKey, Money | None], tally: Tally, text: Text
) -> Iterator[object]:
    line, nothing = tally.lines[tariff], [0] * len(calls)
    named = [text(each) or None for each in (tariff.provider, tariff.model, tariff.tier, tariff.cost_class.value)]
    is_unpriced = tariff.cost_class is CostClass.UNPRICED
    kinds = [str(tariff.reason)] if is_unpriced else sorted({each.why.value for each in margins_in(tariff, line)})
    doubts = " ".join(kinds) or None
    lacks_output = tariff.traits & (traits.NO_OUTPUT | traits.EMBEDDING) == traits.NO_OUTPUT
    unknown = [at for at, is_lacking in enumerate((tariff.traits & traits.NO_INPUT, lacks_output)) if is_lacking]
    for call, amount, below, above in zip(
        calls, priced.amounts or nothing, priced.below or nothing, priced.above or nothing, strict=True
    ):
        quantities = list(astuple(call.claim.usage))
        for at in unknown:
            quantities[at] = quantities[at] or UNKNOWN
        has_time, cost, instead = is_dated(call.start), _usd(amount), what_if.get(call.key) if what_if else None
        labels = (
            call.labels if text is str or not call.labels else {key: text(each) for key, each in call.labels.items()}
        )
        yield _Row(
            text(call.trace_id) or None,
            text(call.span_id),
            text(call.claim.response_id) or None,
            call.start // 1000 if has_time else None,
            (call.end - call.start) / SECOND if has_time and call.end >= call.start else None,
            text(call.name) or None,
            *named,
            *quantities,
            None if is_unpriced else cost,
            _usd(amount - below) if below else cost,
            None if line.unbounded else _usd(amount + above) if above else cost,
            not line.unbounded and not above,
            doubts if line.unbounded or above or below else None,
            None if instead is None else _usd(instead),
            labels,
        )


def _usd(amount: Money) -> str:
    whole, part = divmod(amount, DOLLAR)
    return f"{whole}.{part:018}".rstrip("0").rstrip(".")
