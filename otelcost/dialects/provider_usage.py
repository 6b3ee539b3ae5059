"""The usage objects that providers return, told apart by their field names."""

from collections.abc import Mapping
from typing import Any

from msgspec import Struct

from otelcost.core import traits
from otelcost.core.usage import Usage
from otelcost.dialects.counts import CACHE, REASONING, Reading, as_count, as_number, normalise

Fields = Mapping[str, Any]

_TICKS_PER_DOLLAR = 10**10
_EMPTY: Fields = {}


class Metered(Struct, frozen=True, gc=False):
    usage: Usage
    traits: int
    cost: float | None = None  # the provider's own charge, in dollars
    tier: str = ""


def read_usage(usage: Any, *, cache_included: bool = False) -> Metered | None:
    """Read an OpenAI, Anthropic, Gemini, Bedrock, OpenRouter or xAI usage object. None if it is none of them.

    `cache_included` is for libraries that keep Anthropic's field names but add the cache to the input.
    """
    if not isinstance(usage, dict):
        return None
    if "prompt_tokens" in usage or "completion_tokens" in usage:
        reading = _openai(usage, "prompt", "completion")
    elif "input_tokens_details" in usage or "input_token_details" in usage:
        reading = _openai(usage, "input", "output")
    elif "input_tokens" in usage or "output_tokens" in usage:
        reading = _anthropic(usage, 0 if cache_included else CACHE)
    elif "inputTokens" in usage:
        reading = _bedrock(usage)
    elif "promptTokenCount" in usage or "prompt_token_count" in usage:
        reading = _gemini({key.replace("_", "").lower(): value for key, value in usage.items()})
    elif usage.get("type") == "duration":  # OpenAI's transcriptions
        reading = normalise(seconds=usage.get("seconds"))
    else:
        return None
    return Metered(reading[0], reading[1] | _hidden_usage(usage), _cost(usage), _tier(usage))


def part(fields: Any, *names: str) -> Fields:
    """The first of these nested objects that is there. Providers send null for the ones they lack."""
    if isinstance(fields, dict):
        for name in names:
            if isinstance(found := fields.get(name), dict):
                return found
    return _EMPTY


def first(fields: Fields, *names: str) -> Any:
    for name in names:
        if (value := fields.get(name)) is not None:
            return value
    return None


def _openai(usage: Fields, sent: str, received: str) -> Reading:
    ins = part(usage, f"{sent}_tokens_details", f"{sent}_token_details")
    outs = part(usage, f"{received}_tokens_details", f"{received}_token_details")
    lifetimes = part(ins, "cache_write_tokens_details", "cache_creation_token_details")
    cached = part(ins, "cached_tokens_details")
    return normalise(
        REASONING if sent == "prompt" and "cost_in_usd_ticks" in usage else 0,  # xAI's chat API
        input=usage.get(f"{sent}_tokens"),
        output=usage.get(f"{received}_tokens"),
        total=usage.get("total_tokens"),
        cache_read=first(ins, "cached_tokens", "cache_read")
        or first(usage, "cache_read_input_tokens", "prompt_cache_hit_tokens"),
        cache_write=first(ins, "cache_write_tokens", "cache_creation") or usage.get("cache_creation_input_tokens"),
        reasoning=first(outs, "reasoning_tokens", "reasoning"),
        cache_write_default=first(lifetimes, "ephemeral_5m_input_tokens", "ttl_30m_tokens"),
        cache_write_1h=lifetimes.get("ephemeral_1h_input_tokens"),
        cache_write_12h=lifetimes.get("ttl_12h_tokens"),
        audio_input=first(ins, "audio_tokens", "audio"),
        audio_cache_read=cached.get("audio_tokens"),
        audio_output=first(outs, "audio_tokens", "audio"),
        image_input=ins.get("image_tokens"),
        image_cache_read=cached.get("image_tokens"),
        image_output=outs.get("image_tokens"),
        web_search=part(usage, "server_tool_use").get("web_search_requests"),
    )


def _anthropic(usage: Fields, excluded: int) -> Reading:
    lifetimes = part(usage, "cache_creation")
    return normalise(
        excluded,
        input=usage.get("input_tokens"),
        output=usage.get("output_tokens"),
        total=usage.get("total_tokens"),
        cache_read=usage.get("cache_read_input_tokens"),
        cache_write=usage.get("cache_creation_input_tokens"),
        reasoning=part(usage, "output_tokens_details").get("thinking_tokens"),
        cache_write_default=lifetimes.get("ephemeral_5m_input_tokens"),
        cache_write_1h=lifetimes.get("ephemeral_1h_input_tokens", usage.get("cache_creation_input_tokens_above_1hr")),
        web_search=part(usage, "server_tool_use").get("web_search_requests"),
    )


def _bedrock(usage: Fields) -> Reading:
    counts = ("inputTokens", "outputTokens", "totalTokens", "cacheReadInputTokens", "cacheWriteInputTokens")
    lifetimes = usage.get("cacheDetails")
    return normalise(
        CACHE,
        *map(usage.get, counts),
        cache_write_default=_entry(lifetimes, "ttl", "5m").get("inputTokens"),
        cache_write_1h=_entry(lifetimes, "ttl", "1h").get("inputTokens"),
    )


def _gemini(usage: Fields) -> Reading:
    def share(modality: str, of: str) -> Any:
        return first(_entry(usage.get(f"{of}tokensdetails"), "modality", modality), "tokenCount", "token_count")

    prompt, total = usage.get("prompttokencount"), usage.get("totaltokencount")
    if (tool_use := as_count(usage.get("tooluseprompttokencount"))) and (sent := as_count(prompt)) is not None:
        prompt = sent + tool_use
    candidates = usage.get("candidatestokencount")
    return normalise(
        REASONING,
        input=prompt,
        output=0 if candidates is None and total is not None else candidates,  # Gemini omits zeros
        total=total,
        cache_read=usage.get("cachedcontenttokencount"),
        reasoning=usage.get("thoughtstokencount"),
        text_input=share("TEXT", "prompt"),
        text_output=share("TEXT", "candidates"),
        audio_input=share("AUDIO", "prompt"),
        audio_cache_read=share("AUDIO", "cache"),
        audio_output=share("AUDIO", "candidates"),
        image_input=share("IMAGE", "prompt"),
        image_cache_read=share("IMAGE", "cache"),
        image_output=share("IMAGE", "candidates"),
    )


def _entry(entries: Any, field: str, value: str) -> Fields:
    for entry in entries if isinstance(entries, list) else ():
        if isinstance(entry, dict) and entry.get(field) == value:
            return entry
    return _EMPTY


def _hidden_usage(usage: Fields) -> int:
    iterations = usage.get("iterations")
    hidden = iterations and any(_entry(iterations, "type", kind) for kind in ("compaction", "advisor_message"))
    return traits.HIDDEN_USAGE if hidden else 0


def _cost(usage: Fields) -> float | None:
    if "cost_in_usd_ticks" in usage:
        ticks = as_count(usage["cost_in_usd_ticks"])
        return None if ticks is None else ticks / _TICKS_PER_DOLLAR
    if "cost" not in usage:
        return None
    cost = as_number(part(usage, "cost").get("total_cost", usage["cost"]))
    if usage.get("is_byok"):
        # With the user's own key, `cost` is only OpenRouter's fee.
        upstream = as_number(part(usage, "cost_details").get("upstream_inference_cost"))
        return None if upstream is None else upstream + (cost or 0)
    return cost


def _tier(usage: Fields) -> str:
    if usage.get("speed") == "fast":
        return "fast"
    tier = first(usage, "service_tier", "serviceTier", "traffic_type", "trafficType")
    tier = tier.get("type") if isinstance(tier, dict) else tier  # Bedrock
    return tier if isinstance(tier, str) else ""
