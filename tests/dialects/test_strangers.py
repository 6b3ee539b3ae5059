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
READ, WRITE = "gen_ai.usage.cache_read.input_tokens", "gen_ai.usage.cache_write.input_tokens"
UNCACHED = {READ: 0, WRITE: 0}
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
    more = UNCACHED | {
        "anthropic.usage.compaction.input_tokens": 100_000,
        "anthropic.usage.compaction.output_tokens": 100,
    }
    steps = [{"type": "compaction", "input_tokens": 100_000, "output_tokens": 100}, {"type": "message"}]
    usage = {"input_tokens": 1000, "output_tokens": 100, "iterations": steps}
    usage |= {"cache_read_input_tokens": 0, "cache_creation_input_tokens": 0}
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
    unplaced = chat(3000, model=CLAUDE, more={READ: 1000, WRITE: 0})
    within, beside = exactly("0.0078"), exactly("0.0108")
    assert bounds(unplaced) == (within[0], within[0], beside[0])
    assert (bounds(unplaced, input_includes_cache=True), bounds(unplaced, input_includes_cache=False)) == (
        within,
        beside,
    )
    assert bounds(chat(300, model=CLAUDE, more={READ: 1000, WRITE: 0})) == exactly("0.0027")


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
    refused = chat(1000, 0, CLAUDE, more=UNCACHED | {"gen_ai.response.finish_reasons": ["refusal"]})
    assert bounds(refused) == (0, D("0.003"), D("0.003"))
    assert kinds(chat(model="claude-opus-4-8", more=UNCACHED | {"gen_ai.response.model": CLAUDE})) == ["hidden_usage"]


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
    assert bounds(chat(), chat(trace=3, service="other", scope="b"), gateway)[1:] == exactly("0.006")[1:]
    assert bounds(chat(at=(5, 6)), gateway) == exactly("0.006")


def test_usage_in_a_span_event_is_a_call():
    counts = {"gen_ai.request.model": "gpt-4o", "gen_ai.usage.input_tokens": 1000, "gen_ai.usage.output_tokens": 100}
    event = {"name": "gen_ai.client.inference.operation.details", "attributes": key_values(counts)}
    assert bounds(span(events=[event, event]))[1:] == exactly("0.006")[1:]
    assert bounds(chat(events=[event])) == bounds(chat(None, None, events=[event])) == exactly("0.003")


def test_usage_under_the_providers_names_in_an_event_takes_the_model_of_its_span():
    counts = {"raw.usage.prompt_tokens": 2000, "raw.usage.completion_tokens": 100}
    counts["raw.usage.prompt_tokens_details.cached_tokens"] = 1000
    events = [{"name": "done", "attributes": key_values(counts)}]
    assert bounds(chat(None, None, events=events)) == (0, D("0.004"), D("0.004"))


@pytest.mark.parametrize("key", ["acme.usage", "acme.token_usage", "acme.response_metadata"])
def test_a_usage_object_under_any_name_is_read(key):
    held = json.dumps({"token_usage": USAGE} if "metadata" in key else USAGE)
    assert bounds(chat(None, None, more={key: held})) == bounds(chat(2000, more={key: held})) == exactly("0.004")


def test_a_second_name_for_a_count_that_was_read_is_no_doubt():
    assert bounds(chat(more={"acme.usage.total_tokens": 1100, "acme.usage.prompt_tokens": 1000})) == exactly("0.003")
    for more in ({"acme.usage.total_tokens": 1200}, {"acme.usage.compaction.input_tokens": 1000}):
        assert kinds(chat(more=more)) == ["unknown_usage_attributes"]


def test_a_cache_above_the_input_shows_the_convention_of_its_siblings():
    telling = chat(300, model=CLAUDE, more={READ: 1000, WRITE: 0})
    silent = chat(3000, model=CLAUDE, more={READ: 1000, WRITE: 0}, at=(2, 3))
    assert bounds(telling, silent) == exactly("0.0135")
    assert bounds(telling, chat(3000, model=CLAUDE, more={READ: 1000, WRITE: 0}, scope="other"))[2] > D("0.0105")


def test_a_cache_count_that_a_sibling_has_is_zero_where_it_is_left_out():
    first, second = chat(300, model=CLAUDE, more={WRITE: 1000}), chat(300, model=CLAUDE, more={READ: 1000}, at=(2, 3))
    assert "cached_input_omitted" in kinds(second)
    assert "omits_zeros: true" in report(second, config=CONFIG).suggested_config
    assert bounds(second, omits_zeros=True) == exactly("0.0027")
    assert bounds(first, second) == exactly("0.00885")


def test_a_reply_with_only_cache_reads_says_nothing_of_claudes_writes():
    assert kinds(chat(2000, model=CLAUDE, more={"output.value": json.dumps({"usage": USAGE})})) == [
        "cache_writes_omitted"
    ]


def test_a_copy_that_leaves_out_the_cache_is_found_in_another_trace():
    whole = chat(1300, model=CLAUDE, more={READ: 1000, WRITE: 0}, scope="com.anthropic.sdk.python", trace=2)
    assert bounds(chat(300, model=CLAUDE), whole) == exactly("0.0027")
    assert bounds(chat(300, 200, model=CLAUDE), whole)[2] is None


def test_a_missing_model_comes_from_the_nearest_span_above():
    root = agent(model="gpt-4o-mini")
    inner = span(attributes={"gen_ai.operation.name": "chain", "gen_ai.request.model": "gpt-4o"}, parent=root)
    between, step, claude = span(parent=inner), tool(parent=root), agent(model=CLAUDE)
    assert bounds(root, inner, between, chat(model=None, parent=between)) == exactly("0.003")
    assert kinds(root, step, chat(model=None, parent=step)) == ["no_model"]
    assert bounds(root, chat(model=None, parent=root), chat(scope="client", trace=2)) == exactly("0.003")
    assert kinds(claude, chat(300, model=None, parent=claude)) == ["cached_input_omitted"]


@pytest.mark.parametrize(
    ("served", "is_priced"),
    [("gpt-4o-preview-05-20", True), ("gpt-4o-exp", True), ("gpt-4o-audio-preview", False), ("gpt-4.1", False)],
)
def test_the_request_model_prices_only_a_release_of_itself(served, is_priced):
    assert report(chat(more={"gen_ai.response.model": served})).cost.complete is is_priced


def test_like_calls_with_no_id_at_one_time_may_be_one():
    either = (D("0.003"), D("0.006"), D("0.006"))
    assert bounds(chat(), chat(trace=2)) == either
    assert bounds(chat(at=(0, 2)), chat(id="chatcmpl-aaaaaaaa", service="gateway", trace=2, at=(0.1, 1))) == either
    assert bounds(chat(id="chatcmpl-aaaaaaaa"), chat(id="chatcmpl-bbbbbbbb")) == exactly("0.006")
    assert bounds(chat(), chat(at=(1, 2))) == exactly("0.006")
    assert bounds(chat(), chat(1000, 200)) == exactly("0.007")


def test_any_of_a_calls_ids_finds_its_copy():
    gateway = chat(id="run-aaaaaaaaaa", scope="gateway", service="gateway")
    upstream = chat(id="chatcmpl-bbbbbbbb", scope="client", service="gateway", parent=gateway)
    assert bounds(gateway, upstream, chat(id="run-aaaaaaaaaa", trace=2, at=(60, 61))) == exactly("0.003")


def test_a_span_too_short_for_a_request_is_a_record_of_the_call_before_it():
    note = chat(operation=None, at=(1.004, 1.0041))
    assert bounds(chat(), note) == bounds(note) == exactly("0.003")


def test_a_cost_that_a_library_cannot_know_is_held_against_the_rates():
    def costing(usd, **options):
        return chat(more={"gen_ai.usage.cost": usd}, **{"scope": "app.instrumentation", **options})

    assert bounds(costing(0.01)) == (D("0.003"), D("0.01"), D("0.01"))
    assert bounds(costing(0.001)) == (D("0.001"), D("0.001"), D("0.003"))
    assert bounds(costing(0.003)) == exactly("0.003")
    assert bounds(costing(0.01, scope="app")) == bounds(costing(0.01, model="openai/gpt-4o")) == exactly("0.01")
    for are_charges, usd in ((True, "0.01"), (False, "0.003")):
        cost = report(costing(0.01), config=CONFIG | {"emitters": {"app.*": {"costs_are_charges": are_charges}}}).cost
        assert (cost.low_usd, cost.total_usd, cost.high_usd) == exactly(usd)


def test_an_embedding_is_not_an_agents_own_call():
    root = agent()
    embedding = chat(1000, None, "gpt-4o", operation="embeddings", parent=root)
    assert kinds(root, embedding) == ["agent_without_calls"]
    assert bounds(root, embedding, chat(parent=root)) == exactly("0.005")


def test_model_calls_false_lifts_the_signs_and_keeps_the_calls():
    assert bounds(agent(), chat(trace=2, at=(200, 201)), model_calls=False) == exactly("0.003")


def test_two_served_requests_below_one_call_show_that_it_hides_one():
    call = chat()
    assert kinds(call, post(parent=call, at=(0, 0.4)), post(parent=call, at=(0.5, 1))) == ["hidden_usage"]
    assert bounds(call, post(status=500, parent=call, at=(0, 0.4)), post(parent=call, at=(0.5, 1))) == exactly("0.003")


def test_a_total_above_claudes_counts_is_its_cache_and_not_output():
    cost = report(chat(300, model=CLAUDE, more={"gen_ai.usage.total_tokens": 2400}), config=CONFIG).cost
    assert (cost.prompt_tokens, cost.completion_tokens, cost.complete) == (2300, 100, False)
    assert cost.low_usd <= D("0.003")


def test_a_copy_without_the_cache_may_also_overstate_its_output():
    whole = chat(1300, model=CLAUDE, more={READ: 1000, WRITE: 0}, scope="com.anthropic.sdk.python")
    low, total, high = bounds(chat(300, 101, model=CLAUDE), whole)
    assert low <= D("0.0027") <= total == high < D("0.0028")


def test_like_inputs_with_outputs_that_nothing_explains_may_be_two_calls():
    assert kinds(chat(), chat(1000, 900, scope="other")) == ["hidden_usage"]


@pytest.mark.parametrize("place", ["attribute", "event"])
def test_a_reply_on_any_span_is_found(place):
    events = [{"name": "llm.reply", "attributes": key_values({"response": json.dumps(REPLY)})}]
    found = span(events=events) if place == "event" else span(attributes={"acme.output_json": json.dumps(REPLY)})
    assert bounds(found)[1:] == exactly("0.004")[1:]


def test_the_chunks_of_a_stream_are_one_call():
    events = [
        {
            "name": "chunk",
            "attributes": key_values({"gen_ai.usage.input_tokens": 1000, "gen_ai.usage.output_tokens": out}),
        }
        for out in (10, 50, 100)
    ]
    assert bounds(chat(None, None, events=events)) == exactly("0.003")


def test_a_model_is_not_taken_from_another_agent_or_provider():
    root = agent()
    inner = agent(model=None, parent=root)
    assert kinds(root, inner, chat(model=None, parent=inner)) == ["no_model"]
    assert kinds(root, chat(model=None, parent=root, more={"gen_ai.provider.name": "anthropic"})) == ["no_model"]


def test_a_user_can_name_the_attribute_with_the_model():
    assert bounds(chat(model=None, more={"acme.engine": "gpt-4o"}), units={"acme.engine": "model"}) == exactly("0.003")


def test_a_span_named_for_a_model_client_is_a_sign_and_ordinary_spans_are_not():
    assert kinds(span("OpenAiChatPromptDriver.run()")) == ["agent_without_calls"]
    assert bounds(span("OpenAiChatPromptDriver.run()"), chat()) == exactly("0.003")
    for ordinary in (
        span("POST /openai/chat"),
        span("POST /login", {"token.count": 1}),
        post("https://sms-gateway.example/v1/messages"),
    ):
        assert bounds(ordinary) == exactly("0")
