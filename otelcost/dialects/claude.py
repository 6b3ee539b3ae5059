"""Claude Code's own spans, and OpenInference's spans for the Claude Agent SDK."""

import re

from otelcost.core import traits
from otelcost.core.spans import Attributes
from otelcost.dialects.counts import CACHE, normalise
from otelcost.dialects.description import Description, Kind
from otelcost.dialects.provider_usage import Metered

FACTS = ("model", "speed", "tool_name")

# Such bare names could mean anything on another emitter's span.
_COUNTS = ("input_tokens", "output_tokens", "cache_read_tokens", "cache_creation_tokens")
_FIRST_WITH_CACHE = [0, 1, 13]


def code_rules(span: Description) -> None:
    if span.name == "claude_code.tool":
        span.kind, span.reads = Kind.TOOL, ("result_tokens",)  # a size, which the next request pays for
    elif span.name != "claude_code.llm_request":
        span.kind = Kind.SUM
    else:
        span.kind = Kind.CALL
        span.request_model = span.request_model or span.text("model")
        span.model = span.model or span.request_model
        span.provider = span.provider or "anthropic"
        span.tier = "fast" if span.text("speed") == "fast" else span.tier
        span.traits |= traits.MADE_UP_ID  # it is the request's id, where other emitters have the message's
        span.more_usage, span.reads = _usage, _COUNTS


def _usage(attributes: Attributes) -> Metered:
    tokens_in, out, read, write = map(attributes.get, _COUNTS)
    return Metered(*normalise(CACHE, tokens_in, out, cache_read=read, cache_write=write))


def agent_sdk_rules(span: Description) -> None:
    version = [int(part) for part in re.findall(r"\d{1,9}", span.emitter.version)[:3]]
    if version and version < _FIRST_WITH_CACHE:
        span.excluded |= CACHE
