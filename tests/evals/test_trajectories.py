"""Steps and final answers, from real emitters and from the shapes that the captures lack."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from otelcost.dialects.observer import Observer
from otelcost.dialects.trajectory.reader import read_trajectory
from otelcost.formats.json_records import decode_record
from tests.support.spans import agent, chat, read_spans, request, span
from tests.support.tools import CAPTURED

TRUTHS = {path.parent.name: json.loads(path.read_text()) for path in sorted(CAPTURED.glob("*/truth.json"))}
UNRECORDED = ("litellm-anthropic-v2", "edot-openai")
AGENTS = [name for name, truth in TRUTHS.items() if truth.get("tool_calls") and name not in UNRECORDED]


def read(spans):
    batches = list(decode_record(json.dumps(request(spans)).encode(), []))
    return read_trajectory(batches, Observer().observe(batches))


def tools(spans):
    return [step.tool for step in read(spans).steps]


def tool(name, arguments=None, id=None, **options):
    attributes = {"gen_ai.tool.name": name, "gen_ai.tool.call.arguments": arguments, "gen_ai.tool.call.id": id}
    return span(name, {key: value for key, value in attributes.items() if value}, **options)


def saying(*parts, **options):
    return chat(more={"gen_ai.output.messages": json.dumps([{"role": "assistant", "parts": parts}])}, **options)


def text(words):
    return {"type": "text", "content": words}


def asks(name, id="", **arguments):
    return {"type": "tool_call", "id": id, "name": name, "arguments": arguments}


@pytest.mark.parametrize("name", AGENTS)
def test_each_framework_gives_what_really_ran(name):
    found = read(read_spans(CAPTURED / name / "trace.jsonl"))
    for step, true in zip(found.steps, TRUTHS[name]["tool_calls"], strict=True):
        # Two labels leave out the arguments, which only a printed conversation has.
        is_printed = name in ("crewai-openllmetry", "haystack-openinference")
        assert (step.tool, None if is_printed else step.input) == (true["tool"], true["input"])
    assert found.final_output == (None if name == "langtrace-openai" else TRUTHS[name]["final_output"])  # it drops it


def test_a_reply_of_an_unknown_form_cannot_show_that_no_tool_ran():
    assert read([chat(more={"output.value": '{"actions": [{"tool": "search"}]}'})]).steps is None
    assert read([chat(more={"output.value": "Hello"})]).steps == []


@given(st.sampled_from(AGENTS), st.randoms(), st.booleans())
def test_order_and_resends_do_not_matter(name, random, twice):
    spans = read_spans(CAPTURED / name / "trace.jsonl")
    assert read(random.sample(spans * (1 + twice), len(spans) * (1 + twice))) == read(spans)


def test_tool_calls_that_were_not_recorded_are_unknown_and_not_none():
    assert read(read_spans(CAPTURED / "litellm-anthropic-v2" / "trace.jsonl")).steps is None
    assert read([chat()]).steps is None
    assert read([chat(more={"gen_ai.response.finish_reasons": ["stop"]})]).steps == []
    assert read([root := agent(), chat(parent=root)]).steps is None


def test_a_request_that_one_reply_hides_makes_the_steps_unknown():
    hidden = chat(more={"gen_ai.response.finish_reasons": ["tool_calls"]}, at=(2, 3))
    assert read([saying(asks("a")), hidden]).steps is None


def test_steps_run_in_start_order_across_traces():
    assert tools([tool("c", at=(5, 6)), tool("a", trace=2, at=(1, 9)), tool("b", trace=3, at=(2, 3))]) == list("abc")


def test_two_instrumentations_of_one_tool_call_are_one_step():
    outer = tool("search", at=(0, 3))
    found = read([outer, tool("search", '{"q": 1}', scope="mcp", parent=outer, at=(1, 2))])
    assert [(step.tool, step.input) for step in found.steps] == [("search", {"q": 1})]
    assert tools([tool("search", id="1"), tool("search", id="1", scope="other", trace=2)]) == ["search"]


def test_calls_that_look_alike_stay_apart():
    assert len(tools([tool("search", '{"q": 1}'), tool("search", '{"q": 1}')])) == 2
    assert len(tools([tool("search", id="1"), tool("search", id="2", scope="other")])) == 2
    assert len(tools([tool("search", id="1", at=(0, 1)), tool("search", id="1", at=(1, 2))])) == 2
    assert len(tools([saying(asks("search", "call_0"), asks("search", "call_0"))])) == 2


def test_without_tool_spans_steps_come_from_messages_each_once():
    first = saying(asks("a", "1", q=1), asks("b", "2"))
    twin = saying(asks("a", "1", q=1), asks("b", "2"), scope="other", trace=2)
    found = read([first, twin, saying(text("done"), at=(2, 3))])
    assert [(step.tool, step.input) for step in found.steps] == [("a", {"q": 1}), ("b", {})]
    assert found.final_output == "done"


def test_arguments_missing_on_the_tool_span_come_from_the_request():
    assert read([saying(asks("a", "7", q=1)), tool("a", id="7", at=(1, 2))]).steps[0].input == {"q": 1}


def test_a_flat_export_is_answered_by_its_latest_root():
    planner, responder = span("plan", {"output.value": "hmm"}), span("say", {"gen_ai.completion": "yes"}, at=(5, 6))
    assert read([responder, planner, span("log", at=(7, 8))]).final_output == "yes"


def test_sub_agents_and_judges_do_not_give_the_answer():
    root = agent()
    asked = tool("ask", parent=root, at=(5, 9))
    verdict = chat(more={"otelcost.role": "judge", "output.value": "0.9"}, trace=2, at=(200, 201))
    spans = [root, saying(text("mine"), parent=root), asked, saying(text("theirs"), parent=asked, at=(6, 7)), verdict]
    assert read(spans).final_output == "mine"


def test_a_run_that_ends_at_a_tool_request_has_no_answer():
    root = agent()
    assert read([root, saying(text("hm"), parent=root), saying(asks("a"), parent=root, at=(2, 3))]).final_output is None


def test_hidden_content_is_not_taken_for_content():
    hidden = {"openinference.span.kind": "TOOL", "tool.name": "a", "input.value": "__REDACTED__"}
    found = read([span("a", hidden), span("root", {"output.value": "__REDACTED__"})])
    assert (found.steps[0].input, found.final_output) == (None, None)


def test_a_loop_of_parents_ends():
    one = tool("a")
    other = tool("b", parent=one, at=(1, 2))
    one["span"]["parentSpanId"] = other["span"]["spanId"]
    assert tools([one, other]) == ["a", "b"]


_KEYS = st.sampled_from(["type", "role", "parts", "content", "text", "name", "function", "tool_calls", "arguments"])
_LEAVES = st.sampled_from([None, 1, "text", "tool_call", "assistant", "{"])


@given(st.recursive(_LEAVES, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(_KEYS, inner, max_size=4)))
def test_messages_of_any_shape_give_text_or_nothing(messages):
    found = read([chat(more={"gen_ai.output.messages": json.dumps(messages)})])
    assert isinstance(found.final_output, str | None)
    assert all(isinstance(step.tool, str) for step in found.steps or ())


def test_logfires_wrapping_of_anthropics_arguments_is_removed():
    assert read(read_spans(CAPTURED / "logfire-anthropic-old" / "trace.jsonl")).steps[0].input == {"city": "Oslo"}


@pytest.mark.parametrize(
    ("name", "attributes"),
    [
        ("claude_code.tool", {"tool_name": "Bash", "tool_input": '{"q": 1}'}),
        ("run", {"gen_ai.tool.name": "Bash", "gen_ai.tool.args": '{"q": 1}'}),
        ("run", {"gen_ai.tool.name": "Bash", "gen_ai.tool.input": '{"q": 1}'}),
    ],
)
def test_other_spellings_of_a_tool_and_its_arguments(name, attributes):
    assert [(step.tool, step.input) for step in read([span(name, attributes, scope="claude-code")]).steps] == [
        ("Bash", {"q": 1})
    ]


def test_reasoning_is_not_the_answer():
    part = "llm.output_messages.{}.message.contents.0.message_content."
    thought = {part.format(2) + "type": "reasoning", part.format(2) + "text": "hmm"}
    assert read([chat(more={"llm.output_messages.1.message.content.0": "yes", **thought})]).final_output == "yes"


def test_an_adk_event_at_the_root_is_not_the_answer():
    event = json.dumps({"content": {"parts": [{"text": "yes"}]}, "author": "agent"})
    root = span("invocation", {"output.value": event}, scope="openinference.instrumentation.google_adk")
    assert read([root, saying(text("yes"), parent=root)]).final_output == "yes"


def test_any_agents_one_attribute_is_a_request_or_an_answer():
    asking = chat(more={"gen_ai.output": json.dumps([{"tool.name": "a", "tool.args": '{"q": 1}'}])})
    assert read([asking]).final_output is None
    found = read([asking, chat(more={"gen_ai.output": "[1]"}, at=(2, 3))])
    assert (found.steps[0].input, found.final_output) == ({"q": 1}, "[1]")


def test_a_trace_of_something_else_does_not_show_that_no_tool_ran():
    assert read([span("GET /health", {"http.method": "GET"})]).steps is None


@pytest.mark.parametrize(("scope", "answer"), [("strands.telemetry.tracer", "yes"), ("other", "yes\n")])
def test_the_line_break_that_strands_adds_is_not_part_of_the_answer(scope, answer):
    said = json.dumps([{"role": "assistant", "parts": [text("yes\n")]}])
    root = span("agent", {"gen_ai.operation.name": "invoke_agent", "gen_ai.output.messages": said}, scope=scope)
    assert read([root]).final_output == answer


@pytest.mark.parametrize(
    ("scope", "name", "attributes"),
    [
        ("langsmith", "search", {"gen_ai.tool.name": "search", "gen_ai.prompt": '{"q": 1}'}),
        ("app", "step", {"haystack.tool.name": "search", "haystack.agent.step.tool.input": '{"q": 1}'}),
        ("logfire.openai_agents", "Function: {name}", {"name": "search", "input": '{"q": 1}'}),
        (
            "opentelemetry.instrumentation.llamaindex",
            "FunctionTool.task",
            {
                "traceloop.span.kind": "task",
                "traceloop.entity.input": '{"kwargs": {"q": 1}}',
                "traceloop.entity.output": '{"tool_name": "search"}',
            },
        ),
    ],
)
def test_tools_that_frameworks_record_their_own_way(scope, name, attributes):
    assert [(step.tool, step.input) for step in read([span(name, attributes, scope=scope)]).steps] == [
        ("search", {"q": 1})
    ]


def test_a_crews_answer_is_the_raw_text_of_its_result():
    result = {"openinference.span.kind": "CHAIN", "output.value": '{"raw": "Yes.", "pydantic": null}'}
    assert read([span("kickoff", result, scope="openinference.instrumentation.crewai")]).final_output == "Yes."


def test_the_answer_in_langchains_result():
    result = '{"generations": [[{"text": "Yes.", "type": "ChatGeneration"}]], "type": "LLMResult"}'
    assert read([chat(more={"gen_ai.completion": result}, scope="langsmith")]).final_output == "Yes."
