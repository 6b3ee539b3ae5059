"""Traces from real libraries, against the bill of the provider that served them."""

import json
import re
from decimal import Decimal

import pytest
import yaml

import otelcost
from tests.support.tools import CAPTURED, RATES_FILE

CASES = sorted(path.parent.name for path in CAPTURED.glob("*/truth.json"))
TOKENS = {
    "prompt_tokens": "input_tokens",
    "completion_tokens": "output_tokens",
    "cache_read_tokens": "cache_read_tokens",
    "cache_write_tokens": "cache_write_tokens",
    "reasoning_tokens": "reasoning_tokens",
}


ONLY_TOTALS = ("crewai-openllmetry", "voltagent-anthropic")  # no span of theirs stands for one request
RATES = yaml.safe_load(RATES_FILE.read_text())["models"]


def cost_of(case):
    signals = [path for name in ("trace", "logs", "metrics") if (path := CAPTURED / case / f"{name}.jsonl").exists()]
    return otelcost.analyze(signals, config=RATES_FILE).cost


def charge_for(call):
    """None where the test rates have no price."""
    if call["provider_cost_usd"] and call["visible"].get("cost_usd") == call["provider_cost_usd"]:
        return Decimal(str(call["provider_cost_usd"]))
    rate = next((rate for name, rate in RATES.items() if re.search(rf"{re.escape(name)}($|-20)", call["model"])), None)
    counts = {name: call[f"{name}_tokens"] for name in ("input", "output", "cache_read", "cache_write")}
    counts["input"] -= counts["cache_read"] + counts["cache_write"]
    return rate and sum(n * Decimal(str(rate[f"{name}_per_million"])) for name, n in counts.items() if n) / 10**6


def requests_of(case):
    return json.loads((CAPTURED / case / "truth.json").read_text())["calls"]


def test_all_captures_are_here():
    assert len(CASES) >= 70


@pytest.mark.parametrize("case", CASES)
def test_each_billed_call_is_counted_once(case):
    billed = [call for call in requests_of(case) if not call["failed"]]
    cost = cost_of(case)

    assert cost.calls == (1 if case in ONLY_TOTALS else len(billed))
    assert cost.failed_calls == len(requests_of(case)) - len(billed)
    for field, label in TOKENS.items():
        shown, true = (
            sum(usage[label] or 0 for usage in usages) for usages in ([c["visible"] for c in billed], billed)
        )
        assert min(shown, true) <= getattr(cost, field) <= max(shown, true), field


@pytest.mark.parametrize("case", CASES)
def test_the_total_is_complete_only_when_every_call_has_usage_and_a_rate(case):
    billed = [call for call in requests_of(case) if not call["failed"]]
    has_gap = any("llama" in call["model"] or not call["visible"]["input_tokens"] for call in billed)
    counts = ("input_tokens", "cache_read_tokens", "cache_write_tokens")
    if has_gap or all((call["visible"][name] or 0) == call[name] for call in billed for name in counts):
        assert cost_of(case).complete is not has_gap


@pytest.mark.parametrize("case", CASES)
def test_the_bill_is_within_the_bounds(case):
    billed, cost = [call for call in requests_of(case) if not call["failed"]], cost_of(case)
    charges = list(map(charge_for, billed))
    if None in charges:
        assert cost.high_usd is None
        return
    # A charge that only the reply has may be read, or the rates used in its place.
    bills = [sum(charges), sum(Decimal(str(call["provider_cost_usd"] or 0)) or charge_for(call) for call in billed)]
    assert any(cost.low_usd <= bill and (cost.high_usd is None or bill <= cost.high_usd) for bill in bills), bills


def test_dollars_with_cache_reads():
    # 4,817 input tokens of which 3,840 were cached, and 509 output tokens, at o4-mini's test rates.
    expected = (977 * Decimal("1.10") + 3840 * Decimal("0.275") + 509 * Decimal("4.40")) / 10**6
    assert cost_of("agent-framework-openai").total_usd == expected


@pytest.mark.parametrize("case", ["langfuse-openai", "logfire-openai", "logfire-openai-old", "openinference-openai"])
def test_openrouters_own_charge_is_reported(case):
    cost = cost_of(case)
    assert (cost.reported_calls, cost.reported_usd) == (2, Decimal("0.011951") + Decimal("0.001867"))


def test_the_exact_output_count_wins_over_an_inflated_one():
    billed = sum(call["output_tokens"] for call in requests_of("openllmetry-anthropic"))
    assert cost_of("openllmetry-anthropic").completion_tokens == billed


BILLING = {
    "adjusted-count": ("0.00225", "0.00225", None),
    "anthropic-searches": "0.175",
    "compaction": "1",
    "dropped-attributes": "0.00225",  # its recorded reply has the counts that the span lost
    "fallback": ("0.235", "0.235", None),
    "fast-mode": "0.25",
    "host-deepseek": "0.00021",
    "host-groq": ("0.675", "0.75", "0.75"),
    "host-local": ("0", "0", None),
    "langchain-cache-writes": "0.3155",
    "langchain-flex": "0.000675",
    "one-hour-writes": "0.625",
    "openai-searches": "0.03225",
    "own-key": "0.00225",
    "priority-tier": "0.0045",
    "refusal": ("0", "0.1", "0.1"),
    "usage-in-a-log": ("0.1035", "0.20475", "0.20475"),
    "usage-in-an-event": "0.00225",
}


@pytest.mark.parametrize("name", BILLING)
def test_a_billing_rule_at_list_prices(name):
    cost = otelcost.analyze(CAPTURED.parent / "billing" / f"{name}.jsonl", catalog=True).cost
    bounds = [BILLING[name]] * 3 if isinstance(BILLING[name], str) else BILLING[name]
    assert [cost.low_usd, cost.total_usd, cost.high_usd] == [each and Decimal(each) for each in bounds]


def test_azures_own_rate_prices_a_call_to_azure():
    rates = {"gpt-4o": 1, "azure.ai.openai/gpt-4o": 2}
    models = {name: {"input_per_million": usd, "output_per_million": usd} for name, usd in rates.items()}
    cost = otelcost.analyze(CAPTURED.parent / "billing" / "azure.jsonl", config={"models": models}).cost
    assert cost.total_usd == Decimal(2 * (cost.prompt_tokens + cost.completion_tokens)) / 10**6
