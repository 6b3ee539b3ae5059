"""google-genai and boto3 are counted and refused as the OpenAI and Anthropic clients are."""

import asyncio
import contextlib
import json

import pytest

import otelcost
from tests.support.clouds import CLAUDE, CONFIG, GEMINI, LLAMA, PRICE, Cloud

ASK = {"model": GEMINI, "contents": "a private question", "config": {"automatic_function_calling": {"disable": True}}}
CONVERSE = {"modelId": CLAUDE, "messages": [{"role": "user", "content": [{"text": "a private question"}]}]}


def generate(cloud, **options):
    with cloud.gemini(**options) as client:
        return client.models.generate_content(**ASK)


def stream(cloud):
    with cloud.gemini() as client:
        return list(client.models.generate_content_stream(**ASK))


def asynchronously(cloud, is_stream=False):
    async def ask():
        async with cloud.gemini().aio as client:
            if is_stream:
                return [each async for each in await client.models.generate_content_stream(**ASK)]
            return await client.models.generate_content(**ASK)

    return asyncio.run(ask())


def invoke_a_stream(cloud, model):
    return list(cloud.bedrock().invoke_model_with_response_stream(modelId=model, body="{}")["body"])


REQUESTS = {
    "gemini": generate,
    "gemini stream": stream,
    "gemini async": asynchronously,
    "gemini async stream": lambda cloud: asynchronously(cloud, True),
    "converse": lambda cloud: cloud.bedrock().converse(**CONVERSE),
    "converse stream": lambda cloud: list(cloud.bedrock().converse_stream(**CONVERSE)["stream"]),
    "invoke claude": lambda cloud: json.load(cloud.bedrock().invoke_model(modelId=CLAUDE, body="{}")["body"]),
    "invoke llama": lambda cloud: json.load(cloud.bedrock().invoke_model(modelId=LLAMA, body="{}")["body"]),
    "invoke claude stream": lambda cloud: invoke_a_stream(cloud, CLAUDE),
    "invoke llama stream": lambda cloud: invoke_a_stream(cloud, LLAMA),
}


@pytest.fixture
def cloud():
    with Cloud() as cloud:
        yield cloud


def run(**options):
    return otelcost.run(config=CONFIG, trace_file="run.jsonl", **options)


def assert_billed(done, cloud):
    cost = done.report.cost
    assert (cost.calls, cost.low_usd, cost.high_usd) == (cloud.served, cloud.served * PRICE, cloud.served * PRICE), cost
    assert otelcost.analyze("run.jsonl", config=CONFIG).cost == cost


@pytest.mark.parametrize("request_", REQUESTS)
def test_each_request_is_billed_and_the_one_past_the_budget_is_never_sent(cloud, request_):
    with pytest.raises(otelcost.BudgetExceeded), run(budget_usd=1.5 * float(PRICE)) as done:
        for _ in range(5):
            assert REQUESTS[request_](cloud)
    assert cloud.served == 2
    assert_billed(done, cloud)


@pytest.mark.parametrize("request_", REQUESTS)
def test_a_refusal_is_free_and_a_lost_reply_is_unpriced(cloud, request_):
    cloud.script += ["refuse", "drop", "drop"]
    with run() as done:
        for _ in range(2):
            with pytest.raises(Exception, match=r"429|onnect"):
                REQUESTS[request_](cloud)
    cost = done.report.cost
    assert (cost.failed_calls, cost.calls, cost.unpriced_calls) == (1, cloud.served, cloud.served)


def test_each_round_of_automatic_function_calling_is_a_call(cloud):
    def weather() -> str:
        return "sun"

    cloud.script += ["tool", "tool"]
    with run() as done, cloud.gemini() as client:
        client.models.count_tokens(model=GEMINI, contents="free")
        client.chats.create(model=GEMINI, config={"tools": [weather]}).send_message("weather?")
    assert cloud.served == 2
    assert_billed(done, cloud)


@pytest.mark.parametrize(
    "ask", [lambda cloud: cloud.bedrock(attempts=3).converse(**CONVERSE), asynchronously], ids=["bedrock", "gemini"]
)
def test_a_lost_attempt_halts_the_run_before_its_retry(cloud, ask):
    cloud.script.append("drop")
    with pytest.raises(otelcost.BudgetExceeded), run(budget_usd=1) as done:
        ask(cloud)
    assert (cloud.served, done.report.cost.unpriced_calls) == (1, 1)


def test_a_stream_that_is_dropped_is_unpriced(cloud):
    with run() as done, cloud.gemini() as client:
        with contextlib.closing(client.models.generate_content_stream(**ASK)) as chunks:
            next(chunks)
        cloud.bedrock().converse_stream(**CONVERSE)["stream"].close()
    assert (done.report.cost.calls, done.report.cost.complete, done.report.cost.unpriced_calls) == (2, False, 2)


def test_a_request_that_the_program_also_records_counts_once(cloud):
    with run() as done:
        with otelcost.call("gcp.gemini", GEMINI) as call:
            call.record(generate(cloud))
        with otelcost.call("aws.bedrock", CLAUDE) as call:
            call.record(cloud.bedrock().converse(**CONVERSE))
    assert_billed(done, cloud)
