"""What a reader should know about a total, short of a doubt about it."""

from collections.abc import Collection, Iterator

from otelcost.accounting.bill import Bill
from otelcost.accounting.tally import Tally
from otelcost.core import traits
from otelcost.dialects.names import DIMENSIONS
from otelcost.dialects.other_keys import did_you_mean
from otelcost.pricing.pricer import CostClass
from otelcost.pricing.rates import DECLARED, RateTable, half_declared
from otelcost.reports.words import count, listed


def find_notes(bill: Bill, rates: RateTable, other_keys: Collection[str] = ()) -> list[str]:
    tally = bill.tally
    return [
        *_about_catalog(tally, rates),
        *_about_rates(tally, rates),
        *_about_spans(tally),
        *_about_keys(bill, other_keys),
    ]


def _about_catalog(tally: Tally, rates: RateTable) -> Iterator[str]:
    used = [tariff for tariff in tally.lines if tariff.card and tariff.rate_source != DECLARED]
    if rates.catalog and used:
        names = listed(tariff.rate for tariff in used)
        yield f"The rates for {names} are list prices from {rates.catalog.source}, not declared ones."
    derived = [tariff for tariff in used if tariff.cost_class is CostClass.DERIVED]
    if assumed := [f"{tariff.rate} ({tariff.assumed_host})" for tariff in derived if tariff.assumed_host]:
        yield f"The spans do not say who served {listed(assumed)}, so the maker's list price was used."


def _about_rates(tally: Tally, rates: RateTable) -> Iterator[str]:
    declared = [each for each in tally.lines if each.cost_class is CostClass.DERIVED and each.rate_source == DECLARED]
    if regional := [f"{tariff.rate} ({tariff.dropped_region})" for tariff in declared if tariff.dropped_region]:
        yield f"The region was dropped to find a rate for {listed(regional)}. Regional prices can be 10% higher."
    if estimated := [tariff.model or "calls with no model" for tariff in tally.lines if tariff.is_estimate]:
        yield f"The cost of {listed(estimated)} is a library's estimate, not a charge. A declared rate replaces it."

    for_embeddings = {tariff.rate for tariff in tally.lines if tariff.traits & traits.EMBEDDING}
    for entry in rates.entries:
        for part in half_declared(entry, entry.name in for_embeddings):
            yield f"The rate for {part} is ignored: it needs both input_per_million and output_per_million."


def _about_spans(tally: Tally) -> Iterator[str]:
    if sums := sum(line.calls for tariff, line in tally.lines.items() if tariff.traits & traits.SUM):
        yield f"Counted {count(sums, 'agent total')} as one call each, because no call is recorded below them."
    if unread := [key for tariff in tally.lines for key in tariff.unread]:
        yield f"These attributes look like usage but are not understood, and were not counted: {listed(unread, 10)}."


def _about_keys(bill: Bill, other_keys: Collection[str]) -> Iterator[str]:
    query, groups = bill.query, bill.tally.groups
    for position, key in enumerate(query.by):
        if groups and all(values[position] is None for values in groups):
            hint = "" if key in DIMENSIONS else did_you_mean(key, other_keys)
            yield f"No call has a value for {key}, on its span, its ancestors or its resource.{hint}"
    if not bill.tally.lines and (query.where or query.is_timed):
        yield "No call matches the filters. Group by a key, such as day or service, to see the values that it has."
