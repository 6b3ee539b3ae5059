"""The bill lies within the bounds, and a doubt follows its scope through filters and groups."""

import csv
import io
import json
from decimal import Decimal as D

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.bills import READ, WRITE, exact, saved
from tests.support.rates import rate
from tests.support.spans import T0, agent, chat, report, span
from tests.support.tools import cli

DAY = 86_400
MINI = "gpt-4o-mini"
LIFETIMES = {"models": {"m": rate(4, 0, cache_write=5, cache_write_1h=8)}}
SHORT = "anthropic.usage.cache_creation.ephemeral_5m_input_tokens"
IN_MILLISECONDS = {"startTimeUnixNano": str(T0 // 10**6), "endTimeUnixNano": str(T0 // 10**6 + 1)}


def bounds(row):
    return row.low_usd, row.cost_usd, row.high_usd


def completeness(result):
    return {tuple(group.key.values()): group.complete for group in result.groups}


@pytest.mark.parametrize(
    ("one", "config", "low", "total", "high", "kinds"),
    [
        (chat(10**6, 0), None, 2, 2, 2, []),
        (chat(10**6, 0, MINI, more={READ: 750_000}), None, "0.25", 1, 1, ["overpriced"]),
        (chat(10**6, 0, scope="opentelemetry.instrumentation.openai_v2"), None, 1, 2, 2, ["cache_counts_omitted"]),
        (chat(1000, 0, scope="opentelemetry.instrumentation.openai_v2"), None, "0.002", "0.002", "0.002", []),
        (chat(10**6, 0, more={WRITE: 10**6}), None, 2, 2, 5, ["underpriced"]),
        (chat(10**6, 0, more={WRITE: 10**6, SHORT: 10**6}), None, 2, 2, "2.5", ["underpriced"]),
        (chat(10**6, 0, "m", more={WRITE: 10**6}), LIFETIMES, 5, 5, 8, ["dearer_kind_not_stated"]),
        (chat(10**6, 0, "m", more={WRITE: 10**6, SHORT: 10**6}), LIFETIMES, 5, 5, 5, []),
        (chat(0, 10**6, "m"), {"models": {"m": rate(0, 2, image_output=30)}}, 2, 2, 30, ["dearer_kind_not_stated"]),
    ],
)
def test_a_call_has_the_bounds_that_its_spans_allow(one, config, low, total, high, kinds):
    result = report(one, by="trace", **({"config": config} if config else {}))
    for row in (result.cost, *result.cost.models, *result.groups):
        assert (*bounds(row), row.complete) == (D(low), D(total), D(high), high == total)
    assert [doubt.kind for doubt in result.doubts] == kinds
    assert sum(doubt.usd for doubt in result.doubts) == D(high) - D(low)
    assert bool(result.gaps) != result.cost.complete


@given(
    st.lists(
        st.fixed_dictionaries({name: st.integers(0, 5000) for name in ("fresh", "read", "short", "hour", "out")}),
        min_size=1,
        max_size=4,
    ),
    st.sets(st.sampled_from(["cache_read", "cache_write", "cache_write_1h"])),
    st.booleans(),
)
def test_the_true_bill_is_within_the_bounds_whichever_rates_and_counts_are_left_out(calls, undeclared, has_lifetimes):
    prices = {"cache_read": D("0.3"), "cache_write": D("3.75"), "cache_write_1h": D(6)}
    if "cache_write" not in undeclared and not has_lifetimes:  # to declare only the plain rate says there is no other
        undeclared = undeclared - {"cache_write_1h"}
    spans, true = [], 0
    for each in calls:
        more = {READ: each["read"], WRITE: each["short"] + each["hour"]}
        more |= {SHORT: each["short"], SHORT.replace("5m", "1h"): each["hour"]} if has_lifetimes else {}
        spans.append(chat(1 + sum(each.values()) - each["out"], each["out"], "m", more=more))
        true += 3 * (1 + each["fresh"]) + 15 * each["out"] + each["read"] * prices["cache_read"]
        true += each["short"] * prices["cache_write"] + each["hour"] * prices["cache_write_1h"]
    declared = {name: str(price) for name, price in prices.items() if name not in undeclared}
    cost = report(*spans, config={"models": {"m": rate(3, 15, **declared)}}).cost
    assert cost.low_usd <= true / 10**6 <= cost.high_usd


def lossy(**options):
    """An agent whose gpt-4o call, of a million tokens, was lost. Another user's trace is whole."""
    top = agent(1_001_000, 200, **{"more": {"user.id": "ann"}, **options})
    other = chat(trace=2, more={"user.id": "bo"}, service="other", at=(3 * DAY, 3 * DAY + 1))
    return [top, chat(model=MINI, parent=top), other]


@pytest.mark.parametrize(
    ("options", "is_complete"),
    [
        ({"where": {"model": "gpt-4o"}}, False),
        ({"where": {"model!": MINI}}, False),
        ({"where": {"gen_ai.request.model": "o3"}}, False),
        ({"where": {"gen_ai.operation.name": "chat"}}, False),
        ({"where": {"user": "ann"}}, False),
        ({"where": {"user!": "bo"}}, False),
        ({"where": {"team": "any"}}, False),
        ({"where": {"day": "2026-01-02"}}, False),
        ({"since": "2026-01-02"}, False),
        ({"where": {"user": "bo"}}, True),
        ({"where": {"user!": "ann"}}, True),
        ({"where": {"service": "other"}}, True),
        ({"where": {"trace": f"{2:032x}"}}, True),
        ({"where": {"day": "2026-01-04"}}, True),
        ({"since": "2026-01-03"}, True),
        ({"until": "2026-01-01"}, True),
    ],
)
def test_lost_spans_follow_a_filter(options, is_complete):
    result = report(*lossy(at=(0, DAY + 5)), budget_usd="0.5", **options)
    assert (result.cost.complete, result.cost.high_usd is not None) == (is_complete, is_complete)
    assert (result.budget.verdict == "held") == (is_complete and result.cost.calls > 0)


@pytest.mark.parametrize(
    ("by", "expected"),
    [
        ("model", {("gpt-4o",): False, (MINI,): False}),
        ("user", {("ann",): False, ("bo",): True}),
        ("day,service", {("2026-01-01", "svc"): False, ("2026-01-04", "other"): True}),
    ],
)
def test_lost_spans_reach_only_the_groups_that_they_could_be_in(by, expected):
    assert completeness(report(*lossy(), by=by)) == expected


def test_a_doubt_that_reaches_no_group_has_a_row_of_its_own():
    result = report(*lossy(), by="user", where={"model": "gpt-4o"})
    assert [(group.key["user"], group.calls, *bounds(group)) for group in result.groups] == [
        ("bo", 1, D("0.003"), D("0.003"), D("0.003")),
        ("ann", 0, 0, None, None),
    ]


def test_a_call_with_no_usage_does_not_excuse_a_loss():
    top = agent(1_001_000, 200)
    spans = [top, chat(parent=top), chat(None, None, parent=top, more={"gen_ai.usage.cost": 0.001}, at=(2, 3))]
    assert [gap.kind for gap in report(*spans).gaps] == ["lost_spans"]


@pytest.mark.parametrize(("claimed", "is_complete"), [(2000, True), (1_002_000, False)])
def test_the_counts_that_a_copy_brings_explain_only_as_much_as_they_are(claimed, is_complete):
    top, reply = agent(claimed, 200), {"id": "chatcmpl-abcdef123", "at": (2, 3)}
    spans = [top, chat(parent=top), chat(None, None, parent=top, **reply), chat(trace=2, scope="sdk", **reply)]
    cost = report(*spans).cost
    assert (cost.total_usd, cost.complete) == (D("0.006"), is_complete)


def test_a_copy_of_a_call_that_is_already_below_explains_nothing():
    top = agent(2000, 200)
    assert not report(top, chat(parent=top), chat(None, None, parent=top, scope="sdk")).cost.complete


def test_sampling_reaches_every_group_until_a_week_after_its_last_sign():
    spans = [chat(traceState="ot=th:8"), *(chat(trace=2, at=(day * DAY, day * DAY + 1)) for day in (7, 8))]
    assert list(completeness(report(*spans, by="day")).values()) == [False, False, True]
    assert not report(*spans, where={"trace": f"{2:032x}"}).cost.complete


@pytest.mark.parametrize("time", [{"startTimeUnixNano": "0"}, IN_MILLISECONDS, {"startTimeUnixNano": str(9 * 10**18)}])
def test_a_call_with_an_impossible_time_may_be_in_any_range(time):
    spans = [chat(more={"user.id": "ann"}), chat(25_000_000, 0, more={"user.id": "bo"}, **time)]
    assert bounds(report(*spans).cost) == (D("50.003"),) * 3
    for options in ({"since": "2026-01-01"}, {"until": "2026-02"}, {"where": {"day": "2026-01-01"}}):
        result = report(*spans, by="user", budget_usd=1, **options)
        assert (*bounds(result.cost), result.budget.verdict) == (D("0.003"), D("0.003"), D("50.003"), "unverifiable")
        assert [(group.key["user"], group.high_usd) for group in result.groups] == [("ann", D("0.003")), ("bo", 50)]
    assert report(*spans, since="2026-01-01", budget_usd=51).budget.verdict == "held"
    assert report(*spans, since="2026-01-01", where={"user": "ann"}).cost.complete
    assert completeness(report(*spans, by="day")) == {(None,): True, ("2026-01-01",): False}


@pytest.mark.parametrize(
    ("limit", "verdict", "code"),
    [("5", "held", 0), ("4.99", "unverifiable", 1), ("2", "unverifiable", 1), ("1.99", "exceeded", 1)],
)
def test_a_budget_holds_when_the_upper_bound_is_within_it(limit, verdict, code):
    done = cli("analyze", saved([chat(10**6, 0, more={WRITE: 10**6})]), "--budget-usd", limit, "--format", "json")
    assert (exact(done.stdout)["budget"]["verdict"], done.exit_code) == (verdict, code)


@pytest.mark.parametrize(("limit", "code"), [("4.6", 0), ("4", 1)])
def test_a_diff_holds_when_the_largest_increase_is_within_the_limit(limit, code):
    base, head = saved([chat(200_000, 0)], "base.json"), saved([chat(10**6, 0, more={WRITE: 10**6})], "head.json")
    assert cli("diff", base, head, "--max-increase-usd", limit).exit_code == code


@pytest.mark.parametrize(
    ("more", "model", "words"),
    [
        ({}, "gpt-4o", "$2.00"),
        ({READ: 750_000}, MINI, "at most $1.00 (as little as $0.2500)"),
        ({WRITE: 10**6}, "gpt-4o", "$2.00 to $5.00"),
        ({"gen_ai.usage.image.output_tokens": 1, READ: 750_000}, MINI, "at least $0.2500"),
    ],
)
def test_every_format_gives_the_bounds(more, model, words):
    path = saved([chat(10**6, int(len(more) > 1), model, more=more)])

    def said(*options):
        return cli(*options, path).stdout

    cost = exact(said("analyze", "--format", "json"))["cost"]
    assert f"Total {words}" in said("analyze")
    assert f"Total {words}" in said("explain")
    assert f"Total {words}" in said("analyze", "--format", "markdown").replace("\\", "")
    assert f"Head {words}" in said("diff", path)
    assert all(word.strip("()") in said("analyze", "--format", "html") for word in words.split() if "$" in word)
    (row,) = csv.DictReader(io.StringIO(said("analyze", "--format", "csv")))
    assert (D(row["low_usd"]), row["high_usd"] and D(row["high_usd"])) == (cost["low_usd"], cost["high_usd"] or "")
    (tree,) = exact(said("explain", "--format", "json"))["traces"]
    assert (tree["low_usd"], tree["high_usd"]) == (cost["low_usd"], cost["high_usd"])


def test_refused_requests_have_their_groups():
    refused = chat(None, None, status={"code": 2}, more={"error.type": "RateLimitError"})
    result = report(chat(), refused, by="error.type")
    assert [(group.key["error.type"], group.calls, group.failed_calls, group.cost_usd) for group in result.groups] == [
        (None, 1, 0, D("0.003")),
        ("RateLimitError", 0, 1, 0),
    ]
    assert "refused" in cli("analyze", saved([chat(), refused]), "--by", "error.type").stdout.splitlines()[5]


@pytest.mark.parametrize(
    ("where", "tokens"),
    [
        (["team!=cx"], 110),
        (["team != cx", "team!=ml"], 100),
        (["team!="], 11),
        (["team=cx", "team=ml", "team!=ml"], 1),
        (["tags=beta"], 11),
        (["tags!=eu"], 110),
        (['tags=["eu","beta"]'], 1),
        (["tags=7"], 100),
    ],
)
def test_filters_can_exclude_and_look_into_lists(where, tokens):
    root = span(attributes={"team": "ml", "tags": ["beta"]})
    spans = [chat(1, 0, more={"team": "cx", "tags": ["eu", "beta"]}), chat(10, 0, parent=root), root]
    path = saved([*spans, chat(100, 0, more={"tags": [7]})])
    done = cli("analyze", path, *(f"--where={each}" for each in where), "--format", "json")
    assert json.loads(done.stdout)["cost"]["prompt_tokens"] == tokens


@pytest.mark.parametrize("where", ["team==cx", "cost>=1", "team~=c", "!=cx"])
def test_any_other_operator_is_an_error(where):
    assert cli("analyze", saved([chat()]), "--where", where).exit_code == 2


def test_a_diff_fails_when_only_its_base_may_be_lower():
    base, head = (
        saved([chat(10**6, 0, MINI, more={READ: 500_000})], "base.json"),
        saved([chat(10**6, 0, MINI)], "head.json"),
    )
    assert [cli("diff", base, other, "--max-increase", "10%").exit_code for other in (head, base)] == [1, 0]


def test_a_lost_call_may_be_a_sub_agents():
    root = agent(2000, 200, more={"gen_ai.agent.name": "boss"})
    spans = root, chat(500, 50, parent=root), chat(trace=2, more={"gen_ai.agent.name": "helper"})
    assert report(*spans, where={"agent": "helper"}).cost.high_usd is None
