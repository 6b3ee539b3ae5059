from decimal import Decimal
from enum import Enum
from types import SimpleNamespace

import pytest
from anthropic.types import Message
from openai.types.chat import ChatCompletion
from openai.types.responses import Response

import otelcost
from otelcost.core.usage import Usage
from tests.support import provider as mock
from tests.support.provider import CLAUDE, GPT, Reply
from tests.support.runs import assert_billed, assert_equals_analyze, chat, run

REPLY = Reply(cache_read=300, reasoning=40)
USAGE = Usage(1000, 100, 300, 0, 40)
CHAT, CHAT_EVENTS = mock.chat({"model": GPT, "stream_options": {"include_usage": True}}, REPLY)
RESPONSE, RESPONSE_EVENTS = mock.responses({"model": GPT}, REPLY)
MESSAGE, MESSAGE_EVENTS = mock.messages({"model": GPT}, REPLY)
GEMINI = {
    "promptTokenCount": 1000,
    "candidatesTokenCount": 60,
    "thoughtsTokenCount": 40,
    "cachedContentTokenCount": 300,
}
BEDROCK = {"inputTokens": 700, "outputTokens": 100, "cacheReadInputTokens": 300, "totalTokens": 1100}
Traffic = Enum("Traffic", {"ON_DEMAND": "ON_DEMAND"})
GEMINI_OBJECT = SimpleNamespace(
    model_version=GPT,
    usage_metadata=SimpleNamespace(
        prompt_token_count=1000,
        candidates_token_count=60,
        thoughts_token_count=40,
        cached_content_token_count=300,
        total_token_count=1100,
        traffic_type=Traffic.ON_DEMAND,
    ),
)


def recorded(*responses, **counts):
    with run() as done, otelcost.call(provider="acme", model=GPT) as call:
        for response in responses:
            assert call.record(response) is response
        call.record(**counts)
    assert_equals_analyze(done)
    return done


@pytest.mark.parametrize(
    "responses",
    [
        [CHAT],
        [CHAT["usage"]],
        [ChatCompletion.construct(**CHAT)],
        [ChatCompletion.construct(**CHAT).usage],
        CHAT_EVENTS,
        [RESPONSE],
        [Response.construct(**RESPONSE)],
        RESPONSE_EVENTS,
        [MESSAGE],
        [Message.construct(**MESSAGE)],
        MESSAGE_EVENTS,
        [{"usageMetadata": GEMINI}],
        [GEMINI_OBJECT],
    ],
)
def test_each_form_of_response_gives_the_same_counts(responses):
    done = recorded(*responses)
    assert [call.claim.usage for call in done.calls()] == [USAGE]
    assert done.spent_usd == Decimal("0.0001875")


@pytest.mark.parametrize("wrap", [lambda body: body, lambda body: {"metadata": body}])
def test_bedrock_with_its_tier(wrap):
    [call] = recorded(wrap({"usage": BEDROCK, "serviceTier": {"type": "flex"}})).calls()
    assert (call.claim.usage, call.claim.tier) == (Usage(1000, 100, 300), "flex")


def test_openrouter_with_the_users_own_key_costs_what_the_vendor_charged():
    usage = {**CHAT["usage"], "cost": 0, "is_byok": True, "cost_details": {"upstream_inference_cost": 0.07}}
    assert recorded({**CHAT, "usage": usage}).report.cost.reported_usd == Decimal("0.07")


def test_explicit_counts_and_cost():
    done = recorded(input_tokens=1000, output_tokens=100, cache_read_tokens=300, reasoning_tokens=40, model=CLAUDE)
    assert [(call.claim.usage, call.claim.model) for call in done.calls()] == [(USAGE, CLAUDE)]
    assert recorded(cost_usd=Decimal("0.25")).spent_usd == Decimal("0.25")
    assert recorded(cost_usd=0).report.cost.complete


@pytest.mark.parametrize(
    ("responses", "counts"),
    [
        ([], {}),
        (["just text", 5, object()], {}),
        ([{"usage": {"prompt_tokens": -5, "completion_tokens": 1}}], {}),
        (MESSAGE_EVENTS[:3], {}),
        ([], {"input_tokens": 10}),
        ([], {"input_tokens": "many", "output_tokens": 1}),
    ],
)
def test_what_cannot_be_read_is_unpriced(responses, counts):
    assert recorded(*responses, **counts).report.cost.unpriced_calls == 1


def test_a_bad_cost_is_named_and_never_zero(faults):
    assert recorded(cost_usd=-1).report.cost.unpriced_calls == 1
    assert "cost_usd=-1" in faults()[0]


def test_work_outside_the_counts_makes_a_floor():
    usage = {**MESSAGE["usage"], "iterations": [{"type": "advisor_message", "input_tokens": 9000, "output_tokens": 50}]}
    assert not recorded({**MESSAGE, "usage": usage}).report.cost.complete


@pytest.mark.parametrize(
    ("error", "events", "failed"),
    [
        (PermissionError(), [], 1),
        (TimeoutError(), [], 0),
        (RuntimeError("the read timed out"), [], 0),
        (ValueError(), CHAT_EVENTS[:2], 0),
    ],
)
def test_an_error_is_a_refusal_unless_the_request_may_have_been_served(error, events, failed):
    with pytest.raises(type(error)), run() as done, otelcost.call("acme", GPT) as call:
        for event in events:
            call.record(event)
        raise error
    assert (done.report.cost.failed_calls, done.report.cost.unpriced_calls) == (failed, 1 - failed)


def test_around_an_instrumented_client_it_is_one_call(provider):
    with run() as done, otelcost.call("openai", GPT) as call:
        call.record(chat(provider.openai()))
    assert_billed(done, provider)
