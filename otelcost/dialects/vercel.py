"""The Vercel AI SDK's `ai.*` spans: an outer span per function, and a `.do*` span per request."""

from msgspec.structs import replace

from otelcost.core import traits
from otelcost.core.spans import Attributes
from otelcost.dialects import names
from otelcost.dialects.counts import CACHE, normalise
from otelcost.dialects.description import Description, Kind, provider_name
from otelcost.dialects.payloads import parse
from otelcost.dialects.provider_usage import Metered, first, part, read_usage

_METADATA = "ai.response.providerMetadata"
_SINCE_VERSION_6 = "ai.usage.inputTokenDetails.noCacheTokens"


def rules(span: Description) -> None:
    operation = span.text("ai.operationId")
    # The provider comes with its API, as in `openai.responses`.
    span.provider = provider_name(span.text("ai.model.provider", "gen_ai.system").partition(".")[0])
    if span.kind in (Kind.TOOL, Kind.FREE):
        return
    if ".do" in operation:
        span.kind = Kind.CALL
    else:
        span.kind = Kind.SUM
        span.traits |= traits.OUTER
        span.scope += " (outer)"
    span.more_usage, span.reads = _usage_with_metadata, (_METADATA,)
    if span.provider == "openai" and not span.has_cache_counts and not span.traits & traits.EMBEDDING:
        span.traits |= traits.OMITS_CACHE


def _usage_with_metadata(attributes: Attributes) -> Metered | None:
    """Before version 6, cache counts are in the provider metadata and Anthropic's input leaves them out."""
    metadata = parse(attributes.get(_METADATA))
    anthropic, bedrock, openai = part(metadata, "anthropic"), part(metadata, "bedrock"), part(metadata, "openai")
    if metered := read_usage(part(anthropic, "usage")):
        return metered
    tier = openai.get("serviceTier")
    reading = Metered(*normalise(), tier=tier if isinstance(tier, str) else "")
    if routed := read_usage({"prompt_tokens": None, **part(part(metadata, "openrouter"), "usage")}):
        reading = replace(reading, cost=routed.cost)
    if _SINCE_VERSION_6 in attributes.keys:
        return reading
    counts = {**openai, **part(openai, "usage"), **anthropic, **part(bedrock, "usage")}
    provider = str(attributes.get("ai.model.provider"))
    usage, found = normalise(
        CACHE if anthropic or "anthropic" in provider or "bedrock" in provider else 0,
        input=attributes.get(*names.VERCEL["input"]),
        output=attributes.get(*names.VERCEL["output"]),
        cache_read=first(counts, "cacheReadInputTokens", "cachedPromptTokens")
        or attributes.get(*names.VERCEL["cache_read"]),
        cache_write=first(counts, "cacheCreationInputTokens", "cacheWriteInputTokens", "cacheWriteTokens"),
        reasoning=counts.get("reasoningTokens"),
    )
    return replace(reading, usage=usage, traits=found)
