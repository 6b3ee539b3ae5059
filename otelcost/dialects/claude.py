"""Claude Code's own spans and logs, and OpenInference's spans for the Claude Agent SDK."""

import re

from otelcost.core import traits
from otelcost.core.observations import Claim
from otelcost.core.spans import Attributes
from otelcost.dialects.counts import CACHE, as_number, normalise
from otelcost.dialects.description import Description, Kind, as_text
from otelcost.dialects.provider_usage import Metered

FACTS = ("model", "speed", "tool_name")

# Such bare names could mean anything on another emitter's span.
_COUNTS = ("input_tokens", "output_tokens", "cache_read_tokens", "cache_creation_tokens")
_LIFETIMES = ("cache_creation_5m_tokens", "cache_creation_1h_tokens")
_REQUESTS = ("claude_code.llm_request", "api_request", "claude_code.api_request")  # the span, and its log record
_FIRST_WITH_CACHE = [0, 1, 13]


def code_rules(span: Description) -> None:
    if span.name == "claude_code.tool":
        span.kind, span.reads = Kind.TOOL, ("result_tokens",)  # a size, which the next request pays for
    elif span.name not in _REQUESTS:
        span.kind = Kind.SUM
    else:
        span.kind = Kind.CALL
        span.request_model = span.request_model or span.text("model")
        span.model = span.model or span.request_model
        span.provider = span.provider or "anthropic"
        span.tier = "fast" if span.text("speed") == "fast" else span.tier
        span.traits |= traits.MADE_UP_ID  # it is the request's id, where other emitters have the message's
        span.more_usage, span.reads, span.amend = _usage, _COUNTS + _LIFETIMES, _amend


def _usage(attributes: Attributes) -> Metered:
    tokens_in, out, read, write = map(attributes.get, _COUNTS)
    short, long = map(attributes.get, _LIFETIMES)
    return Metered(*normalise(CACHE, tokens_in, out, None, read, write, cache_write_default=short, cache_write_1h=long))


def _amend(claim: Claim, attributes: Attributes) -> None:
    claim.response_id = claim.response_id or as_text(attributes.get("request_id"))
    if not claim.traits & traits.ANY_COST and (cost := as_number(attributes.get("cost_usd"))):
        claim.cost, claim.traits = cost, claim.traits | traits.COST_ESTIMATED
    # A refused request that is sent again raises `attempt`. A stream that broke does not, and it was billed.
    attempts = sum(event.name == "gen_ai.request.attempt" for event in attributes.events())
    if attempts > (as_number(attributes.get("attempt")) or 1):
        claim.traits |= traits.HIDDEN_USAGE


def agent_sdk_rules(span: Description) -> None:
    version = [int(part) for part in re.findall(r"\d{1,9}", span.emitter.version)[:3]]
    if version and version < _FIRST_WITH_CACHE:
        span.excluded |= CACHE
