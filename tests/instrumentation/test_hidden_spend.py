"""Requests that are billed, though their spans would look free or like one another's copies."""

import asyncio
import contextlib
import gc
import queue
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import anthropic
import openai
import pydantic
import pytest
from opentelemetry.sdk.trace import ConcurrentMultiSpanProcessor, TracerProvider

import otelcost
from tests.instrumentation.test_clients import (
    ANTHROPIC,
    ASK,
    CLAUDE_REQUEST,
    WAYS,
    ask,
    pytestmark,  # noqa: F401
    sync_and_async,
)
from tests.support.provider import CONFIG, GPT, Reply
from tests.support.runs import MESSAGES, TRACE_FILE, assert_billed, assert_equals_analyze, chat, message, run, spend


class Grade(pydantic.BaseModel):
    score: int


PARSERS = {
    "chat": lambda p: p.openai().chat.completions.parse(model=GPT, messages=MESSAGES, response_format=Grade),
    "responses": lambda p: p.openai().responses.parse(**ASK, text_format=Grade),
    "messages": lambda p: p.anthropic().messages.parse(**CLAUDE_REQUEST, output_format=Grade),
}


@pytest.fixture
def one_id(monkeypatch):
    monkeypatch.setattr("tests.support.provider._id", lambda prefix: f"{prefix}0123456789")


@pytest.mark.usefixtures("one_id")
@pytest.mark.parametrize("way", WAYS)
def test_requests_that_get_one_response_id_are_separate_calls(provider, app, way):
    doubled = {"open_telemetry": {"tracer_provider": app.provider}} if way in ANTHROPIC else {}
    with run() as done:
        for _ in range(3):
            ask(provider, way, **doubled)
    assert_billed(done, provider)


@pytest.mark.usefixtures("one_id")
def test_the_budget_binds_on_one_response_id_and_the_caller_sees_it_unchanged(provider, app):
    app.provider.add_span_processor(costs := otelcost.CostProcessor(CONFIG))
    client, ids = provider.openai(), set()
    with contextlib.suppress(otelcost.BudgetExceeded), run(budget_usd=0.001) as done:
        ids.update(chat(client).id for _ in range(20))
    assert (len(provider.requests), ids, costs.total_usd) == (5, {"chatcmpl-0123456789"}, provider.bill)
    assert_billed(done, provider)


@pytest.mark.usefixtures("one_id")
def test_a_copy_of_a_call_with_a_repeated_id_is_still_a_copy(provider, app):
    provider.script(*(Reply(input=size) for size in (100, 200, 100, 200)))
    with run() as done:
        for _ in range(4):
            response = chat(provider.openai())
            said = {"response.id": response.id, "request.model": GPT, "operation.name": "chat"}
            said |= {"usage.input_tokens": response.usage.prompt_tokens, "usage.output_tokens": 100}
            app.tracer.start_span("chat", attributes={f"gen_ai.{name}": each for name, each in said.items()}).end()
    assert_billed(done, provider)


@pytest.mark.usefixtures("one_id")
@pytest.mark.parametrize("way", ["messages", "messages stream"])
def test_a_provider_that_calls_its_processors_from_a_pool(provider, application, way):
    app = application(active_span_processor=ConcurrentMultiSpanProcessor())
    with run() as done:
        for _ in range(3):
            ask(provider, way, open_telemetry={"tracer_provider": app.provider})
    assert_billed(done, provider)


def test_a_stream_that_is_dropped_unread_halts_a_budget(provider):
    with pytest.raises(otelcost.BudgetExceeded), run(budget_usd=1):
        for _ in range(2):
            WAYS["completions stream"](provider.openai())
            gc.collect()
    assert len(provider.requests) == 1


def test_a_run_remembers_every_response_id(monkeypatch):
    monkeypatch.setattr("otelcost.instrumentation.repeats._MOST_IDS", 2)
    with run() as done:
        for number in [*range(5)] * 2:
            with otelcost.call("openai", GPT) as call:
                call.record({"id": f"canned-{number:09}", "usage": {"prompt_tokens": 9, "completion_tokens": 1}})
    assert done.report.cost.calls == 10
    assert_equals_analyze(done)


@pytest.mark.parametrize("way", PARSERS)
def test_an_answer_that_fails_to_parse_is_billed_and_not_quoted(provider, way):
    provider.script(Reply(text="a private answer", cache_read=300))
    with run() as done, pytest.raises(pydantic.ValidationError):
        PARSERS[way](provider)
    assert_billed(done, provider)
    assert "private" not in Path(TRACE_FILE).read_text()


@pytest.mark.parametrize("capture", ["", "SPAN_ONLY"])
@pytest.mark.parametrize("way", ["chat", "responses stream", "embeddings", "messages"])
@pytest.mark.newest
def test_a_refusal_is_quoted_only_on_the_opt_in(provider, app, monkeypatch, way, capture):
    monkeypatch.setenv("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", capture)
    provider.script(Reply(status=401, text="the key sk-private is wrong"))
    with run() as done, pytest.raises((openai.AuthenticationError, anthropic.AuthenticationError), match="sk-private"):
        ask(provider, way)
    assert ("sk-private" in Path(TRACE_FILE).read_text() + app.spans[0].to_json()) == bool(capture)
    assert (done.report.cost.failed_calls, done.report.cost.complete) == (1, True)


@pytest.mark.parametrize(("finish_reason", "unpriced"), [("stop", 0), (None, 1)])
def test_an_error_after_the_counts_leaves_a_call_priced_only_if_they_were_final(finish_reason, unpriced):
    chunk = {"choices": [{"delta": {}, "finish_reason": finish_reason}]}
    with run() as done, pytest.raises(KeyError), otelcost.call("openai", GPT) as call:
        call.record(chunk | {"usage": {"prompt_tokens": 9, "completion_tokens": 1}})
        raise KeyError
    assert (done.report.cost.calls, done.report.cost.unpriced_calls) == (1, unpriced)


def test_a_stream_whose_reader_fails_before_the_first_chunk_is_unpriced(provider):
    with run() as done, pytest.raises(KeyError), chat(provider.openai(), stream=True):
        raise KeyError
    assert (done.report.cost.unpriced_calls, done.report.cost.failed_calls) == (1, 0)


def test_a_reader_may_stop_at_the_finish_reason(provider):
    async def read_async():
        async with provider.openai(asynchronous=True) as client, await chat(client, stream=True) as stream:
            async for chunk in stream:
                if chunk.choices[0].finish_reason:
                    break

    with run(budget_usd=1) as done:
        with chat(provider.openai(), stream=True) as stream:
            next(chunk for chunk in stream if chunk.choices[0].finish_reason)
        asyncio.run(read_async())
    assert_billed(done, provider)


@sync_and_async
def test_the_last_chunk_arrives_when_no_usage_follows(provider, asynchronous):
    provider.script(Reply(usage=False))
    assert [each.choices[0].finish_reason for each in ask(provider, "chat stream", asynchronous)] == [
        *[None] * 3,
        "stop",
    ]


def test_two_requests_inside_one_span_of_the_application_are_two_calls(provider):
    with run() as done, otelcost.call("openai", GPT) as call:
        ask(provider, "completions")
        call.record(ask(provider, "completions"))
    assert_billed(done, provider)


def test_a_request_that_a_middleware_sends_again_is_not_hidden(provider):
    def twice(request, send):
        provider.anthropic().messages.count_tokens(model="any", messages=MESSAGES)
        send(request)
        return send(request)

    with run() as done:
        message(provider.anthropic(middleware=[twice]))
    assert (done.report.cost.calls, done.report.cost.unpriced_calls, len(provider.charges)) == (2, 1, 2)


@pytest.mark.parametrize("way", ["chat", "messages"])
@sync_and_async
def test_a_retry_does_not_leave_once_the_budget_is_spent(provider, way, asynchronous):
    hold = threading.Event()
    provider.script(Reply(status=429, headers={"retry-after-ms": "1"}, hold=hold))
    with run(budget_usd=1) as done, ThreadPoolExecutor(1) as pool:
        refused = pool.submit(ask, provider, way, asynchronous, max_retries=2)
        provider.wait_for(1)
        spend(1)
        hold.set()
        assert isinstance(refused.exception(), otelcost.BudgetExceeded)
    assert (len(provider.requests), done.report.cost.total_usd, done.report.cost.complete) == (1, 1, True)


@pytest.mark.parametrize("way", ["chat", "messages"])
def test_a_lost_attempt_halts_a_budget_before_its_retry(provider, app, way):
    provider.script(Reply(broken=True))
    doubled = {"open_telemetry": {"tracer_provider": app.provider}} if way in ANTHROPIC else {}
    with pytest.raises(otelcost.BudgetExceeded), run(budget_usd=1) as done:
        ask(provider, way, max_retries=2, **doubled)
    assert (len(provider.requests), done.report.cost.unpriced_calls) == (1, 1)
    assert_equals_analyze(done)


@pytest.mark.newest
def test_a_call_that_the_tracer_provider_does_not_record_makes_a_floor(provider, application):
    from opentelemetry.sdk.trace import _disable_tracer_configurator

    otelcost.instrument(tracer_provider=TracerProvider(_tracer_configurator=_disable_tracer_configurator))
    with run() as done:
        chat(provider.openai())
    assert not done.report.cost.complete


def test_a_worker_that_began_outside_the_run_is_pointed_out_once(faults):
    jobs = queue.Queue()
    worker = threading.Thread(target=lambda: [spend(usd) for usd in iter(jobs.get, None)], name="early")
    worker.start()
    with run():
        for job in (1, 2, None):
            jobs.put(job)
        worker.join()
    [warning] = faults()
    assert "'early'" in warning


COMPACTION = {"type": "compaction", "input_tokens": 50_000, "output_tokens": 500}


@pytest.mark.parametrize("way", ANTHROPIC)
@pytest.mark.parametrize(
    ("more_usage", "doubts", "costs_more"),
    [
        ({"inference_geo": "us"}, ["regional_uplift"], False),
        ({"iterations": [COMPACTION, {"type": "message"}]}, [], True),
        ({"iterations": [COMPACTION | {"type": "fallback_message"}, {"type": "message"}]}, ["hidden_usage"], False),
        ({"planning_tokens": 7}, ["unknown_usage_attributes"], False),
    ],
)
def test_all_that_bears_on_anthropics_bill_is_recorded(provider, way, more_usage, doubts, costs_more):
    provider.script(Reply(more_usage=more_usage))
    with run() as done:
        ask(provider, way)
    assert ([doubt.kind for doubt in done.report.doubts], done.spent_usd > provider.bill) == (doubts, costs_more)
    assert_equals_analyze(done)


def test_a_gateway_that_gave_up_waiting_is_no_refusal(provider):
    provider.script(Reply(status=504), Reply(status=503))
    with run() as done:
        for _ in range(2):
            with pytest.raises(Exception, match="50"):
                chat(provider.openai())
    assert (done.report.cost.unpriced_calls, done.report.cost.failed_calls) == (1, 1)
