"""Codex and Gemini CLI, which by default report usage only in log records."""

from otelcost.core import traits
from otelcost.core.observations import Claim
from otelcost.core.spans import Attributes
from otelcost.dialects.counts import REASONING, normalise
from otelcost.dialects.description import Description, Kind
from otelcost.dialects.failures import says_interrupted
from otelcost.dialects.provider_usage import Metered

FACTS = ("model",)
CODEX_KEYS = ("error.message",)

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
        span.traits |= traits.INTERRUPTED if "error.message" in span.keys else 0
    elif span.name == "codex.api_request":
        _read_as_call(span, _CODEX, 0)
        span.traits, span.amend = 0, _refused_or_lost
    elif span.name == "handle_responses":  # one for each event of a stream, and the last has the counts
        span.reads = ("codex.usage.reasoning_output_tokens", "codex.usage.total_tokens")
    elif span.name == "try_run_sampling_request":  # it names the model for the span with the counts
        span.kind, span.model = Kind.SUM, span.text("model")
    elif (" (log " in span.scope and "error.message" in span.keys) or span.name.startswith(
        "session_task."
    ):  # of some other step
        span.kind = Kind.FREE


def _refused_or_lost(claim: Claim, attributes: Attributes) -> None:
    is_refused = attributes.get("http.response.status_code") or not says_interrupted(
        str(attributes.get("error.message"))
    )
    claim.traits |= traits.FAILED if is_refused else traits.INTERRUPTED


def gemini_rules(span: Description) -> None:
    if span.name == "gemini_cli.api_response":
        _read_as_call(span, _GEMINI, REASONING)
    elif span.name == "gemini_cli.api_error":
        span.kind, span.model = Kind.CALL, span.text("model")
    elif span.name.endswith("operation.details") and "input" not in span.counted:  # the twin of such an error
        span.kind = Kind.FREE


def _read_as_call(span: Description, names: dict[str, str], excluded: int) -> None:
    def usage(attributes: Attributes) -> Metered:
        return Metered(*normalise(excluded, **{unit: attributes.get(key) for unit, key in names.items()}))

    span.kind, span.traits = Kind.CALL, span.traits | traits.REPLIED
    span.model = span.request_model = span.text("model")
    span.more_usage, span.reads = usage, (*names.values(), _TOOL_TOKENS)
