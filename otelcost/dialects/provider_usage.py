"""The usage objects that providers return, told apart by their field names."""

import re
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from otelcost.core import traits
from otelcost.core.memo import Memo
from otelcost.core.usage import Usage
from otelcost.dialects.counts import (
    CACHE,
    NOTHING,
    REASONING,
    Reading,
    as_count,
    as_number,
    larger,
    normalise,
    read_counts,
)

Fields = Mapping[str, Any]

_TICKS_PER_DOLLAR = 10**10
_EMPTY: Fields = {}
_LONGEST_COMPACTION = 200_000  # past this it may take a long-context rate of its own
_INPUT_DETAILS = ("prompt_tokens_details", "input_tokens_details", "input_token_details", "prompt_token_details")
_MORE = frozenset(
    """iterations inference_geo server_tool_use cost cost_in_usd_ticks speed service_tier serviceTier traffic_type
    trafficType""".split()  # noqa: SIM905
)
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
_WRITES = ("cache_write_tokens", "cache_creation_input_tokens", "cache_creation_tokens", "cached_creation_tokens")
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
          | (?:prompt)?cache(?:d|read|write|d?creation|hit|miss)(?:input|content|prompt)? | (?:in|out)put(?:audio|text)
        )tokens?(?:count)? | web(?:search|fetch)requests | successfulrequests""",
    re.VERBOSE,
)
_UNKNOWN_AMONG: Memo[tuple[str, ...], tuple[str, ...]] = Memo(
    lambda keys: tuple(
        key for key in keys if _COUNT_FIELD.search(key) and not _KNOWN_FIELD.fullmatch(key.replace("_", "").lower())
    )
)


class Metered(Struct, frozen=True, gc=False):
    usage: Usage
    traits: int
    cost: float | None = None  # the provider's own charge, in dollars
    tier: str = ""
    settles: int = 0  # the traits of a span that this shows to be needless
    unread: tuple[str, ...] = ()  # its counts that are not understood


def combined(one: Metered, other: Metered) -> Metered:
    """Two accounts of one call. The first one's cost and tier come first."""
    usage, found = larger((one.usage, one.traits), (other.usage, other.traits))
    cost = other.cost if one.cost is None else one.cost
    return Metered(usage, found, cost, one.tier or other.tier, one.settles | other.settles, one.unread + other.unread)


class _Form(Struct, frozen=True, gc=False):
    """What the names of a usage object's fields say about it."""

    read: Callable[[Fields, Fields, int], Reading]
    has_details: bool  # of the input
    excluded: int
    settles: int  # the traits of a span that such an object shows to be needless
    unknown: tuple[str, ...]  # fields that look like counts
    tier: str  # LangChain puts it in the names
    has_more: bool  # than counts


def read_usage(usage: Any, *, cache_included: bool = False) -> Metered | None:
    """Read an OpenAI, Anthropic, Gemini, Bedrock, OpenRouter or xAI usage object. None if it is none of them.

    `cache_included` is for libraries that keep Anthropic's field names but add the cache to the input.
    """
    if not isinstance(usage, dict) or not (form := _FORMS[keys := tuple(usage)]):
        return None
    ins = _EMPTY
    if form.has_details and (ins := part(usage, *_INPUT_DETAILS)):
        form = _FORMS[(*keys, "", *ins)] or form
    counts, found = reading = form.read(usage, ins, form.excluded & ~CACHE if cache_included else form.excluded)
    if reading is NOTHING:
        return None
    if not form.has_more:
        return Metered(counts, found, None, form.tier, form.settles, form.unknown and _unread(usage, form.unknown))
    if usage.get("iterations"):
        counts, found = _with_iterations(reading, usage["iterations"])
    if usage.get("inference_geo") == "us":
        found |= traits.REGIONAL
    unread = form.unknown and _unread(usage, form.unknown)
    if isinstance(tools := usage.get("server_tool_use"), dict):
        unread += _unread(tools, _UNKNOWN_AMONG[tuple(tools)])
    return Metered(counts, found, _cost(usage), _tier(usage) or form.tier, form.settles, unread)


def _form(names: tuple[str, ...]) -> _Form | None:
    """The names of the input's details follow an empty one."""
    own = frozenset(names[: names.index("")] if "" in names else names)
    read: Callable[[Fields, Fields, int], Reading]
    excluded = 0
    if not own.isdisjoint(("prompt_tokens", "completion_tokens", "input_tokens_details", "input_token_details")):
        read = _openai if _RARE_FIELDS.isdisjoint(names) else partial(_openai, has_rare=True)
        excluded = REASONING if own >= {"cost_in_usd_ticks", "prompt_tokens"} else 0  # xAI's chat API
    elif "input_tokens" in own or "output_tokens" in own:
        read, excluded = _anthropic, 0 if own.isdisjoint(_ANTHROPIC_FIELDS) else CACHE
    elif "inputTokens" in own:
        read = _bedrock if own.isdisjoint(_SCRIPT_FIELDS) else _javascript
    elif "promptTokenCount" in own or "prompt_token_count" in own:
        read = _gemini
    elif "seconds" in own:
        read = _transcription
    else:
        return None
    settles = 0 if _CACHE_FIELDS.isdisjoint(names) else _ALL_BUT_WRITES
    settles |= 0 if not settles or _WRITE_FIELDS.isdisjoint(names) else _OF_WRITES
    has_details = not own.isdisjoint(_INPUT_DETAILS)
    tier = langchain_tier(dict.fromkeys(names))
    return _Form(
        read, has_details, excluded, settles, _UNKNOWN_AMONG[tuple(sorted(own))], tier, not own.isdisjoint(_MORE)
    )


_FORMS = Memo(_form)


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


def _openai(usage: Fields, ins: Fields, excluded: int, has_rare: bool = False) -> Reading:
    outs = usage.get("completion_tokens_details") or usage.get("output_tokens_details")
    outs = outs if type(outs) is dict else part(usage, "output_token_details")
    is_chat = "prompt_tokens" in usage or "completion_tokens" in usage
    given = {**usage, **ins}

    has_audio = ins.get("audio_tokens") or ins.get("audio") or outs.get("audio_tokens") or outs.get("audio")
    rare = _rare_counts(usage, ins, outs) if has_rare or has_audio or "image_tokens" in outs else _EMPTY
    lifetimes = rare and written(rare["cache_write_default"], rare["cache_write_1h"])
    counts = (
        usage.get("prompt_tokens" if is_chat else "input_tokens"),
        usage.get("completion_tokens" if is_chat else "output_tokens"),
        usage.get("total_tokens"),
        given.get("cached_tokens") or next(filter(None, map(given.get, _READS)), None),
        next(filter(None, map(given.get, _WRITES)), ins.get("cache_creation") or lifetimes or None),
        outs.get("reasoning_tokens") or next(filter(None, map(outs.get, _THOUGHTS)), usage.get("reasoning_tokens")),
    )
    return read_counts(excluded, counts, rare)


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


def _anthropic(usage: Fields, _: Fields, excluded: int) -> Reading:
    lifetimes = part(usage, "cache_creation")
    rare = {}
    if lifetimes or "cache_creation_input_tokens_above_1hr" in usage:
        rare["cache_write_default"] = lifetimes.get("ephemeral_5m_input_tokens")
        rare["cache_write_1h"] = lifetimes.get(
            "ephemeral_1h_input_tokens", usage.get("cache_creation_input_tokens_above_1hr")
        )
    if usage.get("server_tool_use"):
        rare["web_search"] = part(usage, "server_tool_use").get("web_search_requests")
    counts = (
        usage.get("input_tokens"),
        usage.get("output_tokens"),
        usage.get("total_tokens"),
        usage.get("cache_read_input_tokens") or first(usage, "cache_read_tokens", "cached_tokens"),
        usage.get("cache_creation_input_tokens") or first(usage, "cache_write_tokens", "cache_creation_tokens"),
        part(usage, "output_tokens_details").get("thinking_tokens", usage.get("reasoning_tokens")),
    )
    return read_counts(excluded, counts, rare)


def _transcription(usage: Fields, *_: object) -> Reading:
    return normalise(seconds=usage["seconds"]) if usage.get("type") == "duration" else NOTHING


def _bedrock(usage: Fields, *_: object) -> Reading:
    counts = ("inputTokens", "outputTokens", "totalTokens", "cacheReadInputTokens", "cacheWriteInputTokens")
    lifetimes = usage.get("cacheDetails")
    return normalise(
        CACHE,
        *map(usage.get, counts),
        cache_write_default=_entry(lifetimes, "ttl", "5m").get("inputTokens"),
        cache_write_1h=_entry(lifetimes, "ttl", "1h").get("inputTokens"),
    )


def _javascript(usage: Fields, *_: object) -> Reading:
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


def _unread(counts: Fields, unknown: tuple[str, ...]) -> tuple[str, ...]:
    return tuple([f"usage.{key}" for key in unknown if as_number(counts.get(key))])


def _gemini(given: Fields, *_: object) -> Reading:
    usage = {key.replace("_", "").lower(): value for key, value in given.items()}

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
        used = _anthropic(each, _EMPTY, CACHE)[0]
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
    tier = usage.get("service_tier") or first(usage, "serviceTier", "traffic_type", "trafficType")
    tier = tier.get("type") if isinstance(tier, dict) else tier  # Bedrock
    return tier if isinstance(tier, str) else ""
