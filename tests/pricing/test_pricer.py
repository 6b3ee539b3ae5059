from decimal import Decimal as D

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import asdict

from otelcost.core import traits
from otelcost.core.units import SIDE
from otelcost.core.usage import consistent, own_counts, total
from otelcost.pricing.pricer import Reason
from tests.support.rates import MILLION, call, outcome, pricer, rate

M = MILLION
FULL = rate(
    3,
    15,
    cache_read="0.3",
    cache_write="3.75",
    cache_write_1h=6,
    audio_input=10,
    audio_cache_read=1,
    audio_output=20,
    web_search_per_thousand=10,
    long_context=rate(6, "22.5", above=2 * M),
    tiers={"batch": rate("1.5", "7.5"), "Priority": rate(6, 30, cache_read="0.3")},
)
usages = st.fixed_dictionaries({unit: st.integers(0, 3 * M) for unit in (*SIDE, "web_search")}).map(consistent)


def cost(entry, **details):
    return outcome(pricer({"m": entry}), call(**details))


@pytest.mark.parametrize(
    ("details", "usd"),
    [
        ({"input": M, "output": M, "reasoning": M // 2}, "18"),
        ({"input": M, "cache_read": M}, "0.3"),
        ({"input": M, "cache_write": M, "cache_write_1h": M // 2}, "4.875"),
        ({"input": M, "audio_input": M, "cache_read": M // 2, "audio_cache_read": M // 2}, "5.5"),
        ({"output": M, "audio_output": M // 2}, "17.5"),
        ({"web_search": 3}, "0.03"),
        # Long context starts strictly above the threshold, counts the cache, and reprices the whole call.
        ({"input": 2 * M, "output": M}, "21"),
        ({"input": 2 * M + 1, "output": M}, "34.500006"),
        ({"input": 3 * M, "cache_read": 3 * M}, "1.8"),
        ({"input": 3 * M, "traits": traits.SUM}, "9"),
        ({"tier": "batch", "input": M, "cache_write": M, "web_search": 1}, "1.885"),
        ({"tier": "batch", "input": 3 * M, "cache_read": M, "output": M}, "17.55"),
        ({"tier": "priority", "input": M, "cache_read": M}, "0.3"),
        ({"tier": "priority", "input": M, "audio_input": M, "output": M, "audio_output": M}, "60"),
    ],
)
def test_each_bucket_has_its_price(details, usd):
    assert cost(FULL, **details) == D(usd)


def test_a_recorded_call_costs_what_its_provider_charged():
    assert cost(rate(5, 30, cache_write="6.25"), input=4020, cache_write=4012, output=5) == D("0.025265")


def test_cache_tokens_with_no_rate_take_the_input_rate():
    assert cost(rate(2, 8), input=M, cache_read=M // 2, cache_write=M // 4) == 2


def test_a_tier_can_have_its_own_long_context():
    entry = rate(1, 1, long_context=rate(2, 2, above=10), tiers={"flex": rate(1, 1, long_context=rate(7, 7, above=10))})
    assert cost(entry, tier="flex") == 14


@pytest.mark.parametrize(
    ("entry", "details", "expected"),
    [
        (rate(0, 0), {}, 0),
        (rate(1, 1), {"model": "other"}, Reason.NO_RATE),
        (rate(1, 1), {"model": ""}, Reason.NO_MODEL),
        ({"unpriced": "ask finance"}, {}, Reason.NO_RATE),
        (rate(1, 1), {"tier": "flex"}, Reason.NO_TIER_RATE),
        (rate(1, 1), {"input": 9, "audio_input": 1}, Reason.NO_AUDIO_RATE),
        (rate(1, 1), {"output": 9, "audio_output": 1}, Reason.NO_AUDIO_RATE),
        (rate(1, 1), {"web_search": 1}, Reason.NO_SEARCH_RATE),
        (rate(1, None), {}, Reason.HALF_RATE),
        (rate(None, 1), {"traits": traits.EMBEDDING}, Reason.HALF_RATE),
        (rate(1, 1, tiers={"flex": rate(1, None)}), {"tier": "flex"}, Reason.HALF_RATE),
        (rate(1, 1, long_context=rate(2, None, above=9)), {}, Reason.HALF_RATE),
        (rate(1, None), {"input": M, "traits": traits.EMBEDDING | traits.NO_OUTPUT}, 1),
        (rate(1, 0), {"input": M, "traits": traits.NO_OUTPUT}, 1),
        (rate(1, 1), {"input": M, "traits": traits.NO_OUTPUT}, Reason.NO_OUTPUT),
        (rate(1, 1), {"output": M, "traits": traits.NO_INPUT}, Reason.NO_INPUT),
        (rate(1, 1), {"input": 0, "traits": traits.NO_USAGE}, Reason.NO_USAGE),
        (rate(1, 1), {"input": 0, "traits": traits.NO_USAGE | traits.INTERRUPTED}, Reason.INTERRUPTED),
        (rate(1, 1), {"traits": traits.BAD_COUNT}, Reason.BAD_COUNT),
        (rate(1, 1), {"model": "other", "traits": traits.COST_FOREIGN, "cost": 5}, Reason.OTHER_CURRENCY),
    ],
)
def test_unknown_is_never_zero(entry, details, expected):
    assert cost(entry, **details) == expected


@pytest.mark.parametrize(
    ("kind", "model", "prefer", "cost_class", "usd"),
    [
        (traits.COST_BILLED, "m", "reported", "reported", 7),
        (traits.COST_BILLED, "m", "derived", "derived", 2),
        (traits.COST_BILLED, "other", "derived", "reported", 7),
        (traits.COST_ESTIMATED, "m", "reported", "derived", 2),
        (traits.COST_ESTIMATED, "other", "reported", "reported", 7),
        (traits.COST_FOREIGN, "m", "reported", "derived", 2),
    ],
)
def test_the_first_class_that_fits_wins(kind, model, prefer, cost_class, usd):
    priced_by, one = pricer({"m": rate(1, 1)}, prefer=prefer), call(model, traits=kind, cost=7.0)
    tariff = priced_by.tariff(one)
    assert (tariff.cost_class, outcome(priced_by, one)) == (cost_class, usd)
    assert tariff.is_estimate == (kind == traits.COST_ESTIMATED and model == "other")


def test_the_rate_in_force_when_the_call_started_applies():
    priced_by = pricer({"m": [{"from": "2025-06-10", **rate(2, 8)}, {"from": "2025-01-01", **rate(10, 40)}]})
    times = ["2025-06-10T00:00", "2025-06-09T23:59:59", "2025-06-10T01:00+02:00", "2024-12-31", None]
    assert [outcome(priced_by, call(at=at)) for at in times] == [10, 50, 50, Reason.NO_DATED_RATE, Reason.NO_DATED_RATE]


def test_a_call_with_no_time_is_priced_only_where_the_time_cannot_matter():
    entry = [rate(1, 1), {"from": "2025-06-10", **rate(1, 1, tiers={"flex": rate(0, 0)})}]
    assert cost(entry, at=None) == 2
    assert cost(entry, at=None, tier="flex") == Reason.NO_DATED_RATE
    assert cost([rate(1, 1), {"from": "2025-06-10", **rate(2, 2)}], at=None) == Reason.NO_DATED_RATE


def test_a_daily_window_may_run_past_midnight():
    priced_by = pricer({"m": rate(2, 2, time_of_day={"hours": "16:30-0:30", **rate(1, 1)})})
    times = ["16:29:59", "16:30", "00:00", "00:29:59", "00:30"]
    assert [outcome(priced_by, call(at=f"2026-01-01T{at}")) for at in times] == [4, 2, 2, 2, 4]
    assert outcome(priced_by, call(at=None)) == Reason.NO_DATED_RATE


@given(usages)
def test_the_buckets_hold_every_token_once(usage):
    own = own_counts(usage)
    assert min(own.values()) >= 0
    assert (sum(own[unit] for unit in SIDE), own["web_search"]) == (usage.input + usage.output, usage.web_search)


@given(st.lists(usages, min_size=1, max_size=5))
def test_a_sum_of_calls_at_one_card_costs_the_sum_of_their_costs(many):
    card = pricer({"m": FULL}).tariff(call()).card
    assert card.cost(total(many)) == sum(map(card.cost, many))


@given(usages)
def test_a_tier_at_half_price_halves_every_token(usage):
    counts = asdict(usage) | {"web_search": 0}
    assert cost(FULL, tier="batch", **counts) * 2 == cost(FULL, **counts)


@given(st.lists(st.tuples(usages, st.sampled_from(["2025-01-01", "2026-01-01T01:00", "2026-01-01", None])), max_size=8))
def test_a_price_does_not_depend_on_the_calls_before_it(drawn):
    later = rate(1, 2, long_context=rate(3, 4, above=M), time_of_day={"hours": "01:00-02:00", **FULL})
    models = {"m": [FULL, {"from": "2025-06-01", **later}]}
    calls = [call(at=at, **asdict(usage)) for usage, at in drawn]
    shared = pricer(models)
    assert [shared.tariff(each) for each in calls] == [pricer(models).tariff(each) for each in calls]
