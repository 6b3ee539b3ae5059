"""The traps of each emitter, above all those that no captured trace shows."""

import json

import pytest

from benchmarks import exports
from tests.support.formats import analyze, totals
from tests.support.spans import agent, chat, report, request, span

OTEL, OPENINFERENCE = "opentelemetry.instrumentation.", "openinference.instrumentation."
CLAUDE, BEDROCK = "claude-sonnet-4-5", "us.anthropic.claude-sonnet-4-5-20250929-v1:0"
# Less than the input, so only the emitter tells whether the input includes it.
SMALL_CACHE = {"gen_ai.usage.cache_read.input_tokens": 3000, "gen_ai.usage.cache_creation.input_tokens": 300}
OPENLIT = {"gen_ai.sdk.version": "1.0"}


def named(name, made):
    made["span"]["name"] = name
    return made


def without_scope(*spans):
    return analyze(exports.console([request(spans)]))


def openinference(name, tokens_in=1000, tokens_out=100, more=None, **options):
    counts = {"llm.token_count.prompt": tokens_in, "llm.token_count.completion": tokens_out}
    return span(
        name, {"openinference.span.kind": "LLM", "llm.model_name": "gpt-4o", **counts, **(more or {})}, **options
    )


@pytest.mark.parametrize("read", [report, without_scope])
@pytest.mark.parametrize(
    ("scope", "name", "provider", "signs", "tokens_in"),
    [
        (OTEL + "bedrock", "bedrock.converse", "aws.bedrock", {}, 12307),
        (OTEL + "bedrock", "chat claude", "aws.bedrock", {"gen_ai.usage.total_tokens": 9107}, 12307),
        (OTEL + "genai.bedrock", "chat claude", "aws.bedrock", {"server.address": "bedrock"}, 12307),
        (OTEL + "botocore.bedrock-runtime", "chat claude", "aws.bedrock", {"rpc.method": "Converse"}, 12307),
        ("openlit.instrumentation.bedrock", "chat claude", "aws.bedrock", OPENLIT, 12307),
        ("openlit.instrumentation.anthropic", "chat claude", "anthropic", OPENLIT, 12307),
        ("openlit.instrumentation.openai", "chat claude", "openai", OPENLIT, 9007),
        (OTEL + "anthropic", "anthropic.chat", "anthropic", {}, 9007),
        ("com.anthropic.sdk.python", "anthropic.messages.create", "anthropic", {}, 9007),
        (
            "pydantic-ai",
            "chat claude",
            "bedrock",
            {"model_request_parameters": "{}", "server.address": "bedrock"},
            9007,
        ),
        ("mlflow.tracing.provider", "chat claude", "us", {}, 9007),
        ("github.copilot", "chat claude", "github", {"github.copilot.cost": 1}, 9007),
    ],
)
def test_whether_input_includes_cache(read, scope, name, provider, signs, tokens_in):
    more = SMALL_CACHE | signs | {"gen_ai.provider.name": provider}
    cost = read(named(name, chat(9007, 100, BEDROCK, more=more, scope=scope))).cost
    assert (cost.prompt_tokens, cost.cache_read_tokens, cost.cache_write_tokens) == (tokens_in, 3000, 300)
    is_unknown = read is not report and scope in ("mlflow.tracing.provider", "github.copilot")
    assert (cost.derived_calls, cost.complete) == (1, not is_unknown)


@pytest.mark.parametrize("read", [report, without_scope])
@pytest.mark.parametrize(
    ("scope", "more", "tokens_out"),
    [
        (OTEL + "google_generativeai", {"gen_ai.usage.total_tokens": 1250}, 250),
        ("openlit.instrumentation.google_ai_studio", OPENLIT | {"gen_ai.usage.reasoning_tokens": 50}, 250),
        (OTEL + "google_genai", {"gen_ai.usage.reasoning.output_tokens": 50}, 200),
        (
            "gcp.vertex.agent",
            {"gen_ai.usage.experimental.reasoning_tokens": 50, "gcp.vertex.agent.invocation_id": "e"},
            250,
        ),
    ],
)
def test_whether_output_includes_thoughts(read, scope, more, tokens_out):
    cost = read(chat(1000, 200, more=more | {"gen_ai.provider.name": "gcp.gemini"}, scope=scope)).cost
    assert (cost.completion_tokens, cost.reasoning_tokens) == (tokens_out, 50)


def test_two_vocabularies_that_disagree_and_cache_only_in_the_reply():
    reply = {
        "usage_metadata": {
            "prompt_token_count": 1000,
            "candidates_token_count": 30,
            "thoughts_token_count": 70,
            "cached_content_token_count": 400,
        }
    }
    more = {
        "gen_ai.usage.input_tokens": 1000,
        "gen_ai.usage.output_tokens": 30,
        "gcp.vertex.agent.llm_response": json.dumps(reply),
    }
    cost = report(openinference("call_llm", more=more, scope=OPENINFERENCE + "google_adk")).cost
    assert (cost.calls, cost.completion_tokens, cost.reasoning_tokens, cost.cache_read_tokens) == (1, 100, 70, 400)


@pytest.mark.parametrize("read", [report, without_scope])
@pytest.mark.parametrize(
    "name", ["responses.retrieve", "responses.cancel", "responses.token_count", "chat.messages.list"]
)
def test_openlits_free_requests_claim_to_be_chats(read, name):
    options = {"scope": "openlit.instrumentation.openai", "more": OPENLIT}
    done = read(
        chat(2203, 223, "gpt-4o-mini", **options),
        named(f"{name} gpt-4o", chat(None, None, trace=2, at=(5, 6), **options)),
    )
    assert (totals(done), done.cost.complete) == ((1, 2203, 223), True)


@pytest.mark.parametrize("scope", ["openlit.instrumentation.openai", OTEL + "openai.v1", "logfire.openai"])
def test_a_response_that_is_fetched_again_in_other_traces_is_one_call(scope):
    spans = [chat(2203, 223, id="resp_0123456789", trace=at, at=(at * 9, at * 9 + 1), scope=scope) for at in (1, 2, 3)]
    assert totals(report(*spans)) == (1, 2203, 223)


def test_openlits_zero_for_an_unknown_model_is_not_free_and_its_estimate_yields_to_a_rate():
    def call(model, cost):
        return report(chat(model=model, more={"gen_ai.usage.cost": cost}, scope="openlit.instrumentation.openai")).cost

    assert call("llama-3.1-70b", 0).unpriced_calls == 1
    assert call("llama-3.1-70b", 0.5).reported_calls == 1
    assert call("gpt-4o", 0.5).derived_calls == 1


def test_mlflows_semconv_mode_has_application_spans_and_nested_copies():
    options = {"scope": "mlflow.tracing.provider"}
    case = span("UNKNOWN", {"gen_ai.operation.name": "UNKNOWN"}, at=(0, 9), **options)
    outer = chat(operation="generate_content", parent=case, **options)
    inner = chat(operation="generate_content", parent=outer, **options)
    empty = span("UNKNOWN", {"gen_ai.operation.name": "UNKNOWN"}, trace=2, **options)
    for done in (report(case, outer, inner, empty), without_scope(case, outer, inner, empty)):
        assert (totals(done), done.cost.complete) == ((1, 1000, 100), True)


def test_openinference_with_both_vocabularies_on_one_span():
    more = {"gen_ai.operation.name": "chat", "gen_ai.usage.input_tokens": 1000, "gen_ai.usage.output_tokens": 100}
    assert totals(report(openinference("ChatCompletion", more=more, scope=OPENINFERENCE + "openai"))) == (1, 1000, 100)


@pytest.mark.parametrize("read", [report, without_scope])
def test_three_instrumentations_of_one_call_and_one_lacks_usage(read):
    root = span(at=(0, 9))
    inflated = named(
        "anthropic.chat", chat(7359, 334, CLAUDE, id="msg_0123456789", parent=root, scope=OTEL + "anthropic")
    )
    native = named(
        "anthropic.messages.create",
        chat(7359, 331, CLAUDE, id="msg_0123456789", parent=root, scope="com.anthropic.sdk.python"),
    )
    blind = span(
        "messages.stream",
        {"openinference.span.kind": "LLM", "llm.model_name": CLAUDE},
        parent=root,
        scope=OPENINFERENCE + "anthropic",
    )
    done = read(root, inflated, native, blind)
    assert (totals(done), done.cost.complete) == ((1, 7359, 331), True)


def test_with_no_scope_like_calls_of_one_instrumentation_stay_apart():
    assert without_scope(openinference("ChatCompletion"), openinference("ChatCompletion")).cost.calls == 2
    assert without_scope(chat(), chat(more={"server.address": "host"})).cost.calls == 2
    assert (
        without_scope(openinference("ChatCompletion"), openinference("ChatOpenAI", trace=2), chat(trace=3)).cost.calls
        == 1
    )


def test_zeros_for_a_stream_are_unknown():
    assert report(chat(0, 0, CLAUDE, scope=OTEL + "anthropic")).cost.unpriced_calls == 1


@pytest.mark.parametrize("read", [report, without_scope])
@pytest.mark.parametrize("scope", ["com.anthropic.claude_code.tracing", "claude-code"])
def test_claude_code_has_bare_keys_and_input_without_cache(read, scope):
    counts = {
        "model": CLAUDE,
        "input_tokens": 900,
        "output_tokens": 50,
        "cache_read_tokens": 80,
        "cache_creation_tokens": 20,
    }
    turn = span("claude_code.interaction", {"user_prompt": "hi"}, scope=scope, at=(0, 9))
    task = span("claude_code.tool", {"tool_name": "Agent", "result_tokens": 40}, parent=turn, scope=scope, at=(2, 8))
    calls = [span("claude_code.llm_request", counts, parent=each, scope=scope, at=(3, 4)) for each in (turn, task)]
    done = read(turn, task, *calls)
    assert (totals(done), done.cost.complete, str(done.cost.total_usd)) == ((2, 2000, 100), True, "0.007098")
    assert "input_tokens" not in done.model_dump_json(exclude={"cost"})


def test_claude_codes_fast_mode_needs_its_own_rate():
    counts = {"model": CLAUDE, "input_tokens": 9, "output_tokens": 5}
    spans = [
        span("claude_code.llm_request", counts | {"speed": speed}, scope="claude-code") for speed in ("fast", "normal")
    ]
    assert [report(each).cost.unpriced_calls for each in spans] == [1, 0]


def test_bare_keys_from_anyone_else_are_an_unpriced_call():
    cost = report(span("llm", {"model": CLAUDE, "input_tokens": 9, "output_tokens": 5})).cost
    assert (cost.unpriced_calls, cost.complete) == (1, False)


@pytest.mark.parametrize(
    ("version", "tokens_in"), [("0.1.8", 1300), ("0.1.12", 1300), ("0.1.13", 1000), ("0.2.0", 1000)]
)
def test_the_claude_agent_sdk_left_the_cache_out_until_it_did_not(version, tokens_in):
    more = {"openinference.span.kind": "AGENT", "llm.token_count.prompt_details.cache_read": 300, "llm.cost.total": 0.5}
    query = openinference("ClaudeAgentSDK.query", more=more)
    query["scope"] = {"name": OPENINFERENCE + "claude_agent_sdk", "version": version}
    helper = span("ClaudeAgentSDK.Agent", {"openinference.span.kind": "AGENT", "llm.model_name": CLAUDE}, parent=query)
    done = report(query, helper)
    assert (totals(done), float(done.cost.reported_usd)) == ((1, tokens_in, 100), 0.5)


def test_copilots_cost_counts_requests():
    summed = agent(1000, 100, more={"github.copilot.cost": 1}, scope="github.copilot")
    cost = report(summed, chat(parent=summed, more={"github.copilot.cost": 1}, scope="github.copilot")).cost
    assert (cost.calls, str(cost.total_usd)) == (1, "0.003")


def test_any_agents_cost_comes_in_two_parts_and_is_an_estimate():
    parts = {"gen_ai.usage.input_cost": 0.25, "gen_ai.usage.output_cost": 0.5}
    summed = agent(None, None)
    costs = [
        report(summed, chat(model=model, operation="call_llm", more=parts, parent=summed)).cost
        for model in ("other", "gpt-4o")
    ]
    assert [(cost.calls, float(cost.total_usd)) for cost in costs] == [(1, 0.75), (1, 0.003)]


@pytest.mark.parametrize(
    ("usage", "expected"),
    [
        ({"input": 1000, "output": 100, "total": 1100, "input_cache_read": 400}, (1000, 100)),
        ({"input": 600, "output": 100, "input_cache_read": 400}, (1000, 100)),
        (
            {"input": 500, "output": 90, "input_cache_read": 400, "input_image": 100, "output_text": 10, "total": 1100},
            (1000, 100),
        ),
        ({"input": 1000, "output": 100, "unit": "CHARACTERS"}, (0, 0)),
    ],
)
def test_langfuses_buckets(usage, expected):
    attributes = {"langfuse.observation.type": "generation", "langfuse.observation.usage_details": json.dumps(usage)}
    assert totals(report(span("x", attributes, scope="langfuse-sdk"))) == (1, *expected)


@pytest.mark.parametrize(
    ("message", "failed"), [("429 Too Many Requests", 1), ("Request timed out.", 0), ("CancelledError", 0)]
)
def test_a_refusal_is_not_billed_but_an_interruption_may_be(message, failed):
    cost = report(chat(None, None, status={"code": 2, "message": message})).cost
    assert (cost.failed_calls, cost.unpriced_calls) == (failed, 1 - failed)
