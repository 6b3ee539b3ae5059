"""What a model said in one span: its text, and the tools that it asked for."""

import ast
import re
from collections import defaultdict
from typing import Any

import msgspec
from msgspec import Struct, field

from otelcost.core.memo import Memo
from otelcost.core.spans import Attributes, Keys
from otelcost.dialects.payloads import parse
from otelcost.dialects.trajectory.model import Node

REDACTED = "__REDACTED__"  # OpenInference's stand-in for hidden content

_MESSAGES = ("gen_ai.output.messages", "gcp.vertex.agent.llm_response")
# Any span may have these, so they are a model's reply only on a model's span.
_RESPONSES = (
    "mlflow.spanOutputs",
    "langfuse.observation.output",
    "response_data",
    "response",
    "haystack.agent.step.llm.output",
    "gen_ai.completion",
)
_LITELLM_RAW = re.compile(r"llm\.\w+\.(?:content|choices|candidates)")
# Messages that were flattened into one attribute for each field.
_FLAT = re.compile(
    r"(?:llm\.output_messages|gen_ai\.completion|gen_ai\.output\.messages)\.(?P<message>\d{1,6})\.(?:message\.)?(?:"
    r"(?P<text>content(?:\.\d+)?|contents\.\d+\.message_content\.text)|"
    r"(?:tool_calls\.(?P<call>\d{1,6})\.(?:tool_call\.)?(?:function\.)?|function_call[._])"
    r"(?P<field>id|name|arguments)(?:_json)?)"
)
_CONTAINERS = ("generations", "replies", "choices", "candidates", "message", "output", "parts", "content")
_CALL_TYPES = (
    "tool_call",
    "tool-call",
    "tool_use",
    "function_call",
    "server_tool_call",
    "server_tool_use",
    "mcp_call",
    "function",
)
_CALL_KEYS = ("function_call", "functionCall", "toolUse")
_TEXT_TYPES = ("text", "output_text", "ChatGeneration")
_THOUGHT_TYPES = ("reasoning", "thinking")
_ENUM = re.compile(r"""(?:'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+")|<[\w.]+: ('\w*'|\d+)>""")  # or a string, to pass over
_DEEPEST = 12
_LONGEST_REPR = 1 << 20


class Request(Struct):
    """A tool call that the model asked for."""

    tool: str
    arguments: Any
    id: str = ""


class Reply(Struct):
    text: str = ""
    requests: list[Request] = field(default_factory=list)


def payload(value: Any) -> Any:
    """JSON text as its value, and other text as it is."""
    if value == REDACTED:
        return None
    parsed = parse(value)
    return value if parsed is None else parsed


def read_reply(node: Node, *, is_model: bool) -> Reply | None:
    """None when the span recorded no reply."""
    span = node.attributes
    whole, responses, flat, raw = _PLANS[span.keys]
    reply = Reply()
    for key in whole + responses if is_model else whole:
        if not _is_filled(reply):
            _read(payload(span.get(key)), reply)
    if node.scope == "logfire.anthropic" and not whole:  # its `response_data` has each block's `input` key too
        for request in reply.requests:
            if isinstance(request.arguments, dict) and request.arguments.keys() == {"input"}:
                request.arguments = request.arguments["input"]
    if is_model and "gen_ai.output" in span.keys and not _is_filled(reply):
        _read_any_agent(span.get("gen_ai.output"), reply)
    if flat:  # LiteLLM has its text in the messages, and its tool calls here
        flattened = _read_flat(span, flat)
        reply = Reply(reply.text or flattened.text, reply.requests or flattened.requests)
    if is_model and not _is_filled(reply) and _is_response(response := parse(span.get("output.value"))):
        _read(response, reply)
    if raw and not _is_filled(reply):
        _read(python_literal(span.get(raw)), reply)
    if is_model and not _is_filled(reply):  # as Sentry has them
        _read(payload(span.get("gen_ai.response.tool_calls")), reply)
        reply.text = text if isinstance(text := span.get("gen_ai.response.text"), str) else ""
    if "ai.operationId" in span.keys or "ai.response.text" in span.keys:
        text = span.get("ai.response.text", "ai.response.object", "ai.result.text")
        reply.text = reply.text or (text if isinstance(text, str) else "")
        if not reply.requests:
            _read_requests(parse(span.get("ai.response.toolCalls", "ai.result.toolCalls")), reply)
    if not _is_filled(reply) and (is_model or "gen_ai.operation.name" in span.keys):
        _read_events(span, reply)
    if reply.text.endswith("\n") and _is_strands_agent(node):  # it adds one to the answer
        reply.text = reply.text[:-1]
    return reply if _is_filled(reply) else None


def _is_response(value: Any) -> bool:
    """A provider's whole response, and not an answer that happens to be JSON."""
    first = value[0] if isinstance(value, list) and value else value
    return isinstance(first, dict) and not first.keys().isdisjoint(("usage", "role", "choices", "candidates"))


def read_transcript(node: Node) -> Reply | None:
    """What the models said in a whole run, where a framework keeps only its conversation, as Python prints it."""
    span, reply = node.attributes, Reply()
    conversations = []
    if isinstance(tasks := python_literal(span.get("crewai.crew.tasks_output")), list):
        conversations = [task.get("messages") for task in tasks if isinstance(task, dict)]
    elif "haystack" in node.scope and node.seen.name.startswith("Agent.run"):
        output = parse(span.get("output.value"))
        printed = output.get("messages") if isinstance(output, dict) else None
        conversations = [list(map(_haystack_message, printed)) if isinstance(printed, list) else None]
    for messages in conversations:
        if not messages or not isinstance(messages, list) or not all(isinstance(each, dict) for each in messages):
            return None
        asked = max((at for at, each in enumerate(messages) if each.get("role") == "user"), default=0)
        _read(messages if "crewai" in node.scope else messages[asked:], reply)  # Haystack's has earlier turns too
    return reply if _is_filled(reply) else None


def _haystack_message(printed: Any) -> dict[str, Any] | None:
    message = python_literal(printed)
    if not isinstance(message, dict) or not isinstance(parts := message.get("_content"), list):
        return None
    calls = [part | {"name": part["tool_name"]} for part in parts if isinstance(part, dict) and "tool_name" in part]
    return {"role": message.get("_role"), "content": parts, "tool_calls": calls}


def _is_strands_agent(node: Node) -> bool:
    span = node.attributes
    is_strands = (
        node.scope.startswith("strands") or span.get("gen_ai.system", "gen_ai.provider.name") == "strands-agents"
    )
    return bool(is_strands and span.get("gen_ai.operation.name") == "invoke_agent")


def _is_filled(reply: Reply) -> bool:
    return bool(reply.text or reply.requests)


def _plan(keys: Keys) -> tuple[Keys, Keys, list[re.Match[str]], str]:
    return (
        tuple(key for key in _MESSAGES if key in keys),
        tuple(key for key in _RESPONSES if key in keys),
        list(filter(None, map(_FLAT.fullmatch, keys))),
        next(filter(_LITELLM_RAW.fullmatch, keys), ""),
    )


_PLANS = Memo(_plan)


def _read_flat(span: Attributes, fields: list[re.Match[str]]) -> Reply:
    texts: dict[int, str] = defaultdict(str)
    whole: dict[int, str] = {}  # some emitters give a message's text both whole and in parts
    calls: dict[tuple[int, int], dict[str, Any]] = defaultdict(dict)
    for found in fields:
        value = span.get(found[0])
        if not found["text"]:
            calls[int(found["message"]), int(found["call"] or 0)][found["field"]] = value
        elif not value or not isinstance(value, str) or value == REDACTED:
            continue
        elif found["text"] == "content":
            whole[int(found["message"])] = value
        elif span.get(found[0].removesuffix("text") + "type") not in _THOUGHT_TYPES:
            texts[int(found["message"])] += value
    texts |= whole
    reply = Reply(texts[max(texts)] if texts else "")
    _read_requests([calls[at] for at in sorted(calls)], reply)
    return reply


def _read_any_agent(said: Any, reply: Reply) -> None:
    """One attribute holds the text, or else the tool calls."""
    listed = calls if isinstance(calls := parse(said), list) else []
    asked = (each for each in listed if isinstance(each, dict))
    _read_requests([{"name": each.get("tool.name"), "args": each.get("tool.args")} for each in asked], reply)
    if not reply.requests and isinstance(said, str):
        reply.text = said


def _read_events(span: Attributes, reply: Reply) -> None:
    for event in span.events():
        if messages := event.attributes.get("gen_ai.output.messages"):
            _read(payload(messages), reply)
        elif event.name == "gen_ai.content.completion":
            _read(payload(event.attributes.get("gen_ai.completion")), reply)
        elif event.name == "gen_ai.choice" and isinstance(message := event.attributes.get("message"), str):
            _read(parse(message) if message.startswith("[") else None, reply)
            if not _is_filled(reply):
                reply.text = message
        if _is_filled(reply):
            return


def _read(value: Any, reply: Reply, depth: int = 0) -> None:
    """Take in a response, a list of messages or a part of one, in any provider's shape."""
    if isinstance(value, str):
        reply.text += value
    elif isinstance(value, list) and depth < _DEEPEST:
        for item in value:
            _read(item, reply, depth + 1)
    elif isinstance(value, dict) and depth < _DEEPEST:
        kind, role = value.get("type"), value.get("role")
        if kind in _CALL_TYPES:
            _read_requests([value], reply)
        elif kind in _TEXT_TYPES or (kind is None and isinstance(value.get("text"), str)):
            text = value.get("text", value.get("content"))
            reply.text += text if isinstance(text, str) and not value.get("thought") else ""
        elif kind in (None, "message", "LLMResult") and role in (None, "assistant", "model", "ai"):
            if role:
                reply.text = ""  # of several messages, the last is the answer
            _read(next((value[key] for key in _CONTAINERS if value.get(key)), None), reply, depth + 1)
            _read_requests(value.get("tool_calls") or [value.get(key) for key in _CALL_KEYS if key in value], reply)


def _read_requests(calls: Any, reply: Reply) -> None:
    for call in calls if isinstance(calls, list) else ():
        if not isinstance(call, dict):
            continue
        function = call["function"] if isinstance(call.get("function"), dict) else call
        name = function.get("name") or function.get("toolName")
        if isinstance(name, str) and name != REDACTED:
            arguments = next((function[key] for key in ("arguments", "args", "input") if key in function), None)
            call_id = next(filter(None, map(call.get, ("call_id", "toolCallId", "toolUseId", "id"))), "")
            reply.requests.append(Request(name, payload(arguments), str(call_id)))


def python_literal(text: Any) -> Any:
    if not isinstance(text, str) or len(text) > _LONGEST_REPR:
        return None
    try:
        return msgspec.json.decode(
            msgspec.json.encode(_value(ast.parse(_ENUM.sub(_its_value, text), mode="eval").body))
        )
    except ValueError, SyntaxError, TypeError, RecursionError, MemoryError:
        return None


def _its_value(found: re.Match[str]) -> str:
    return found[1] or found[0]


def _value(node: ast.expr) -> Any:
    """As `ast.literal_eval`, and an object that prints as `Name(field=...)` is its fields."""
    if isinstance(node, ast.Call):
        return {each.arg: _value(each.value) for each in node.keywords}
    if isinstance(node, ast.List):
        return list(map(_value, node.elts))
    return ast.literal_eval(node)
