"""Telemetry from emitters that have no rules of their own is priced right, or bounded."""

import json
from decimal import Decimal as D

import pytest

from benchmarks.otlp import key_values
from otelcost import OtelcostError
from tests.support.spans import RATES, agent, chat, report, span, tool

CLAUDE, GEMINI = "claude-sonnet-4-5", "gemini-2.5-flash"
CONFIG = {
    "models": RATES["models"]
    | {GEMINI: {"input_per_million": 1, "output_per_million": 10, "cache_read_per_million": 0.1}}
}
READ = "gen_ai.usage.cache_read.input_tokens"
USAGE = {"prompt_tokens": 2000, "completion_tokens": 100, "prompt_tokens_details": {"cached_tokens": 1000}}
REPLY = {"id": "chatcmpl-0123456789", "model": "gpt-4o", "usage": USAGE}


def bounds(*spans, config=CONFIG, **taught):
    cost = report(*spans, config=config | {"emitters": {"app": taught}}).cost
    return cost.low_usd, cost.total_usd, cost.high_usd


def exactly(usd):
    return (D(usd),) * 3


def kinds(*spans):
    return [doubt.kind for doubt in report(*spans, config=CONFIG).doubts]


@pytest.mark.parametrize(
    "reply",
    [
        json.dumps(REPLY),
        repr(REPLY),
        json.dumps([{"message": REPLY}])[:-3],
        "Reply(text='hi', usage=Usage(input_tokens=2000, output_tokens=100, cache_read_tokens=1000, audio=None))",
    ],
)
@pytest.mark.parametrize("key", ["output.value", "acme.llm.response", "gen_ai.completion"])
@pytest.mark.parametrize("counts", [(2000, 100), (None, None)])
def test_a_recorded_reply_gives_what_the_span_lacks(reply, key, counts):
    assert bounds(chat(*counts, more={key: reply})) == exactly("0.004")


def test_usage_in_a_request_in_the_answer_or_of_another_call_is_not_taken():
    quoting = json.dumps({"content": json.dumps(REPLY)})
    for more in ({"input.value": json.dumps(REPLY)}, {"output.value": quoting}):
        assert bounds(chat(None, None, more=more))[2] is None
    assert bounds(chat(500, 7, more={"output.value": json.dumps(REPLY)})) == exactly("0.00107")


def test_an_answer_that_contradicts_the_counts_changes_nothing():
    answer = {"usage": {"prompt_tokens": 1000, "completion_tokens": 90_000, "cost": 50}}
    assert bounds(chat(more={"output.value": json.dumps(answer)})) == exactly("0.003")


def test_a_further_call_in_a_reply_is_never_left_out():
    other = {"id": "chatcmpl-abcdefghij", "model": "gpt-4o", "usage": {"prompt_tokens": 500, "completion_tokens": 7}}
    both = json.dumps([REPLY, other])
    assert bounds(chat(None, None, more={"output.value": both}))[1] == D("0.00507")
    assert bounds(chat(2000, more={"output.value": both}))[2] is None
    assert bounds(chat(None, None, more={"output.value": both[:-30]}))[2] is None


def test_a_reply_that_did_not_finish_prices_nothing():
    reply = {"stop_reason": None, "usage": {"input_tokens": 900, "output_tokens": 1, "cache_read_input_tokens": 0}}
    assert kinds(chat(None, None, CLAUDE, more={"output.value": json.dumps(reply)})) == ["no_output_count"]


def test_a_reply_on_a_span_that_is_no_call_counts_once_and_may_be_a_copy():
    step = span("step", {"acme.output": json.dumps(REPLY)})
    assert bounds(step) == (0, D("0.004"), D("0.004"))
    elsewhere = chat(2000, 100, id=REPLY["id"], trace=2, service="model", scope="client")
    assert bounds(step, elsewhere) == exactly("0.004")


def test_the_tier_and_the_searches_come_from_the_reply():
    rate = {"input_per_million": 2, "output_per_million": 10, "web_search_per_thousand": 10}
    config = {"models": {"gpt-4o": rate | {"tiers": {"flex": {"input_per_million": 1, "output_per_million": 5}}}}}
    search, visit = ({"type": "web_search_call", "action": {"type": each}} for each in ("search", "open_page"))
    reply = {"service_tier": "flex", "output": [search, visit], "usage": {"input_tokens": 1000, "output_tokens": 100}}
    assert bounds(chat(more={"output.value": json.dumps(reply)}), config=config) == exactly("0.0115")


def test_a_compaction_is_billed_beside_the_counts():
    more = {
        READ: 0,
        "anthropic.usage.compaction.input_tokens": 100_000,
        "anthropic.usage.compaction.output_tokens": 100,
    }
    steps = [{"type": "compaction", "input_tokens": 100_000, "output_tokens": 100}, {"type": "message"}]
    usage = {"input_tokens": 1000, "output_tokens": 100, "cache_read_input_tokens": 0, "iterations": steps}
    for given in (more, {"output.value": json.dumps({"usage": usage})}):
        assert bounds(chat(model=CLAUDE, more=given)) == exactly("0.306")


def test_an_absent_cache_count_is_unknown():
    assert bounds(chat(2000)) == (D("0.003"), D("0.005"), D("0.005"))
    assert bounds(chat(2000, more={READ: 0})) == bounds(chat(2000), caching=False) == exactly("0.005")
    assert bounds(chat(2000, scope="opentelemetry.instrumentation.genai.openai")) == exactly("0.005")
    assert bounds(chat(1000)) == exactly("0.003")


def test_claudes_input_may_leave_out_the_cache():
    assert kinds(chat(300, model=CLAUDE)) == ["cached_input_omitted"]
    assert bounds(chat(300, model=CLAUDE), caching=False) == exactly("0.0024")
    unplaced = chat(3000, model=CLAUDE, more={READ: 1000})
    within, beside = exactly("0.0078"), exactly("0.0108")
    assert bounds(unplaced) == (within[0], within[0], beside[0])
    assert (bounds(unplaced, input_includes_cache=True), bounds(unplaced, input_includes_cache=False)) == (
        within,
        beside,
    )
    assert bounds(chat(300, model=CLAUDE, more={READ: 1000})) == exactly("0.0027")


def test_geminis_output_may_leave_out_the_thoughts():
    assert kinds(chat(model=GEMINI)) == ["reasoning_omitted"]
    assert bounds(chat(model=GEMINI), output_includes_reasoning=True) == exactly("0.002")
    assert bounds(chat(model=GEMINI, more={"gen_ai.usage.total_tokens": 1600})) == exactly("0.007")


def test_usage_that_is_not_understood_is_a_doubt_beside_counts_that_are():
    inside = {"output.value": json.dumps({"usage": USAGE | {"planning_tokens": 5}})}
    for more, name in (({"acme.usage.draft_tokens": 5}, "acme.usage.draft_tokens"), (inside, "usage.planning_tokens")):
        call = chat(2000, more=more | {READ: 1000})
        assert bounds(call)[2] is None
        assert f"app:\n    units:\n      {name}: UNIT" in report(call, config=CONFIG).suggested_config
        assert bounds(call, units={name: "ignore"}) == exactly("0.004")
    assert bounds(chat(more={"acme.usage.draft_tokens": 0})) == exactly("0.003")


def test_a_user_can_name_the_units():
    call = span("ask", {"gen_ai.request.model": "gpt-4o", "n.sent": 2000, "n.got": 100, "n.hits": 1000})
    assert bounds(call, units={"n.sent": "input", "n.got": "output", "n.hits": "cache_read"}) == exactly("0.004")
    with pytest.raises(OtelcostError, match="'inputs' is no unit"):
        bounds(call, units={"n.sent": "inputs"})


def post(url="https://api.openai.com/v1/chat/completions", status=200, **options):
    return span("POST", {"url.full": url, "http.response.status_code": status}, scope="http", **options)


def test_a_request_to_a_model_is_a_doubt_unless_a_call_accounts_for_it():
    assert kinds(post()) == kinds(post(at=(5, 6)), chat()) == ["request_without_usage"]
    for spans in (
        [call := chat(), post(parent=call)],
        [request := post(), chat(parent=request)],
        [chat(), post(trace=2)],
    ):
        assert bounds(*spans) == exactly("0.003")
    for harmless in (
        post(status=429),
        post("https://sms.example/v1/messages"),
        post("https://x/v1/messages/count_tokens"),
    ):
        assert bounds(harmless) == exactly("0")
    assert report(post(), config={"emitters": {"http": {"model_calls": False}}}).cost.complete


def test_an_agent_whose_trace_has_no_call_is_a_doubt():
    root = agent()
    assert kinds(root, tool(parent=root), agent(parent=root)) == ["agent_without_calls"]
    assert bounds(root, agent(parent=root, at=(50, 60)), chat(parent=root)) == exactly("0.003")
    assert bounds(root, chat(trace=2, scope="client")) == exactly("0.003")


@pytest.mark.parametrize(
    "marked",
    [{"more": {"sampling.adjusted_count": 4}}, {"more": {"SampleRate": 4}}, {"traceState": "ot=p:2;r:7"}],
)
def test_any_samplers_mark_scales_the_total(marked):
    cost = report(chat(**marked)).cost
    assert (cost.high_usd, cost.scaled_for_sampling_usd) == (None, D("0.012"))
    assert report(chat(more={"SampleRate": 1})).cost.complete


def test_dropped_attributes_are_named_as_the_cause():
    assert kinds(chat(None, None, droppedAttributesCount=9)) == ["dropped_attributes"]


def test_a_refusal_may_be_free_and_a_fallback_hides_an_attempt():
    refused = chat(1000, 0, CLAUDE, more={READ: 0, "gen_ai.response.finish_reasons": ["refusal"]})
    assert bounds(refused) == (0, D("0.003"), D("0.003"))
    assert kinds(chat(model="claude-opus-4-8", more={READ: 0, "gen_ai.response.model": CLAUDE})) == ["hidden_usage"]


@pytest.mark.parametrize(
    ("address", "provider"),
    [("acme.openai.azure.com", "azure.ai.openai"), ("api.groq.com", "groq"), ("127.0.0.1", "openai")],
)
def test_the_host_is_what_the_address_says(address, provider):
    call = chat(more={"gen_ai.provider.name": "openai", "server.address": address})
    assert report(call, by="provider").groups[0].key == {"provider": provider}


def test_a_regional_endpoint_may_cost_more():
    assert bounds(chat(more={"server.address": "eu.api.openai.com"})) == (D("0.003"), D("0.003"), D("0.0033"))


def test_a_client_and_its_gateway_are_one_call_with_no_link_between_them():
    proxied = {"metadata.user_api_key_request_route": "/v1/chat/completions"}
    gateway = chat(more=proxied, scope="litellm", service="proxy", trace=2, at=(0.1, 0.9))
    assert bounds(chat(), gateway) == exactly("0.003")
    assert bounds(chat(), chat(trace=3, service="other", scope="b"), gateway) == exactly("0.006")
    assert bounds(chat(at=(5, 6)), gateway) == exactly("0.006")


def test_usage_in_a_span_event_is_a_call():
    counts = {"gen_ai.request.model": "gpt-4o", "gen_ai.usage.input_tokens": 1000, "gen_ai.usage.output_tokens": 100}
    event = {"name": "gen_ai.client.inference.operation.details", "attributes": key_values(counts)}
    assert bounds(span(events=[event, event])) == exactly("0.006")
    assert bounds(chat(events=[event])) == bounds(chat(None, None, events=[event])) == exactly("0.003")
