"""Spans above other spans."""

import pytest

from tests.support.spans import agent, chat, report, span, tool

ERROR = {"code": 2, "message": "Error code: 500"}


def counts(*spans):
    cost = report(*spans).cost
    return cost.calls, cost.prompt_tokens, cost.complete


def test_an_agents_sum_is_not_added_to_its_calls():
    top = agent(3000, 200)
    step = span(parent=top)
    assert counts(top, step, chat(1000, parent=step), chat(2000, parent=top)) == (2, 3000, True)


def test_a_wrapper_with_the_same_input_lends_its_detail():
    outer = chat(1000, more={"gen_ai.usage.cache_read.input_tokens": 800})
    cost = report(outer, chat(1000, parent=outer, scope="sdk")).cost
    assert (cost.calls, cost.cache_read_tokens) == (1, 800)


def test_a_call_under_a_tool_is_not_the_call_above_it():
    outer = chat(1000)
    used = tool(parent=outer)
    assert counts(outer, used, chat(1000, parent=used)) == (2, 2000, True)


def test_a_guardrail_under_a_chat_is_a_call_of_its_own():
    outer = chat(1000, 100)
    assert counts(outer, chat(50, 2, "gpt-4o-mini", parent=outer)) == (2, 1050, True)


def test_a_guardrail_and_the_clients_own_span_under_one_chat():
    outer = chat(1000, 100)
    guard, inner = chat(50, 2, "gpt-4o-mini", parent=outer), chat(1000, 100, parent=outer, scope="sdk")
    assert counts(outer, guard, inner) == (2, 1050, True)


def test_a_chat_without_usage_is_not_hidden_by_its_guardrail():
    outer = chat(None, None)
    assert counts(outer, chat(50, 2, "gpt-4o-mini", parent=outer)) == (2, 50, False)


def test_a_wrapper_that_claims_more_than_is_below_it_means_lost_spans():
    top = agent(3000, 200)
    result = report(top, chat(1000, parent=top))
    assert (result.cost.calls, result.cost.prompt_tokens, result.cost.complete) == (1, 1000, False)
    assert [gap.kind for gap in result.gaps] == ["lost_spans"]


def test_copies_side_by_side_do_not_hide_a_lost_call():
    top = agent(1800, 200)
    assert counts(top, chat(1000, parent=top), chat(1000, parent=top, scope="sdk")) == (1, 1000, False)


def test_a_loss_under_one_agent_is_not_hidden_by_an_outer_one():
    top = agent(1000, 100)
    inner = agent(3000, 200, parent=top)
    assert counts(top, inner, chat(1000, parent=inner)) == (1, 1000, False)


def test_a_sum_may_include_the_calls_under_its_tools():
    top = agent(3000, 200)
    used = tool(parent=top)
    assert counts(top, used, chat(1000, parent=top), chat(2000, parent=used)) == (2, 3000, True)


def test_a_sum_of_only_the_calls_under_its_tools_is_no_call():
    top = agent(2000, 100)
    used = tool(parent=top)
    assert counts(top, used, chat(2000, parent=used)) == (1, 2000, True)


@pytest.mark.parametrize("scope", ["strands.telemetry.tracer", "pydantic-ai"])
def test_a_running_total_is_no_sign_of_loss(scope):
    top = agent(9000, 900, scope=scope)
    assert counts(top, chat(1000, parent=top, scope=scope)) == (1, 1000, True)


def test_an_agent_with_nothing_below_it_counts_but_never_as_long_context():
    long = {"above": 1000, "input_per_million": 100, "output_per_million": 100}
    config = {"models": {"gpt-4o": {"input_per_million": 1, "output_per_million": 0, "long_context": long}}}
    assert report(agent(10**6, 0), config=config).cost.total_usd == 1
    assert report(chat(10**6, 0), config=config).cost.total_usd == 100


def test_an_agent_with_no_usage_is_no_call_beside_one_that_is_recorded():
    assert counts(agent(), chat(400)) == (1, 400, True)
    assert counts(agent()) == (1, 0, False)


def test_calls_whose_parent_was_lost_are_not_added_to_their_agent():
    top = agent(3000, 200)
    lost = span(parent=top)
    assert counts(top, chat(1000, parent=lost, at=(1, 2)), chat(2000, parent=lost, at=(3, 4))) == (2, 3000, True)


def test_an_agents_total_covers_calls_that_another_scope_saw_without_usage():
    top = agent(3000, 200)
    blind = [chat(None, None, parent=top, scope="sdk", at=(n, n + 1)) for n in (1, 3)]
    assert counts(top, *blind) == (1, 3000, True)


def test_nested_spans_without_usage_are_one_unpriced_call():
    outer = chat(None, None)
    assert counts(outer, chat(None, None, parent=outer, scope="sdk")) == (1, 0, False)


def test_retries_under_a_call_are_refusals():
    outer = chat(1000)
    attempts = [chat(None, None, parent=outer, scope="sdk", status=ERROR, at=(n, n + 1)) for n in (0, 2)]
    cost = report(outer, *attempts, chat(1000, parent=outer, scope="sdk", at=(4, 5))).cost
    assert (cost.calls, cost.failed_calls, cost.complete) == (1, 2, True)


@pytest.mark.parametrize(
    "broken",
    [
        chat(None, None, status={"code": 2, "message": "Request timed out."}),
        chat(None, None, status={"code": 2}, more={"error.type": "asyncio.CancelledError"}),
        chat(None, None, id="chatcmpl-abcdef123456", status=ERROR),
        chat(None, None, status=ERROR, events=[{"name": "gen_ai.content.completion.chunk"}]),
        chat(1000, None, status=ERROR),
        chat(1000, 0, status=ERROR),
        chat(0, 0),
    ],
)
def test_a_call_that_may_have_been_billed_is_unpriced(broken):
    cost = report(broken).cost
    assert (cost.unpriced_calls, cost.failed_calls, cost.complete) == (1, 0, False)


def test_a_refusal_is_no_call():
    cost = report(chat(0, 0, status=ERROR), chat(None, None, status=ERROR, trace=2)).cost
    assert (cost.calls, cost.failed_calls, cost.complete) == (0, 2, True)


def test_unknown_usage_attributes_make_an_unpriced_call_or_a_doubt_about_the_one_below():
    odd = span("ask", {"acme.tokens_used": 500})
    result = report(odd)
    assert result.cost.unpriced_calls == 1
    assert "acme.tokens_used" in result.gaps[0].message
    assert counts(odd, chat(400, parent=odd)) == (1, 400, False)


def test_a_parent_cycle_finishes():
    one = chat(1000)
    other = chat(1000, parent=one, scope="sdk")
    one["span"]["parentSpanId"] = other["span"]["spanId"]
    own = chat(7, trace=2)
    own["span"]["parentSpanId"] = own["span"]["spanId"]
    ring = span(attributes={"user.id": "u"}, trace=3)
    ring["span"]["parentSpanId"] = (link := span(parent=ring))["span"]["spanId"]
    spans = (one, other, own, ring, link, chat(30, parent=link))
    assert counts(*spans) == (3, 1037, True)
    assert {group.key["user"]: group.prompt_tokens for group in report(*spans, by="user").groups} == {
        None: 1007,
        "u": 30,
    }


@pytest.mark.parametrize("link", [span, lambda parent: chat(1000, parent=parent)], ids=["plain", "repeats"])
def test_a_chain_100_000_deep_finishes(link):
    chain = [span(attributes={"user.id": "u"})]
    for _ in range(100_000):
        chain.append(link(parent=chain[-1]))
    result = report(*chain, chat(1000, parent=chain[-1]), by="user")
    assert [(group.key["user"], group.calls) for group in result.groups] == [("u", 1)]
