"""OpenAI's chat completions and embeddings, which many other servers speak too."""

import os
from typing import Annotated, Any

from msgspec import Meta, Struct, convert

from otelcost.dialects.trajectory.model import Step
from otelcost.dialects.trajectory.replies import payload
from otelcost.evals.apis.base import ChatApi, Reply

HOST = "api.openai.com"


class _Function(Struct):
    name: str
    arguments: Any = None


class _ToolCall(Struct):
    function: _Function


class _Message(Struct):
    content: str | None = None
    refusal: str | None = None
    tool_calls: list[_ToolCall] | None = None


class _Choice(Struct):
    message: _Message
    finish_reason: str | None = None


class _Completion(Struct):
    choices: Annotated[list[_Choice], Meta(min_length=1)]


class _Embedding(Struct):
    embedding: list[float]


class _Embeddings(Struct):
    data: list[_Embedding]


def account_headers() -> dict[str, str]:
    """Who pays, from the variables that OpenAI's own client reads. They are no business of another host."""
    lines = (line.partition(":") for line in os.environ.get("OPENAI_CUSTOM_HEADERS", "").splitlines())
    named = {"OpenAI-Organization": "OPENAI_ORG_ID", "OpenAI-Project": "OPENAI_PROJECT_ID"}
    found = {name: os.environ.get(variable, "") for name, variable in named.items()}
    return {
        name.strip(): value.strip() for name, value in (found | {n: v for n, _, v in lines}).items() if value.strip()
    }


class ChatCompletions(ChatApi):
    title = "OpenAI"
    provider = "openai"
    reserved = frozenset(("model", "messages", "stream"))

    def path(self, model: str) -> str:
        return "/chat/completions"

    def headers(self, key: str | None) -> dict[str, str]:
        return {"Authorization": f"Bearer {key}"} if key else {}

    def body(self, model: str, system: str | None, question: str) -> dict[str, Any]:
        first = [{"role": "system", "content": system}] if system else []
        return {"model": model, "messages": [*first, {"role": "user", "content": question}]}

    def read(self, document: dict[str, Any], model: str) -> Reply:
        choice = convert(document, _Completion).choices[0]
        message = choice.message
        asked = [each.function for each in message.tool_calls or ()]
        steps = [Step(each.name, _arguments(each.arguments)) for each in asked]
        return Reply(message.content or message.refusal or "", steps, choice.finish_reason)


def _arguments(given: Any) -> Any:
    """OpenAI sends them as JSON text, and some other servers as an object."""
    return payload(given.encode(errors="replace").decode()) if isinstance(given, str) else given


def read_embeddings(document: dict[str, Any]) -> list[list[float]]:
    return [each.embedding for each in convert(document, _Embeddings).data]
