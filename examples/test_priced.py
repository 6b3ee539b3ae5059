"""Tests that spend money, against a stand-in for a provider. See docs/pytest.md."""

import pytest

import otelcost


def ask(question):
    with otelcost.call(provider="openai", model="gpt-4o-mini") as call:
        call.record(input_tokens=400 + len(question), output_tokens=60, cache_read_tokens=0)
    return "Yes, within 30 days."


@pytest.mark.otelcost(budget_usd=0.01)
def test_returns_are_explained():
    with otelcost.pipeline():
        answer = ask("Can I return my order?")
    with otelcost.judge("helpfulness"):
        assert ask(f"Is this answer helpful? {answer}").startswith("Yes")
