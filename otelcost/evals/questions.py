"""What a recorded run was asked, for the page. No verdict depends on it."""

import re
from collections.abc import Sequence
from typing import Any

from otelcost.core.spans import Attributes, Batch
from otelcost.dialects.trajectory.replies import REDACTED, payload

_WHOLE = (
    "gen_ai.input.messages",
    "input.value",
    "ai.prompt",
    "gcp.vertex.agent.llm_request",
    "gen_ai.prompt",
    "langfuse.observation.input",
    "mlflow.spanInputs",
)
_FLAT_ROLE = re.compile(r"((?:llm\.input_messages\.\d+\.message|gen_ai\.prompt\.\d+)\.)role")
_HOLDERS = ("messages", "contents", "parts", "content", "text", "prompt", "input", "query", "question", "task")
_DEEPEST = 8
_FIRST_SPANS = 20  # the question is near the start of a run, or it was not recorded


def read_question(batches: Sequence[Batch]) -> str | None:
    """The user's last message in the earliest span that records one."""
    spans = [(span, keys, batch.codec) for batch in batches for span, keys in zip(batch.spans, batch.keys, strict=True)]
    for each in sorted(spans, key=lambda it: it[0].start)[:_FIRST_SPANS]:
        if question := _asked_in(Attributes(*each)):
            return question.encode(errors="replace").decode()
    return None


def _asked_in(span: Attributes) -> str | None:
    if not {"gen_ai.tool.name", "tool.name"}.isdisjoint(span.keys):
        return None
    turns = (found[1] for key in span.keys if (found := _FLAT_ROLE.fullmatch(key)) and span.get(key) == "user")
    said = [*(span.get(turn + "content") for turn in reversed(list(turns))), *map(span.get, _WHOLE)]
    return next(filter(None, (_words(payload(value)) for value in said if value)), None)


def _words(value: Any, depth: int = _DEEPEST) -> str | None:
    if isinstance(value, str):
        return None if value == REDACTED else value
    inner: Any = ()
    if isinstance(value, list):
        inner = reversed(value)
    elif isinstance(value, dict) and value.get("role", "user") == "user":
        inner = map(value.get, _HOLDERS)
    return next(filter(None, (_words(each, depth - 1) for each in inner)), None) if depth else None
