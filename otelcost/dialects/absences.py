"""Which counts an emitter leaves out, and whether it is known to leave out only zeros."""

import re

from otelcost.core import traits
from otelcost.core.absences import doubts_from
from otelcost.core.teaching import Teaching
from otelcost.dialects.counts import CACHE, REASONING, UNCOUNTED_CACHE
from otelcost.dialects.description import Description
from otelcost.dialects.scopes import OPENINFERENCE, OTEL

# Scopes that give the cache and reasoning counts whenever there are any, so that a count that they leave out is zero.
_OTEL = "genai. google_genai google_generativeai vertexai botocore bedrock openai. anthropic langchain ag2"
_OPENINFERENCE = "openai anthropic bedrock google_ langchain litellm llama_index claude_agent_sdk agno"
_OTHERS = """openlit. logfire. litellm pydantic-ai strands. gcp.vertex.agent mlflow. langfuse-sdk com.anthropic.
    claude-code claude_code codex github.copilot lmnr.tracer gen_ai @traceloop/instrumentation-anthropic otelcost
    @mastra/ @voltagent/ @openlit/instrumentation-anthropic"""
_OMIT_ZEROS = (
    *(OTEL + name for name in _OTEL.split()),
    *(OPENINFERENCE + name for name in _OPENINFERENCE.split()),
    *_OTHERS.split(),
    "gemini-cli (log gemini_cli.api_response)",
)
_OMIT_ZEROS_ON_ANY_SCOPE = ("ai.operationId", "litellm.call_id", "metadata.usage_object")
_CLAUDE = re.compile(r"claude-([a-z]+)-\d")


def omits_only_zeros(scope: str) -> bool:
    return scope.startswith(_OMIT_ZEROS)


def mark_absences(span: Description, taught: Teaching) -> None:
    """After the emitter's own rules."""
    span.excluded |= CACHE * (taught.input_includes_cache is False)
    span.excluded |= REASONING * (taught.output_includes_reasoning is False)
    if span.traits & traits.EMBEDDING:
        return
    if "claude" in span.model.lower():  # its output count always has its thinking
        span.excluded |= UNCOUNTED_CACHE
    if not omits_only_zeros(span.emitter.name) and span.keys.isdisjoint(_OMIT_ZEROS_ON_ANY_SCOPE):
        span.traits |= 0 if "reasoning" in span.counted else traits.NO_REASONING_COUNT
        if not span.has_cache_counts:
            span.traits |= traits.OMITS_CACHE
        else:
            if not span.model or "claude" in span.model.lower():
                span.traits |= 0 if "cache_read" in span.counted else traits.NO_READ_COUNT
                span.traits |= 0 if "cache_write" in span.counted else traits.NO_WRITE_COUNT
            span.traits |= 0 if span.excluded & CACHE or taught.input_includes_cache else traits.CONVENTION_UNKNOWN
    span.traits |= doubts_from(span.traits, span.model, span.provider)
    # When one model declines and another answers, the counts are only the last one's.
    if (
        len({found[1] for name in (span.model.lower(), span.request_model.lower()) if (found := _CLAUDE.search(name))})
        > 1
    ):
        span.traits |= traits.HIDDEN_USAGE
