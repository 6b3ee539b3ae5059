"""Class each call as reported, derived or unpriced, and find the card that prices it."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from enum import StrEnum
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import astuple, replace

from otelcost.core import traits
from otelcost.core.memo import Memo
from otelcost.core.model_names import is_a_release_of
from otelcost.core.money import DOLLAR, Money, from_reported
from otelcost.core.observations import Call, Claim
from otelcost.core.teaching import IGNORE, own_scope, teaching_for
from otelcost.core.times import DAY, is_dated
from otelcost.core.units import COMMON, SIDE, UNITS, Unrated
from otelcost.core.usage import MOST_PROVISIONAL, NO_COUNTS
from otelcost.pricing import margins
from otelcost.pricing.formula import Card
from otelcost.pricing.margins import Margin
from otelcost.pricing.matching import Matcher
from otelcost.pricing.rates import (
    DECLARED,
    Match,
    Rate,
    RateTable,
    every_rate,
    in_force,
    is_flat,
    is_whole,
    prices_for,
    thresholds,
)


class CostClass(StrEnum):
    REPORTED = "reported"
    DERIVED = "derived"
    UNPRICED = "unpriced"
    FAILED = "failed"  # a refused request, which is no call


class Reason(StrEnum):
    """Why no declared rate covers a call."""

    BAD_COUNT = "invalid_count"
    UNREAD_USAGE = "unknown_usage_attributes"
    INTERRUPTED = "interrupted"
    NO_USAGE = "no_usage"
    LOST_ATTRIBUTES = "dropped_attributes"
    AGENT_ONLY = "agent_without_calls"
    REQUEST_ONLY = "request_without_usage"
    NO_INPUT = "no_input_count"
    NO_OUTPUT = "no_output_count"
    NO_MODEL = "no_model"
    NO_RATE = "no_rate"
    HALF_RATE = "half_declared_rate"
    NO_DATED_RATE = "no_rate_on_that_date"
    NO_TIER_RATE = "no_tier_rate"
    NO_AUDIO_RATE = "no_audio_rate"
    NO_SEARCH_RATE = "no_search_rate"
    NO_UNIT_RATE = "no_unit_rate"
    NO_UNIT_COUNT = "no_unit_count"
    OTHER_CURRENCY = "other_currency"


class Tariff(Struct, frozen=True, cache_hash=True):
    """How a call is priced. Calls that are priced alike share one."""

    model: str
    provider: str
    cost_class: CostClass
    traits: int
    tier: str = ""
    card: Card | None = None  # there whenever a declared rate covers the call, whatever its class
    reason: Reason | None = None  # there whenever the card is not
    rate: str = ""  # the declared name that matched
    rate_source: str = ""
    dropped_region: str = ""
    long_context: int = 0  # the threshold that the call passed
    scope: str = ""  # kept only where the report names the emitter
    unread: tuple[str, ...] = ()
    assumed_host: str = ""  # whose list price was used, where the span does not say who served the call
    why_no_rate: str = ""  # what the catalogue or the config says about a model that it leaves unpriced
    units: tuple[str, ...] = ()  # those whose rate or count the reason is about
    margins: tuple[Margin, ...] = ()

    @property
    def is_estimate(self) -> bool:
        return self.cost_class is CostClass.REPORTED and not self.traits & traits.COST_BILLED


class _Schedule(NamedTuple):
    """The tariffs for one kind of call, and the times and sizes at which they change."""

    match: Match | None
    starts: list[int]
    hours: list[int]  # the times of day at which a window opens or closes
    thresholds: list[int]
    tariffs: dict[object, Tariff]


class _Rating(NamedTuple):
    """What the rates say about one call."""

    card: Card | None = None
    reason: Reason | None = None
    units: tuple[str, ...] = ()
    long_context: int = 0
    is_flat: bool = False


_NAMES_EMITTER = traits.CACHE_DOUBTS | traits.OMITS_THOUGHTS | traits.GUESSED | traits.SIGN | traits.COST_UNPROVEN
_RELEVANT = (
    (traits.SUM | traits.EMBEDDING | traits.FAILED | traits.INTERRUPTED | traits.NO_USAGE | traits.BAD_COUNT)
    | (traits.HIDDEN_USAGE | traits.ANY_COST | traits.STREAM_REQUEST | traits.UNSURE | traits.OUTPUT_INFLATED)
    | _NAMES_EMITTER
)
_NO_COUNTS = (Reason.BAD_COUNT, Reason.NO_INPUT, Reason.NO_OUTPUT, Reason.INTERRUPTED)
_ROUNDING = DOLLAR // 10**6  # libraries round their figures
_NOTHING_RARE = astuple(NO_COUNTS)[COMMON:]


class Steps(NamedTuple):
    """The starts, times of day and input counts at which the tariff of one kind of call can change."""

    starts: Sequence[int]
    hours: Sequence[int]
    sizes: Sequence[int]


def kind_of(claim: Claim) -> tuple[object, ...]:
    """At any rates, calls of one kind share a tariff between its `Steps`, unless their cost is unproven."""
    usage = claim.usage
    named = claim.model, claim.request_model, claim.provider, claim.tier, claim.traits, claim.scope, claim.unread
    counts = astuple(usage)
    rare = counts[COMMON:] != _NOTHING_RARE and (*map(bool, counts), usage.requests > 1)
    is_short = claim.traits & traits.OUTPUT_INFLATED and usage.output <= MOST_PROVISIONAL
    return (
        named,
        not usage.input,
        not usage.output,
        not usage.cache_read,
        not usage.cache_write,
        not usage.reasoning,
        rare,
        is_short,
    )


class Pricer:
    def __init__(self, rates: RateTable) -> None:
        self._prefer_derived = rates.prefer_derived
        self._matcher = Matcher(rates.entries)
        self._catalog = rates.catalog
        self.teachings = rates.teachings
        self._schedules: Memo[tuple[str, str, str, str, int, str, tuple[str, ...]], _Schedule] = Memo(
            lambda kind: self._schedule(kind[0] or kind[1], *kind[1:3], kind[4]), limit=1 << 16
        )

    def tariff(self, call: Call) -> Tariff:
        claim, usage = call.claim, call.claim.usage
        kind = (claim.model, claim.request_model, claim.provider, claim.tier, claim.traits, claim.scope, claim.unread)
        match, starts, hours, sizes, tariffs = self._schedules[kind]
        counts = astuple(usage)
        case: object = (not usage.cache_read, not usage.cache_write)
        if counts[COMMON:] != _NOTHING_RARE:
            case = (*map(bool, counts), usage.requests > 1)
        if claim.traits & traits.OUTPUT_INFLATED:
            case = case, usage.output > MOST_PROVISIONAL
        if sizes:
            case = case, bisect_left(sizes, usage.input)
        if starts or hours:
            start = call.start
            case = case, is_dated(start) and (bisect_right(starts, start), bisect_right(hours, start % DAY))
        found = tariffs.get(case)
        if found is None:
            found = tariffs[case] = self._tariff(claim, call.start, match)
        if claim.traits & traits.COST_UNPROVEN and found.card:
            difference = from_reported(claim.cost) - found.card.cost(usage)
            if abs(difference) > _ROUNDING:
                side = 1 if difference > 0 else -1
                found = tariffs.get((side, case, None)) or tariffs.setdefault(
                    (side, case, None), self._tariff(claim, call.start, match, side)
                )
        return found

    def steps(self, claim: Claim) -> Steps:
        schedule = self._schedule(claim.model or claim.request_model, claim.request_model, claim.provider, claim.traits)
        return Steps(schedule.starts, schedule.hours, schedule.thresholds)

    def cost(self, call: Call) -> Money | None:
        """One call's dollars. None when it is unpriced, or a refused request."""
        tariff = self.tariff(call)
        if tariff.cost_class is CostClass.REPORTED:
            return from_reported(call.claim.cost)
        return tariff.card.cost(call.claim.usage) if tariff.card else None

    def match(self, model: str, request_model: str = "", provider: str = "") -> Match | None:
        """The declared entry that covers a model, else what the catalogue has for it, if one is in use."""
        found = self._match(model, request_model, provider)
        if not (found and found.entry.name) and is_a_release_of(model, request_model):
            requested = self._match(request_model, request_model, provider)
            return requested if requested and requested.entry.name else found
        return found

    def _match(self, model: str, request_model: str, provider: str) -> Match | None:
        declared = self._matcher.find(model, request_model, provider)
        if declared or not model or not self._catalog:
            return declared
        return self._catalog.find(model, request_model, provider)

    def _schedule(self, model: str, request_model: str, provider: str, found: int) -> _Schedule:
        match = self.match(model, request_model, provider)
        rates = every_rate(match.entry) if match else []
        hours = sorted({time for rate in rates for window in rate.windows for time in (window.opens, window.closes)})
        sizes = {above for rate in rates for above in thresholds(rate)}
        sizes |= {margins.LEAST_CACHED - 1, margins.LEAST_CACHED // 2 - 1} if found & traits.CACHE_DOUBTS else set()
        return _Schedule(match, [rate.start for rate in rates if rate.start], hours, sorted(sizes), {})

    def _tariff(self, claim: Claim, start: int, match: Match | None, against_rates: int = 0) -> Tariff:
        start = start if is_dated(start) else 0
        taught = teaching_for(claim.scope, self.teachings)
        unread = tuple(key for key in claim.unread if (key, IGNORE) not in taught.units)
        claim = replace(
            claim, model=claim.model or claim.request_model, traits=claim.traits & ~taught.settles, unread=unread
        )
        found = claim.traits & _RELEVANT
        if found & traits.FAILED:
            return Tariff(claim.model, claim.provider, CostClass.FAILED, traits.FAILED)
        rating = _rating(claim, start, match)
        reason = _missing_counts(claim, rating) or rating.reason
        if found & traits.COST_BILLED and (reason or not self._prefer_derived):
            cost_class = CostClass.REPORTED
        elif not reason:
            cost_class = CostClass.DERIVED
        elif found & traits.COST_ESTIMATED and reason not in _NO_COUNTS:  # else the estimate is partial too
            cost_class = CostClass.REPORTED
        else:
            cost_class = CostClass.UNPRICED
            if found & traits.COST_FOREIGN and reason is Reason.NO_RATE:
                reason = Reason.OTHER_CURRENCY
        doubts: list[Margin] = []
        if cost_class is CostClass.DERIVED and rating.card and match:
            # A declared rate is the user's word on every region that its name covers.
            doubts += margins.of_rates(
                claim, rating.card, bool(match.dropped_region) and match.entry.source != DECLARED
            )
        if cost_class is CostClass.REPORTED:
            doubts += margins.of_reported(claim, rating.card, against_rates if found & traits.COST_UNPROVEN else 0)
        is_charge = found & (traits.COST_BILLED | traits.COST_UNPROVEN) == traits.COST_BILLED
        if cost_class is CostClass.DERIVED or (cost_class is CostClass.REPORTED and not is_charge):
            doubts += margins.of_counts(claim) if not rating.card or any(rating.card.unit_prices) else ()
        return Tariff(
            claim.model,
            claim.provider,
            cost_class,
            found,
            claim.tier,
            None if reason else rating.card,
            reason,
            match.entry.name if match else "",
            match.entry.source if match else "",
            match.dropped_region if match else "",
            rating.long_context,
            own_scope(claim.scope) if found & _NAMES_EMITTER or unread else "",
            claim.unread,
            match.assumed_host if match else "",
            _why_no_rate(match, start) if match and rating.reason is Reason.NO_RATE else "",
            rating.units if reason is rating.reason else (),
            tuple(doubts),
        )


def _why_no_rate(match: Match, start: int) -> str:
    return (in_force(match.entry, start) or match.entry.rates[0]).unpriced


_latest: list[tuple[RateTable, Pricer]] = []


def pricer_for(rates: RateTable) -> Pricer:
    """A worker is sent equal rates with every task, and need not match every model again."""
    for known, pricer in _latest:
        if known == rates:
            return pricer
    _latest[:] = [(rates, pricer := Pricer(rates))]
    return pricer


def _rating(claim: Claim, start: int, match: Match | None) -> _Rating:
    if match is None:
        return _Rating(reason=Reason.NO_RATE if claim.model else Reason.NO_MODEL)
    rate = in_force(match.entry, start)
    if rate is None:
        return _Rating(reason=Reason.NO_DATED_RATE)
    rating = _rating_at(claim, rate)
    # A call with no time has a price only if the time could not change it.
    if not start and any(_rating_at(claim, other) != rating for other in every_rate(match.entry)):
        return _Rating(reason=Reason.NO_DATED_RATE)
    return rating


def _rating_at(claim: Claim, rate: Rate) -> _Rating:
    if rate.unpriced:
        return _Rating(reason=Reason.NO_RATE)
    if claim.tier and claim.tier not in rate.tiers:
        return _Rating(reason=Reason.NO_TIER_RATE)
    # A sum of many short calls is not a long call.
    prices, long_context = prices_for(rate, claim.tier, 0 if claim.traits & traits.SUM else claim.usage.input)
    flat = is_flat(rate.prices)
    is_embedding = bool(claim.traits & traits.EMBEDDING)
    if not is_whole(prices, is_embedding) or not is_whole(rate.prices, is_embedding) or is_flat(prices) != flat:
        return _Rating(reason=Reason.HALF_RATE, long_context=long_context)

    charged = [unit for unit in UNITS if unit.name not in ("input", "output") and not (flat and unit.name in SIDE)]
    used = [unit for unit in charged if getattr(claim.usage, unit.name)]
    if unrated := [unit for unit in used if unit.unrated is Unrated.UNKNOWN and unit.name not in prices]:
        return _Rating(None, Reason(unrated[0].reason), tuple(unit.name for unit in unrated), long_context, flat)
    if absent := tuple(
        unit.name for unit in charged if unit.stands_alone and prices.get(unit.name) and unit not in used
    ):
        return _Rating(None, Reason.NO_UNIT_COUNT, absent, long_context, flat)
    return _Rating(Card.of(prices), None, (), long_context, flat)


def _missing_counts(claim: Claim, rating: _Rating) -> Reason | None:
    """Token counts are missed only where they could cost something."""
    found = claim.traits
    if found & traits.SIGN:
        return Reason.REQUEST_ONLY if found & traits.ENDPOINT_SIGN else Reason.AGENT_ONLY
    if found & traits.BAD_COUNT:
        return Reason.BAD_COUNT
    if not found & traits.NO_USAGE:
        return None
    is_measured = any(getattr(claim.usage, unit.name) > unit.default for unit in UNITS if unit.stands_alone)
    if not found & traits.INTERRUPTED and (rating.is_flat or (is_measured and rating.reason)):
        return None
    free_output = rating.card and not rating.is_flat and not rating.card.prices["output"]
    if not found & traits.NO_INPUT and (found & traits.EMBEDDING or free_output):
        return None
    if found & traits.INTERRUPTED:
        return Reason.INTERRUPTED
    if claim.unread:
        return Reason.UNREAD_USAGE
    if found & traits.LOST_ATTRIBUTES:
        return Reason.LOST_ATTRIBUTES
    return {traits.NO_INPUT: Reason.NO_INPUT, traits.NO_OUTPUT: Reason.NO_OUTPUT}.get(
        found & traits.NO_USAGE, Reason.NO_USAGE
    )
