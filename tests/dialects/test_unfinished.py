"""Requests that ended badly: billed ones must not look settled, and refused ones must not look billed."""

import json
from decimal import Decimal

import pytest

import otelcost
from benchmarks import exports
from benchmarks.otlp import key_values
from tests.support.formats import analyze
from tests.support.spans import chat, read_spans, report, request, span
from tests.support.tools import CAPTURED, RATES_FILE

FLOORS = [
    pytest.param(path.parent.name, trace_id, id=f"{path.parent.name}:{case}")
    for path in sorted(CAPTURED.glob("*/truth.json"))
    for case, trace_id in json.loads(path.read_text()).get("floors", {}).items()
]
CLAUDE = "claude-sonnet-4-5"


def failing(message, stack=None):
    raised = [{"name": "exception", "attributes": key_values({"exception.stacktrace": stack})}] if stack else []
    return {"status": {"code": 2, "message": message}, "events": raised}


def captured(name):
    return otelcost.analyze(CAPTURED / name / "trace.jsonl", config=RATES_FILE)


@pytest.mark.parametrize(("name", "trace_id"), FLOORS)
def test_each_trace_that_shows_less_than_its_bill_is_a_floor(name, trace_id):
    spans = [each for each in read_spans(CAPTURED / name / "trace.jsonl") if each["span"]["traceId"] == trace_id]
    with_scope = report(*spans, config=RATES_FILE).cost
    without = analyze(exports.console([request(spans)]), config=RATES_FILE).cost

    assert with_scope.calls
    assert not with_scope.complete
    assert (without.calls, without.complete) == (with_scope.calls, False)


@pytest.mark.parametrize(
    ("message", "more", "complete"),
    [
        ("peer closed connection", {}, False),
        ("peer closed connection", {"gen_ai.response.finish_reasons": ["error"]}, False),
        ("peer closed connection", {"gen_ai.response.finish_reasons": ["stop"]}, True),
        ("ValidationError: not JSON", {}, True),
    ],
)
def test_counts_stand_only_if_the_error_came_after_the_reply(message, more, complete):
    assert report(chat(1000, 3, more=more, **failing(message))).cost.complete is complete


@pytest.mark.parametrize(
    ("cause", "calls"),
    [("httpx.RemoteProtocolError: Server disconnected", 1), ("httpx.ConnectError: Connection refused", 0)],
)
def test_a_connection_error_is_judged_by_its_cause(cause, calls):
    stack = f'Traceback:\n  File "client.py", line 1\n    send(timeout=timeout)\n{cause}\n'
    cost = report(chat(None, None, **failing("APIConnectionError: Connection error.", stack))).cost
    assert (cost.calls, cost.failed_calls) == (calls, 1 - calls)


@pytest.mark.parametrize(
    ("reply", "complete"),
    [
        ('{"stop_reason":null}', False),
        ('{"stop_reason":"end_turn"}', True),
        ('{"stop_reason":', True),
        ("__REDACTED__", True),
    ],
)
def test_without_a_finish_reason_attribute_the_reply_decides(reply, complete):
    attributes = {"openinference.span.kind": "LLM", "llm.model_name": CLAUDE, "output.value": reply}
    attributes |= {"llm.token_count.prompt": 1000, "llm.token_count.completion": 1}
    made = span("Messages", attributes, scope="openinference.instrumentation.anthropic")
    assert report(made).cost.complete is complete


def test_litellms_estimate_for_a_stream_is_not_the_providers_charge():
    assert captured("litellm-streams").cost.reported_calls == 0


def test_openrouters_charge_through_litellm_is_reported():
    usage = {"prompt_tokens": 1000, "completion_tokens": 100, "cost": 0.5, "is_byok": False}
    assert report(chat(more={"metadata.usage_object": repr(usage)}, scope="litellm")).cost.reported_usd == Decimal(
        "0.5"
    )


def test_a_streamed_invoke_model_is_noted_for_its_missing_cache():
    assert any("cache counts can be missing" in note for note in captured("openllmetry-bedrock").notes)


def test_a_streamed_generation_takes_its_cache_count_from_the_response():
    assert captured("openai-agents-chat-cut").cost.cache_read_tokens == 512
