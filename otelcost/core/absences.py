"""A count that a span lacks is unknown, not zero. What it could have been depends on the model and who served it."""

import re

from otelcost.core import traits

_INCLUSIVE_APIS = ("openai", "azure.ai.openai", "openrouter")  # they count one way, whoever's model they serve
_CACHE_APART = ("anthropic", "aws.bedrock")  # their own input count leaves out the cache
_THINKS = re.compile(r"gemini-(?:2[.-]5|[3-9])")  # and Gemini's own output count leaves out the thoughts


def doubts_from(lacking: int, model: str, provider: str) -> int:
    """`lacking` are the traits that say what the emitter left out."""
    model, is_inclusive = model.lower(), provider in _INCLUSIVE_APIS
    is_claude = "claude" in model
    found = 0
    if is_claude and lacking & (traits.OMITS_CACHE | traits.NO_WRITE_COUNT):
        found |= traits.OMITS_WRITES
    if is_claude and lacking & traits.NO_READ_COUNT:
        found |= traits.OMITS_CACHE
    if provider in _CACHE_APART or (is_claude and not is_inclusive):
        found |= traits.OMITS_INPUT if found or lacking & traits.OMITS_CACHE else 0
        found |= traits.CACHE_UNPLACED if lacking & (traits.OMITS_CACHE | traits.CONVENTION_UNKNOWN) else 0
    if lacking & traits.NO_REASONING_COUNT and _THINKS.search(model) and not is_inclusive:
        found |= traits.OMITS_THOUGHTS
    return found
