"""Traces from real libraries, against the bill of the provider that served them."""

import json
from decimal import Decimal

import pytest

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


def cost_of(case):
    return otelcost.analyze(CAPTURED / case / "trace.jsonl", config=RATES_FILE).cost


def requests_of(case):
    return json.loads((CAPTURED / case / "truth.json").read_text())["calls"]


def test_all_captures_are_here():
    assert len(CASES) >= 70


@pytest.mark.parametrize("case", CASES)
def test_each_billed_call_is_counted_once(case):
    billed = [call for call in requests_of(case) if not call["failed"]]
    cost = cost_of(case)

    assert cost.calls == len(billed)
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
