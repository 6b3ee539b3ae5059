"""A bundle's Sum as weights on the columns of its parts, for DuckDB to add up by any groups.

The weights are read off `add_up`, which is linear, so nothing here knows how a call is priced.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import repeat
from operator import attrgetter
from typing import Any

from msgspec.structs import replace

from otelcost.accounting.query import TARIFF_KEYS, getter
from otelcost.accounting.tally import Sum, add_up
from otelcost.core import traits
from otelcost.core.money import PICODOLLAR
from otelcost.core.observations import Bundle, Call
from otelcost.core.units import UNIT
from otelcost.core.usage import ZERO, Usage
from otelcost.formats import columnar
from otelcost.pricing.pricer import CostClass, Tariff

_FIELDS = ("calls", "unpriced_calls", "failed_calls", "amount", "below", "above", "unbounded")  # a Sum's first
Weights = list[Sequence[int]]  # what a call adds to each field by being there, then by its cost and by each unit

_fields = attrgetter(*_FIELDS)


def weighing(
    bundles: Mapping[int, tuple[Call, Tariff]], keys: Sequence[str], units: Sequence[str]
) -> tuple[str, list[str]]:
    """A query and its parameters. It gives these keys, of `parts` or of a tariff, and the columns for `sums_in`."""
    chosen = bundles.values()
    table: dict[str, tuple[str, Sequence[object]]] = {
        "bundle": ("UBIGINT", list(bundles)),
        "is_billed": ("BOOLEAN", [tariff.cost_class is not CostClass.FAILED for _, tariff in chosen]),
        **{key: ("VARCHAR", [getter(key)(*each) for each in chosen]) for key in TARIFF_KEYS.intersection(keys)},
    }
    weights = [_weights(call, tariff, units) for call, tariff in chosen]
    sums = []
    for field in range(len(_FIELDS)):
        terms = []
        for at, source in enumerate(("calls", "cost", *units)):
            if any(column := [each[at][field] for each in weights]):
                table[f"w{field}_{at}"] = "HUGEINT", list(map(str, column))
                terms.append(f'w{field}_{at} * "{source}"')
        sums.append(f"sum({' + '.join(terms)})" if terms else "0")
    listed, parameters = columnar.unnested(table)
    named = ", ".join(keys)
    usage = usage_sums(units, " FILTER (is_billed)")
    return (
        f"SELECT {named}, {', '.join(sums)}, {usage} FROM parts JOIN ({listed}) USING (bundle) GROUP BY {named}",
        parameters,
    )


def usage_sums(units: Sequence[str], only: str = "") -> str:
    return ", ".join(f'coalesce(sum("{unit}"){only}, 0)' if unit in units else "0" for unit in UNIT)


def sums_in(columns: Sequence[Iterable[Any]]) -> Iterator[Sum]:
    return map(Sum, *columns[: len(_FIELDS)], repeat(0), repeat(0), map(Usage, *columns[len(_FIELDS) :]))


def _weights(call: Call, tariff: Tariff, units: Sequence[str]) -> Weights:
    assert call.bundle
    if call.claim.traits & traits.COST_UNPROVEN:  # its margin is not linear, but its calls are all alike
        each = [number // call.bundle.calls for number in _fields(add_up([call], tariff))]
        return [each, *[[0] * len(_FIELDS)] * (1 + len(units))]
    probes = [Bundle(1, ZERO, 0), Bundle(0, ZERO, PICODOLLAR)]
    probes += [Bundle(0, replace(ZERO, **{unit: 1}), 0) for unit in units]
    return [_fields(add_up([replace(call, bundle=probe)], tariff)) for probe in probes]
