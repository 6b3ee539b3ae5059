"""The usage objects that providers return, told apart by their field names."""

import re
from collections.abc import Mapping
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from otelcost.core import traits
from otelcost.core.memo import Memo
from otelcost.core.usage import Usage
from otelcost.dialects.counts import CACHE, REASONING, Reading, as_count, as_number, normalise

Fields = Mapping[str, Any]

_TICKS_PER_DOLLAR = 10**10
_EMPTY: Fields = {}
_LONGEST_COMPACTION = 200_000  # past this it may take a long-context rate of its own
_SCRIPT_FIELDS = frozenset(("cachedContentTokens", "cachedInputTokens", "thoughtsTokens", "reasoningTokens"))
_ANTHROPIC_FIELDS = frozenset(("cache_read_input_tokens", "cache_creation_input_tokens", "cache_creation"))
_READS = (
    "cached_tokens",
    "cache_read",
    "cache_read_input_tokens",
    "prompt_cache_hit_tokens",
    "cached_prompt_tokens",
    "flex_cache_read",
    "priority_cache_read",
)
_WRITES = ("cache_write_tokens", "cache_creation_input_tokens", "cache_creation_tokens")
_THOUGHTS = ("reasoning_tokens", "reasoning", "flex_reasoning", "priority_reasoning")
_AUDIO = ("audio_tokens", "audio")
_RARE_FIELDS = frozenset(
    """cache_write_tokens_details cache_creation_token_details cached_tokens_details image_tokens server_tool_use
    ephemeral_5m_input_tokens ephemeral_1h_input_tokens""".split()  # noqa: SIM905
)
_LANGCHAIN_TIERS = ("flex", "priority")
# With one of these, even as null, an object says all that there is to say about the cache. Gemini's omits zeros.
_CACHE_FIELDS = frozenset(
    """cached_tokens cache_read cache_read_input_tokens cache_read_tokens prompt_cache_hit_tokens cacheReadInputTokens
    cachedInputTokens cached_prompt_tokens cachedContentTokens promptTokenCount prompt_token_count flex_cache_read
    priority_cache_read""".split()  # noqa: SIM905
)
_WRITE_FIELDS = frozenset((*_WRITES, "cache_creation", "cacheWriteInputTokens"))
_OF_WRITES = traits.OMITS_WRITES | traits.NO_WRITE_COUNT
_ALL_BUT_WRITES = (traits.CACHE_DOUBTS | traits.OMITS_THOUGHTS | traits.LACKING) & ~_OF_WRITES
_COUNT_FIELD = re.compile(r"tokens?(?:_?count)?$|_(?:requests|units|queries|calls)$", re.IGNORECASE)
# The counts that are read, and those that are only parts of them. Case and underscores do not matter.
_KNOWN_FIELD = re.compile(
    r"""(?: prompt | completion | input | output | total | candidates | thoughts | reasoning | tooluseprompt
          | (?:prompt)?cache(?:d|read|write|creation|hit|miss)(?:input|content|prompt)? | (?:in|out)put(?:audio|text)
        )tokens?(?:count)? | web(?:search|fetch)requests | successfulrequests""",
    re.VERBOSE,
)
_UNKNOWN_AMONG: Memo[tuple[str, ...], list[str]] = Memo(
    lambda keys: [
        key for key in keys if _COUNT_FIELD.search(key) and not _KNOWN_FIELD.fullmatch(key.replace("_", "").lower())
    ]
)


class Metered(Struct, frozen=True, gc=False):
    usage: Usage
    traits: int
    cost: float | None = None  # the provider's own charge, in dollars
    tier: str = ""
    settles: int = 0  # the traits of a span that this shows to be needless
    unread: tuple[str, ...] = ()  # its counts that are not understood


def read_usage(usage: Any, *, cache_included: bool = False) -> Metered | None:
    """Read an OpenAI, Anthropic, Gemini, Bedrock, OpenRouter or xAI usage object. None if it is none of them.

    `cache_included` is for libraries that keep Anthropic's field names but add the cache to the input.
    """
    if not usage or not isinstance(usage, dict):
        return None
    ins = part(usage, "prompt_tokens_details", "input_tokens_details", "input_token_details", "prompt_token_details")
    states_cache = not _CACHE_FIELDS.isdisjoint(usage) or not _CACHE_FIELDS.isdisjoint(ins)
    if "prompt_tokens" in usage or "completion_tokens" in usage:
        reading = _openai(usage, ins, usage.get("prompt_tokens"), usage.get("completion_tokens"))
    elif "input_tokens_details" in usage or "input_token_details" in usage:
        reading = _openai(usage, ins, usage.get("input_tokens"), usage.get("output_tokens"))
    elif "input_tokens" in usage or "output_tokens" in usage:
        reading = _anthropic(usage, CACHE if not _ANTHROPIC_FIELDS.isdisjoint(usage) and not cache_included else 0)
    elif "inputTokens" in usage:
        reading = _bedrock(usage) if _SCRIPT_FIELDS.isdisjoint(usage) else _javascript(usage)
    elif "promptTokenCount" in usage or "prompt_token_count" in usage:
        reading = _gemini({key.replace("_", "").lower(): value for key, value in usage.items()})
    elif usage.get("type") == "duration":  # OpenAI's transcriptions
        reading = normalise(seconds=usage.get("seconds"))
    else:
        return None
    counts, found = _with_iterations(reading, usage["iterations"]) if usage.get("iterations") else reading
    if usage.get("inference_geo") == "us":
        found |= traits.REGIONAL
    settles = _ALL_BUT_WRITES if states_cache else 0
    if states_cache and not (_WRITE_FIELDS.isdisjoint(usage) and _WRITE_FIELDS.isdisjoint(ins)):
        settles |= _OF_WRITES
    return Metered(counts, found, _cost(usage), _tier(usage) or langchain_tier(ins), settles, _unread(usage))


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


def _openai(usage: Fields, ins: Fields, sent: Any, received: Any) -> Reading:
    outs = part(usage, "completion_tokens_details", "output_tokens_details", "output_token_details")
    given = {**usage, **ins}
    has_audio = any(map(ins.get, _AUDIO)) or any(map(outs.get, _AUDIO))
    rare = (
        {}
        if _RARE_FIELDS.isdisjoint(given) and "image_tokens" not in outs and not has_audio
        else _rare_counts(usage, ins, outs)
    )
    lifetimes = rare and written(rare["cache_write_default"], rare["cache_write_1h"])
    return normalise(
        REASONING if "cost_in_usd_ticks" in usage and "prompt_tokens" in usage else 0,  # xAI's chat API
        sent,
        received,
        usage.get("total_tokens"),
        next(filter(None, map(given.get, _READS)), None),
        next(filter(None, map(given.get, _WRITES)), ins.get("cache_creation") or lifetimes or None),
        next(filter(None, map(outs.get, _THOUGHTS)), usage.get("reasoning_tokens")),
        **rare,
    )


def _rare_counts(usage: Fields, ins: Fields, outs: Fields) -> dict[str, Any]:
    lifetimes = part(ins, "cache_write_tokens_details", "cache_creation_token_details") or ins
    cached = part(ins, "cached_tokens_details")
    return {
        "cache_write_default": first(lifetimes, "ephemeral_5m_input_tokens", "ttl_30m_tokens"),
        "cache_write_1h": lifetimes.get("ephemeral_1h_input_tokens"),
        "cache_write_12h": lifetimes.get("ttl_12h_tokens"),
        "audio_input": first(ins, *_AUDIO),
        "audio_cache_read": cached.get("audio_tokens"),
        "audio_output": first(outs, *_AUDIO),
        "image_input": ins.get("image_tokens"),
        "image_cache_read": cached.get("image_tokens"),
        "image_output": outs.get("image_tokens"),
        "web_search": part(usage, "server_tool_use").get("web_search_requests"),
    }


def _anthropic(usage: Fields, excluded: int) -> Reading:
    lifetimes = part(usage, "cache_creation")
    return normalise(
        excluded,
        input=usage.get("input_tokens"),
        output=usage.get("output_tokens"),
        total=usage.get("total_tokens"),
        cache_read=first(usage, "cache_read_input_tokens", "cache_read_tokens", "cached_tokens"),
        cache_write=first(usage, "cache_creation_input_tokens", "cache_write_tokens", "cache_creation_tokens"),
        reasoning=part(usage, "output_tokens_details").get("thinking_tokens", usage.get("reasoning_tokens")),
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


def _javascript(usage: Fields) -> Reading:
    """Frameworks that spell their counts as Bedrock does, and have the cache within the input."""
    return normalise(
        REASONING if "thoughtsTokens" in usage else 0,
        input=usage.get("inputTokens"),
        output=usage.get("outputTokens"),
        total=usage.get("totalTokens"),
        cache_read=first(usage, "cachedContentTokens", "cachedInputTokens"),
        reasoning=first(usage, "thoughtsTokens", "reasoningTokens"),
    )


def written(*by_lifetime: Any) -> int | None:
    """LangChain gives cache writes as 0 where it gives them by their lifetimes."""
    return sum(as_count(each) or 0 for each in by_lifetime) or None


def langchain_tier(counts: Fields, prefix: str = "") -> str:
    for tier in _LANGCHAIN_TIERS:
        if prefix + tier in counts:
            return tier
    return ""


def _unread(usage: Fields) -> tuple[str, ...]:
    counts = {**usage, **tools} if isinstance(tools := usage.get("server_tool_use"), dict) else usage
    return tuple([f"usage.{key}" for key in _UNKNOWN_AMONG[tuple(counts)] if as_number(counts[key])])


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


def _with_iterations(reading: Reading, iterations: Any) -> Reading:
    """Anthropic's own counts cover only the reply. Advisors and fallbacks are other models, so they stay hidden."""
    usage, found = reading
    for each in iterations if isinstance(iterations, list) else ():
        if not isinstance(each, dict) or each.get("type") == "message":
            continue
        used = _anthropic(each, CACHE)[0]
        if each.get("type") != "compaction" or used.cache_read or used.cache_write or used.input > _LONGEST_COMPACTION:
            found |= traits.HIDDEN_USAGE
        else:
            more = usage.compaction_input + used.input, usage.compaction_output + used.output
            usage = replace(usage, compaction_input=more[0], compaction_output=more[1])
    return usage, found


def _cost(usage: Fields) -> float | None:
    if "cost_in_usd_ticks" in usage:
        ticks = as_count(usage["cost_in_usd_ticks"])
        return None if ticks is None else ticks / _TICKS_PER_DOLLAR
    if "cost" not in usage:
        return None
    cost = as_number(part(usage, "cost").get("total_cost", usage["cost"]))
    details = part(usage, "cost_details", "costDetails")
    upstream = as_number(first(details, "upstream_inference_cost", "upstreamInferenceCost"))
    # With the user's own key, `cost` is only OpenRouter's fee. Some clients drop the flag that says so.
    if first(usage, "is_byok", "isByok") or (upstream and (cost or 0) < upstream / 10):
        return None if upstream is None else upstream + (cost or 0)
    return cost


def _tier(usage: Fields) -> str:
    if usage.get("speed") == "fast":
        return "fast"
    tier = first(usage, "service_tier", "serviceTier", "traffic_type", "trafficType")
    tier = tier.get("type") if isinstance(tier, dict) else tier  # Bedrock
    return tier if isinstance(tier, str) else ""
