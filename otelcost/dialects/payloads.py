"""Attributes that hold a usage object as text."""

import re
from collections.abc import Callable
from typing import Any

import msgspec

from otelcost.core import traits
from otelcost.core.units import UNIT
from otelcost.core.usage import NO_COUNTS
from otelcost.dialects.counts import CACHE, REASONING, as_count, as_number, normalise
from otelcost.dialects.provider_usage import Metered, first, langchain_tier, part, read_usage, written

PayloadReader = Callable[[Any], Metered | None]

LITELLM_RAW = re.compile(r"llm\.(\w+)\.(usage|usageMetadata|model|id)")
_LIFETIMES = [
    (f"input_cache_creation_{each}", f"input_ephemeral_{each}_input_tokens", f"ephemeral_{each}_input_tokens")
    for each in ("5m", "1h")
]
_LANGFUSE_BUCKET = re.compile(
    r"""total | unit | (?:in|out)put (?:_flex|_priority)?
          (?:_(?:cached|cache_read|cache_creation(?:_5m|_1h)?|reasoning|audio|image|text|\w+_prediction)(?:_tokens)?)?
      | cache_(?:read|creation)_input_tokens | (?:input_)?ephemeral_(?:5m|1h)_input_tokens""",
    re.VERBOSE,
)
_UNREADABLE = Metered(NO_COUNTS, traits.NO_USAGE)


def parse(value: Any) -> Any:
    """JSON text as its value, and None if it is cut off or not JSON. Structured values pass through."""
    if not isinstance(value, str):
        return value
    try:
        return msgspec.json.decode(value)
    except ValueError, RecursionError:
        return None


def _litellm_usage(value: Any) -> Metered | None:
    usage = _from_repr(value)
    # LiteLLM puts its own estimate in a stream's usage. OpenRouter's charge comes with details.
    if isinstance(usage, dict) and not part(usage, "cost", "cost_details") and "is_byok" not in usage:
        usage = {key: each for key, each in usage.items() if key != "cost"}
    return read_usage(usage)


def python_repr(value: Any) -> Metered | None:
    return read_usage(_from_repr(value))


def _from_repr(value: Any) -> Any:
    return parse(dict_as_json(value) if isinstance(value, str) else value)


def dict_as_json(printed: str) -> str:
    """A usage dict holds no free text, so this is safe, and far faster than ast.literal_eval."""
    return printed.replace("'", '"').replace("None", "null").replace("True", "true").replace("False", "false")


def _langfuse_usage(value: Any) -> Metered | None:
    usage = parse(value)
    if not isinstance(usage, dict) or not ("input" in usage or "output" in usage):
        return read_usage(usage)
    if usage.get("unit") not in (None, "TOKENS"):
        unit = str(usage["unit"]).lower()
        size = usage.get("total") or sum(as_number(usage.get(side)) or 0 for side in ("input", "output"))
        return Metered(*normalise(0, **{unit: size})) if unit in UNIT and UNIT[unit].stands_alone else _UNREADABLE
    # Langfuse's own buckets do not overlap, unless the total shows that they do.
    tokens_in, out, total = usage.get("input"), usage.get("output"), usage.get("total")
    excluded = 0 if total == (as_count(tokens_in) or 0) + (as_count(out) or 0) else CACHE | REASONING
    if excluded and total:
        sums = [sum(as_count(usage[key]) or 0 for key in usage if side in key) for side in ("input", "output")]
        if sum(sums) == total and as_count(tokens_in) is not None and as_count(out) is not None:
            (tokens_in, out), excluded = sums, 0
    tier = langchain_tier(usage, "input_")
    lifetimes = [first(usage, *names) for names in _LIFETIMES]
    reading = normalise(
        excluded,
        tokens_in,
        out,
        cache_read=first(usage, "input_cached_tokens", "input_cache_read", "cache_read_input_tokens")
        or usage.get(f"input_{tier}_cache_read"),
        cache_write=first(usage, "input_cache_creation", "cache_creation_input_tokens") or written(*lifetimes),
        cache_write_default=lifetimes[0],
        cache_write_1h=lifetimes[1],
        reasoning=first(usage, "output_reasoning_tokens", "output_reasoning", f"output_{tier}_reasoning"),
        audio_input=first(usage, "input_audio_tokens", "input_audio"),
        audio_output=first(usage, "output_audio_tokens", "output_audio"),
        image_input=usage.get("input_image_tokens"),
        image_output=usage.get("output_image_tokens"),
    )
    unread = [f"usage.{key}" for key in usage if not _LANGFUSE_BUCKET.fullmatch(key) and as_number(usage[key])]
    return Metered(*reading, tier=tier, unread=tuple(unread))


def _langfuse_cost(value: Any) -> Metered | None:
    costs = parse(value)
    if not isinstance(costs, dict):
        return None
    cost = as_number(costs["total"]) if "total" in costs else sum(as_number(each) or 0 for each in costs.values())
    # A failed call is given a cost of 0.
    return msgspec.structs.replace(_UNREADABLE, cost=cost) if cost else None


_READERS: dict[str, PayloadReader] = {
    "gen_ai.usage.raw": lambda value: read_usage(parse(value)),
    "mlflow.chat.tokenUsage": lambda value: read_usage(parse(value), cache_included=True),
    "langfuse.observation.usage_details": _langfuse_usage,
    "langfuse.observation.cost_details": _langfuse_cost,
    "metadata.usage_object": _litellm_usage,
}


def reader_for(key: str) -> PayloadReader | None:
    if (raw := LITELLM_RAW.fullmatch(key)) and raw[2].startswith("usage"):
        return python_repr
    return _READERS.get(key)
