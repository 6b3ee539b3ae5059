"""The same tokens at another model's rates."""

from collections.abc import Iterable, Mapping

from msgspec.structs import replace

from otelcost.accounting.bill import Bill
from otelcost.accounting.query import Query
from otelcost.accounting.tally import NOTHING, Sum, Tally, total_of
from otelcost.core import traits
from otelcost.core.errors import OtelcostError
from otelcost.core.memo import Memo
from otelcost.core.model_names import canonical, stems, undecorations
from otelcost.core.money import to_usd
from otelcost.core.observations import Call, Claim
from otelcost.pricing.pricer import Pricer, Steps, Tariff
from otelcost.pricing.rates import RateTable
from otelcost.reports import doubts, notes
from otelcost.reports.build import NO_MODEL, bound_fields, row_fields
from otelcost.reports.model import Report, Row, Swap, WhatIf

CAVEAT = (
    "These are the same tokens at other rates. Token counts would differ between models, "
    "which split text, reason, answer and cache in their own ways."
)


def check(swaps: Mapping[str, str], query: Query) -> None:
    for model, instead in swaps.items():
        if not model or not instead:
            raise OtelcostError(f"what-if {model}={instead} needs two models, as in gpt-4.1=gpt-4o-mini")
    if swaps and "class" in query.by:
        raise OtelcostError("what-if cannot be grouped by class, since pricing a call anew can change its class")


def swap_for(model: str, swaps: Iterable[str]) -> str | None:
    """The most specific name that covers this model, as a rate would: gpt-4o covers openai/gpt-4o-2024-08-06."""
    names = {canonical(name): name for name in swaps}
    forms = (stem for form in undecorations(canonical(model)) for stem in stems(form))
    return names.get(max((form for form in forms if form in names), key=len, default=""))


class SwappedPricer(Pricer):
    """Its tariffs keep the call's own model and provider, so that each call stays in its group."""

    def __init__(self, rates: RateTable, swaps: Mapping[str, str]) -> None:
        super().__init__(rates)
        self._instead: Memo[str, str] = Memo(lambda model: swaps.get(swap_for(model, swaps) or "", ""))
        self._renamed: Memo[tuple[Tariff, str, str], Tariff] = Memo(
            lambda key: replace(key[0], model=key[1], provider=key[2])
        )

    def tariff(self, call: Call) -> Tariff:
        claim = call.claim
        if (swapped := self._swapped(claim)) is claim:
            return super().tariff(call)
        return self._renamed[
            super().tariff(replace(call, claim=swapped)), claim.model or claim.request_model, claim.provider
        ]

    def steps(self, claim: Claim) -> Steps:
        return super().steps(self._swapped(claim))

    def _swapped(self, claim: Claim) -> Claim:
        if not (instead := self._instead[claim.model or claim.request_model]):
            return claim
        # What the span says was charged is the price of the real model.
        found = claim.traits & ~(traits.ANY_COST | traits.COST_UNPROVEN)
        return replace(claim, model=instead, request_model="", provider="", traits=found)


def build(
    report: Report, actual: Bill, repriced: Bill, rates: RateTable, swaps: Mapping[str, str], top: int | None
) -> WhatIf:
    """`repriced` is the bill of the report's calls by a `SwappedPricer`."""

    def row(line: Sum) -> Row:
        return Row(**row_fields(line))

    before, after = (bill.by_tariff(lambda tariff: swap_for(tariff.model, swaps)) for bill in (actual, repriced))
    by_model = repriced.by_tariff(lambda tariff: tariff.model or NO_MODEL)
    stand_ins = Tally()
    for tariff, line in repriced.tally.lines.items():
        if name := swap_for(tariff.model, swaps):
            # Only what is due to the other model's rates is news: the report tells what the spans lack.
            margins = tuple(each for each in tariff.margins if each.unit)
            stand_ins.add(Tally({replace(tariff, model=swaps[name], traits=0, unread=(), margins=margins): line}))

    shown = [tuple(group.key.values()) for group in report.groups[:top]]
    groups = [row(repriced.groups.get(key, NOTHING)) for key in shown]
    if rest := actual.groups.keys() - shown:
        groups.append(row(total_of(repriced.groups.get(key, NOTHING) for key in rest)))

    total, is_known = repriced.total, repriced.total.is_complete and actual.total.is_complete
    return WhatIf(
        total_usd=total.usd,
        change_usd=to_usd(total.amount - actual.total.amount) if is_known else None,
        swaps=[
            Swap(model=name, instead=instead, actual=row(before[name]), repriced=row(after[name]))
            for name, instead in swaps.items()
            if after.get(name, NOTHING).calls
        ],
        models=[row(by_model[each.model]) for each in report.cost.models],
        groups=groups,
        notes=[
            *(
                f"No call used {name}, so nothing was priced in its place."
                for name in swaps
                if not after.get(name, NOTHING).calls
            ),
            *(f"{doubt.message} {doubt.fix}" for doubt in doubts.describe(Bill(stand_ins))),
            *(note for note in notes.find_notes(Bill(stand_ins), rates) if note not in report.notes),
            CAVEAT,
        ],
        **bound_fields(total),
    )
