"""A count that a span lacks is unknown, not zero. What it could have been depends on the model and on the emitter."""

import re

from otelcost.core import traits
from otelcost.core.teaching import Teaching
from otelcost.dialects import names
from otelcost.dialects.counts import CACHE, REASONING
from otelcost.dialects.description import Description
from otelcost.dialects.scopes import OPENINFERENCE, OTEL

# Scopes that give the cache and reasoning counts whenever there are any, so that a count that they leave out is zero.
_OTEL = "genai. google_genai google_generativeai vertexai botocore bedrock openai. anthropic langchain"
_OPENINFERENCE = "openai anthropic bedrock google_ langchain litellm llama_index claude_agent_sdk"
_OTHERS = """openlit. logfire. litellm pydantic-ai strands. gcp.vertex.agent mlflow. langfuse-sdk com.anthropic.
    claude-code claude_code codex github.copilot lmnr.tracer gen_ai @traceloop/instrumentation-anthropic otelcost"""
_OMIT_ZEROS = (
    *(OTEL + name for name in _OTEL.split()),
    *(OPENINFERENCE + name for name in _OPENINFERENCE.split()),
    *_OTHERS.split(),
    "gemini-cli (log gemini_cli.api_response)",
)
_OMIT_ZEROS_ON_ANY_SCOPE = ("ai.operationId", "litellm.call_id", "metadata.usage_object")
_INCLUSIVE_APIS = ("openai", "azure.ai.openai", "openrouter")  # they count one way, whoever's model they serve
_CACHE_APART = ("anthropic", "aws.bedrock")  # their own input count leaves out the cache
_THINKS = re.compile(r"gemini-(?:2[.-]5|[3-9])")  # and Gemini's own output count leaves out the thoughts
_CLAUDE = re.compile(r"claude-([a-z]+)-\d")


def mark_absences(span: Description, taught: Teaching) -> None:
    """After the emitter's own rules."""
    span.excluded |= CACHE * (taught.input_includes_cache is False)
    span.excluded |= REASONING * (taught.output_includes_reasoning is False)
    if span.traits & traits.EMBEDDING:
        return
    model, is_inclusive = span.model.lower(), span.provider in _INCLUSIVE_APIS
    is_apart = span.provider in _CACHE_APART or ("claude" in model and not is_inclusive)
    if not span.emitter.name.startswith(_OMIT_ZEROS) and span.keys.isdisjoint(_OMIT_ZEROS_ON_ANY_SCOPE):
        if not span.has_cache_counts:
            span.traits |= traits.OMITS_CACHE
        elif is_apart and not span.excluded & CACHE:
            span.traits |= traits.CACHE_UNPLACED
        has_thoughts = any(not span.keys.isdisjoint(each["reasoning"]) for each in names.VOCABULARIES)
        if _THINKS.search(model) and not is_inclusive and not has_thoughts:
            span.traits |= traits.OMITS_THOUGHTS
    if span.traits & traits.OMITS_CACHE and "claude" in model:
        span.traits |= traits.OMITS_WRITES
    if span.traits & traits.OMITS_CACHE and is_apart:
        span.traits |= traits.OMITS_INPUT | traits.CACHE_UNPLACED
    # When one model declines and another answers, the counts are only the last one's.
    if len({found[1] for name in (model, span.request_model.lower()) if (found := _CLAUDE.search(name))}) > 1:
        span.traits |= traits.HIDDEN_USAGE
