"""Anthropic's Messages API."""

from typing import Any

from msgspec import Struct, convert

from otelcost.dialects.trajectory.model import Step
from otelcost.evals.apis.base import ChatApi, Reply

MAX_TOKENS = 4096  # the API has no default of its own

_VERSION = "2023-06-01"  # as EvalCore sends, so that the `params` of its suites mean the same
_TOOL_CALLS = ("tool_use", "server_tool_use", "mcp_tool_use")
_FINISHED = (None, "end_turn", "stop_sequence")


class _Block(Struct):
    type: str
    text: str = ""
    name: str = ""
    input: Any = None


class _Message(Struct):
    content: list[_Block]
    stop_reason: str | None = None


class Messages(ChatApi):
    title = "Anthropic"
    provider = "anthropic"
    default_url = "https://api.anthropic.com/v1"
    reserved = frozenset(("model", "messages", "system", "stream"))

    def path(self, model: str) -> str:
        return "/messages"

    def headers(self, key: str | None) -> dict[str, str]:
        return {"anthropic-version": _VERSION} | ({"x-api-key": key} if key else {})

    def body(self, model: str, system: str | None, question: str) -> dict[str, Any]:
        body = {"model": model, "max_tokens": MAX_TOKENS, "messages": [{"role": "user", "content": question}]}
        return body | ({"system": system} if system else {})

    def read(self, document: dict[str, Any], model: str) -> Reply:
        message = convert(document, _Message)
        text = "".join(block.text for block in message.content if block.type == "text")
        steps = [Step(block.name, block.input) for block in message.content if block.type in _TOOL_CALLS]
        stop = message.stop_reason
        is_answer = stop != "refusal" and (text or steps or stop in _FINISHED)
        return Reply(text, steps, stop, None if is_answer else f"stop_reason is {stop}")
