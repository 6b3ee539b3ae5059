"""`otelcost rates check`: faults that leave calls unpriced, and rates that look mistyped or stale."""

from collections import defaultdict
from collections.abc import Iterator
from fractions import Fraction
from typing import NamedTuple

from otelcost.accounting.bill import Bill
from otelcost.core.money import dollars, to_usd
from otelcost.core.units import UNIT
from otelcost.pricing.pricer import Pricer, Reason
from otelcost.pricing.rates import DECLARED, Catalog, Entry, Prices, Rate, RateTable, half_declared, in_force
from otelcost.rate_tools.entry_text import number
from otelcost.rate_tools.survey import Kind, Survey, Use
from otelcost.reports.doubts import describe, why_unpriced
from otelcost.reports.words import count

# Reported costs are rounded, and may hold a small fee.
_TOLERANCE = Fraction(5, 100)
_PART_MISSING = (
    Reason.NO_DATED_RATE,
    Reason.NO_TIER_RATE,
    Reason.NO_AUDIO_RATE,
    Reason.NO_SEARCH_RATE,
    Reason.NO_UNIT_RATE,
)


class Findings(NamedTuple):
    faults: list[str]  # any of these fails the check
    doubts: list[str]


def check(rates: RateTable, catalog: Catalog, seen: Survey | None, now: int) -> Findings:
    pricer = Pricer(rates)
    uses: dict[str, dict[Kind, Use]] = defaultdict(dict)  # by the declared name that covers them
    lacking: dict[str, int] = defaultdict(int)
    in_catalog = set()
    for kind, use in (seen.uses if seen else {}).items():
        match = pricer.match(*kind)
        if match is None or all(rate.unpriced for rate in match.entry.rates):
            lacking[str(kind)] += use.calls
            if match is None and catalog.find(*kind).entry.name:
                in_catalog.add(str(kind))
        elif match.entry.source == DECLARED:
            uses[match.entry.name][kind] = use

    faults: list[str] = []
    doubts: list[str] = []
    for entry in rates.entries:
        own = uses[entry.name]
        for_embeddings = bool(own) and all(use.is_embedding for use in own.values())
        faults += [
            f"{part}: half-declared. It needs both input_per_million and output_per_million."
            for part in half_declared(entry, for_embeddings)
        ]
        for kind, use in (own or {Kind(entry.name.removesuffix("*")): Use()}).items():
            doubts += _against_catalog(entry, catalog, kind, use.latest or now)
        doubts += _against_reported(entry, own)
    faults += [
        f"{name}: no rate for {count(calls, 'call')}. "
        + ("Run `otelcost rates init PATH` to add its list price." if name in in_catalog else "Declare one.")
        for name, calls in lacking.items()
    ]
    if seen:
        faults += _missing_parts(seen, set(lacking))
    if seen and not seen.uses:
        faults.append("No call in the traces names a model, so there is nothing to check the rates against.")
    if not seen and not rates.entries:
        faults.append("No rates are declared. Run `otelcost rates init PATH` to write some.")
    return Findings(list(dict.fromkeys(faults)), list(dict.fromkeys(doubts)))


def _missing_parts(seen: Survey, lacking: set[str]) -> Iterator[str]:
    calls: dict[tuple[str, str, str], int] = defaultdict(int)
    for tariff, line in seen.tally.lines.items():
        name = str(Kind(tariff.model, provider=tariff.provider))
        # The other ways to lack a rate are said once, of the model or of its entry.
        unsaid = (tariff.reason is Reason.NO_RATE and name not in lacking) or (
            tariff.reason is Reason.HALF_RATE and "embed" in tariff.rate.lower()
        )
        if tariff.reason in _PART_MISSING or unsaid:
            calls[tariff.model, *why_unpriced(tariff)] += line.calls
    yield from (f"{model}: {count(n, 'call')} with {what}. {fix}" for (model, what, fix), n in sorted(calls.items()))
    yield from (f"{gap.message} {gap.fix}" for gap in describe(Bill(seen.tally)) if gap.kind == "underpriced")


def _against_catalog(entry: Entry, catalog: Catalog, kind: Kind, time: int) -> Iterator[str]:
    if not kind.model:
        return
    listing = catalog.find(*kind).entry
    ours, theirs = in_force(entry, time), in_force(listing, time)
    if not ours or not theirs or ours.unpriced or theirs.unpriced:
        return
    our_parts, their_parts = dict(_parts(ours)), dict(_parts(theirs))
    differences = [
        f"{part}{UNIT[unit].key} is {number(price)}, not {number(listed)}{_slip(price, listed)}"
        for part, prices in our_parts.items()
        for unit, price in prices.items()
        if (listed := their_parts.get(part, {}).get(unit, price)) != price
    ]
    differences += [
        f"it has no long_context above {above:,} tokens"
        for above, _ in theirs.long_context
        if above not in dict(ours.long_context)
    ]
    if differences:
        yield f"{entry.name} differs from {listing.source}: {'; '.join(differences)}."


def _parts(rate: Rate, prefix: str = "") -> Iterator[tuple[str, Prices]]:
    yield prefix, rate.prices
    yield from ((f"{prefix}above {above:,} tokens, ", prices) for above, prices in rate.long_context)
    for name, tier in rate.tiers.items():
        yield from _parts(tier, f"in tier {name}, ")


def _against_reported(entry: Entry, uses: dict[Kind, Use]) -> Iterator[str]:
    reported = sum(use.reported for use in uses.values())
    at_rates = sum(use.at_rates for use in uses.values())
    if reported and abs(at_rates - reported) > reported * _TOLERANCE:
        yield (
            f"{entry.name} gives {dollars(to_usd(at_rates))} for calls whose spans report "
            f"{dollars(to_usd(reported))}{_slip(Fraction(at_rates), Fraction(reported))}."
        )


def _slip(ours: Fraction, theirs: Fraction) -> str:
    """The likely mistake, where two prices are about as far apart as two units."""
    for factor, mistake in (
        (Fraction(1, 1000), "a price per thousand tokens, typed as per million?"),
        (Fraction(1, 10**6), "a price per token, typed as per million?"),
        (Fraction(100), "cents, typed as dollars?"),
    ):
        if theirs * factor / 3 < ours < theirs * factor * 3:
            return f" ({mistake})"
    return ""
