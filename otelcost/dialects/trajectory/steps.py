"""The tool calls of a run, each once, in the order in which they started."""

import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import accumulate, islice
from typing import Any

from msgspec import Struct

from otelcost.core import traits
from otelcost.dialects import names
from otelcost.dialects.description import as_text
from otelcost.dialects.emitters import LLAMAINDEX_TOOL
from otelcost.dialects.trajectory.model import Node, Step
from otelcost.dialects.trajectory.replies import Request, payload, python_literal, read_reply, read_transcript

_ADK_ARGUMENTS, _ADK_RESULT = "gcp.vertex.agent.tool_call_args", "gcp.vertex.agent.tool_response"
_ARGUMENTS = (
    "gen_ai.tool.call.arguments",
    "gen_ai.tool.args",
    "gen_ai.tool.input",
    "ai.toolCall.args",
    "ai.toolCall.input",
    "tool_arguments",
    "tool_input",
    _ADK_ARGUMENTS,
    "input.value",
    "traceloop.entity.input",
    "mlflow.spanInputs",
    "langfuse.observation.input",
    "haystack.agent.step.tool.input",
    "gen_ai.prompt",
    "input",
)
_NAME = (*names.TOOL_NAME, "tool_name", "traceloop.entity.name", "name")
_CALL_ID = (
    "gen_ai.tool.call.id",
    "ai.toolCall.id",
    "tool.id",
    "tool_use_id",
    "traceloop.association.properties.lc_tool_call_id",
)
_ARGUMENT_EVENTS = {"gen_ai.tool.message": "content", "data.input": "input"}
_PYTHON_CALL = {"args", "kwargs", "sanitize_inputs_outputs"}
_ADK_BATCH = "(merged tools)"  # a span for the joint result of calls that have spans of their own
_FINISH = ("gen_ai.response.finish_reasons", "ai.response.finishReason", "llm.finish_reason")
_MAY_ASK = re.compile(r"tool|function|__REDACTED__", re.IGNORECASE)  # in a reply whose form is not known
# Gemini's client can run tools by itself, and these record only its last round.
_LAST_ROUND_ONLY = (".google_generativeai", ".google_ai_studio")
_MOST_AT_ONCE = 256  # keeps the search for copies linear


class _Use(Struct):
    """One span's account of a tool call."""

    node: Node
    call: Request
    scopes: tuple[str, ...]


def read_steps(nodes: list[Node]) -> list[Step] | None:
    """`nodes` are in start order. None when the model may have asked for tools that were not recorded."""
    uses = _each_once(_Use(node, _run(node), (node.scope,)) for node in nodes if node.is_tool)
    if uses := [use for use in uses if use.call.tool != _ADK_BATCH]:
        if not all(isinstance(use.call.arguments, dict) for use in uses):
            _complete(uses, _each_once(_requested(nodes)))
    elif transcripts := [reply for node in nodes if (reply := read_transcript(node))]:
        return [Step(call.tool, call.arguments) for reply in transcripts for call in reply.requests]
    else:
        uses = _each_once(_requested(nodes))
        if _hides_requests(nodes, uses):
            return None
    return [Step(use.call.tool, use.call.arguments) for use in uses]


def _run(node: Node) -> Request:
    span = node.attributes
    name = as_text(span.get(*_NAME)) or node.seen.name.removeprefix("execute_tool ")
    if name == LLAMAINDEX_TOOL and isinstance(result := payload(span.get("traceloop.entity.output")), dict):
        name = as_text(result.get("tool_name")) or name
    arguments = payload(span.get(*_ARGUMENTS))
    if arguments is None:
        told = (event.attributes.get(key) for event in span.events() if (key := _ARGUMENT_EVENTS.get(event.name)))
        arguments = payload(next(told, None))
        arguments = python_literal(arguments) or arguments
    elif arguments == {} and span.get(_ADK_RESULT) == "{}":  # how ADK writes content that is turned off
        arguments = None
    return Request(name, _unwrapped(arguments), as_text(span.get(*_CALL_ID)))


def _unwrapped(arguments: Any) -> Any:
    """The tool's own arguments, where an emitter recorded the framework's call around them."""
    if not isinstance(arguments, dict):
        return arguments
    if "input_str" in arguments and "inputs" in arguments:
        return arguments["inputs"] if isinstance(arguments["inputs"], dict) else arguments["input_str"]
    if isinstance(named := arguments.get("kwargs"), dict) and arguments.keys() <= _PYTHON_CALL:
        if named or not (positional := arguments.get("args")):
            return named
        return positional[0] if isinstance(positional, list) and len(positional) == 1 else positional
    return arguments


def _requested(nodes: list[Node]) -> Iterator[_Use]:
    """The calls in the model's messages. A span that repeats those of the spans below it is passed over."""
    asking = {
        node: reply.requests
        for node in nodes
        if not node.is_tool and (reply := read_reply(node, is_model=node.seen.claim is not None)) and reply.requests
    }
    repeating = _above(asking)
    for node, requests in asking.items():
        if node not in repeating:
            yield from (_Use(node, request, (node.scope,)) for request in requests)


def _above(nodes: Iterable[Node]) -> set[Node]:
    found: set[Node] = set()
    for node in nodes:
        for ancestor in node.ancestors():
            if ancestor in found:
                break
            found.add(ancestor)
    return found


def _each_once(uses: Iterable[_Use]) -> list[_Use]:
    kept: list[_Use] = []
    running: dict[str, list[_Use]] = {}
    for use in uses:
        call, start = use.call, use.node.seen.start
        others = [each for each in running.get(call.tool, ()) if each.node.seen.end >= start][-_MOST_AT_ONCE:]
        if first := next((each for each in others if _is_copy(each, use)), None):
            first.scopes += use.scopes
            if not isinstance(first.call.arguments, dict) and call.arguments is not None:
                first.call.arguments = call.arguments
        else:
            kept.append(use)
            others.append(use)
        running[call.tool] = others
    return kept


def _is_copy(first: _Use, later: _Use) -> bool:
    one, other = first.call, later.call
    is_nested = later.node.parent is first.node
    if not is_nested and first.node.seen.end == later.node.seen.start > first.node.seen.start:
        return False  # one after the other
    if isinstance(one.arguments, dict) and isinstance(other.arguments, dict) and one.arguments != other.arguments:
        return False
    if one.id and other.id:
        if one.id != other.id:
            return False
        is_nested = first.node in islice(later.node.ancestors(), _MOST_AT_ONCE)
    return is_nested or later.node.scope not in first.scopes


def _complete(uses: list[_Use], requested: list[_Use]) -> None:
    """Take the arguments that a tool's span lacks, or gives without a name, from the model's request."""
    by_id: dict[tuple[str, str], list[Request]] = defaultdict(list)
    by_value: dict[tuple[str, str], Request] = {}
    for request in (each.call for each in requested if isinstance(each.call.arguments, dict)):
        by_id[request.tool, request.id].append(request)
        if len(request.arguments) == 1:
            by_value[request.tool, str(payload(*request.arguments.values()))] = request
    for call in (use.call for use in uses if not isinstance(use.call.arguments, dict)):
        if call.id and len(same := by_id[call.tool, call.id]) == 1:
            call.arguments = same[0].arguments
        elif call.arguments is not None and (match := by_value.get((call.tool, str(call.arguments)))):
            call.arguments = match.arguments


def _hides_requests(nodes: list[Node], uses: list[_Use]) -> bool:
    """With no tool spans, only the model's replies can show that no tool, or no other tool, was called."""
    models = [node for node in nodes if node.seen.claim]
    if not uses and any(node.scope.endswith(_LAST_ROUND_ONLY) for node in models):
        return True
    reasons = [as_text(node.attributes.get(*_FINISH)).lower() for node in models]
    asking = [use.node.seen for use in uses]
    starts, ends = [seen.start for seen in asking], list(accumulate((seen.end for seen in asking), max))
    for node, reason in zip(models, reasons, strict=True):
        if "tool" in reason or "function" in reason:
            # Another instrumentation's span of the same call may hold the request.
            before = bisect_right(starts, node.seen.end)
            if not before or ends[before - 1] < node.seen.start:
                return True
    return not any(reasons) and not any(map(_has_a_reply, models))


def _has_a_reply(node: Node) -> bool:
    """An agent's or a chain's output is its last word, which says nothing of the tools before it."""
    if not node.seen.claim or node.seen.claim.traits & (traits.SUM | traits.EMBEDDING):
        return False
    said = node.attributes.get("output.value", "gen_ai.completion")
    is_plain = said is not None and not _MAY_ASK.search(as_text(said))
    return is_plain or read_reply(node, is_model=True) is not None
