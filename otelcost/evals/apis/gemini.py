"""Google's generateContent API."""

import re
from typing import Any
from urllib.parse import quote

from msgspec import Struct, convert, field

from otelcost.dialects.trajectory.model import Step
from otelcost.evals.apis.base import ChatApi, Reply

_BILLED_BY_PROMPT = re.compile(r"gemini-[12]\.")  # later models are billed for each distinct search


class _FunctionCall(Struct):
    name: str
    args: Any = {}  # left out when there are none


class _Part(Struct, rename="camel"):
    text: str = ""
    thought: bool = False
    function_call: _FunctionCall | None = None


class _Content(Struct):
    parts: list[_Part] = []


class _Grounding(Struct, rename="camel"):
    web_search_queries: list[str] = []


class _Candidate(Struct, rename="camel"):
    content: _Content = field(default_factory=_Content)
    finish_reason: str | None = None
    grounding_metadata: _Grounding = field(default_factory=_Grounding)


class _Feedback(Struct, rename="camel"):
    block_reason: str | None = None


class _Response(Struct, rename="camel"):
    candidates: list[_Candidate] = []
    prompt_feedback: _Feedback = field(default_factory=_Feedback)
    model_version: str = ""


class GenerateContent(ChatApi):
    title = "Gemini"
    provider = "gcp.gemini"
    operation = "generate_content"
    default_url = "https://generativelanguage.googleapis.com/v1beta"
    reserved = frozenset(("model", "contents", "systemInstruction", "system_instruction"))

    def path(self, model: str) -> str:
        name = model if model.startswith(("models/", "tunedModels/")) else f"models/{model}"
        return f"/{quote(name)}:generateContent"

    def headers(self, key: str | None) -> dict[str, str]:
        return {"x-goog-api-key": key} if key else {}

    def body(self, model: str, system: str | None, question: str) -> dict[str, Any]:
        body: dict[str, Any] = {"contents": [{"role": "user", "parts": [{"text": question}]}]}
        return body | ({"systemInstruction": {"parts": [{"text": system}]}} if system else {})

    def read(self, document: dict[str, Any], model: str) -> Reply:
        response = convert(document, _Response)
        if blocked := response.prompt_feedback.block_reason:
            return Reply("", [], blocked, f"blockReason is {blocked}")
        if not response.candidates:
            raise ValueError("it has no `candidates`")
        first = response.candidates[0]
        parts, stop = first.content.parts, first.finish_reason
        text = "".join(part.text for part in parts if not part.thought)
        steps = [Step(call.name, call.args) for part in parts if (call := part.function_call)]
        searches = len(
            {query for each in response.candidates for query in each.grounding_metadata.web_search_queries if query}
        )
        if _BILLED_BY_PROMPT.search(response.model_version or model):
            searches = min(searches, 1)
        is_answer = text or steps or stop in (None, "STOP")
        return Reply(text, steps, stop, None if is_answer else f"finishReason is {stop}", searches)
