"""A request's prompt and reply as span attributes, only on OpenTelemetry's standard opt-in."""

import os

from otelcost.evals.apis.base import Reply
from otelcost.evals.fields import as_text

_CAPTURE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"


def prompt_attributes(system: str | None, question: str) -> dict[str, str]:
    if not _is_wanted():
        return {}
    found = {"gen_ai.input.messages": as_text([{"role": "user", "parts": _text(question)}])}
    return found | ({"gen_ai.system_instructions": as_text(_text(system))} if system else {})


def reply_attributes(reply: Reply) -> dict[str, str]:
    if not _is_wanted():
        return {}
    calls = [{"type": "tool_call", "name": step.tool, "arguments": step.input} for step in reply.steps]
    message = {"role": "assistant", "parts": [*_text(reply.text), *calls], "finish_reason": reply.finish_reason}
    return {"gen_ai.output.messages": as_text([message])}


def _is_wanted() -> bool:
    return os.environ.get(_CAPTURE, "").strip().upper() in ("SPAN_ONLY", "SPAN_AND_EVENT")


def _text(words: str) -> list[dict[str, str]]:
    return [{"type": "text", "content": words}] if words else []
