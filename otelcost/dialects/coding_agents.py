"""Codex and Gemini CLI, which by default report usage only in log records."""

from otelcost.core import traits
from otelcost.core.spans import Attributes
from otelcost.dialects.counts import REASONING, normalise
from otelcost.dialects.description import Description, Kind
from otelcost.dialects.provider_usage import Metered

FACTS = ("model",)

_CODEX = {
    "input": "input_token_count",
    "output": "output_token_count",
    "cache_read": "cached_token_count",
    "cache_write": "cache_write_token_count",
    "reasoning": "reasoning_token_count",
}
_GEMINI = {
    "input": "input_token_count",
    "output": "output_token_count",
    "total": "total_token_count",
    "cache_read": "cached_content_token_count",
    "reasoning": "thoughts_token_count",
}
_TOOL_TOKENS = "tool_token_count"  # Codex's is really the total, and Gemini's is within the total


def codex_rules(span: Description) -> None:
    if span.name == "codex.sse_event":
        _read_as_call(span, _CODEX, 0)
    elif span.name == "handle_responses":  # one for each event of a stream, and the last has the counts
        span.reads = ("codex.usage.reasoning_output_tokens", "codex.usage.total_tokens")
    elif span.name.startswith("session_task."):  # it sums the calls of a turn under names of its own
        span.kind = Kind.FREE


def gemini_rules(span: Description) -> None:
    if span.name == "gemini_cli.api_response":
        _read_as_call(span, _GEMINI, REASONING)


def _read_as_call(span: Description, names: dict[str, str], excluded: int) -> None:
    def usage(attributes: Attributes) -> Metered:
        return Metered(*normalise(excluded, **{unit: attributes.get(key) for unit, key in names.items()}))

    span.kind, span.traits = Kind.CALL, span.traits | traits.REPLIED
    span.model = span.request_model = span.text("model")
    span.more_usage, span.reads = usage, (*names.values(), _TOOL_TOKENS)
