"""What the first formats of ledgers, recordings and eval reports hold, as today's types."""

import ast
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import msgspec

from otelcost.core.doubts import LOST_SPANS, SAMPLED, Doubt
from otelcost.core.observations import Call, Traces
from otelcost.core.traits import CACHED_MEDIA_STATED, EMBEDDING, LIFETIME_STATED, OMITS_CACHE
from otelcost.dialects.absences import omits_only_zeros
from otelcost.dialects.description import as_text

# They had the counts by position.
_COUNTS = (
    "input",
    "output",
    "cache_read",
    "cache_write",
    "reasoning",
    "cache_write_1h",
    "audio_input",
    "audio_cache_read",
    "audio_output",
    "web_search",
)
_HAS_LOST_SPANS = 1 << 14


def traces(stored: dict[str, list[Any]]) -> Traces:
    with _as_decoding():
        for observations in stored.values():
            for seen in observations:
                _upgrade_labels(seen[7])
                if seen[6]:
                    _upgrade_claim(seen[6])
                    _doubt_the_cache(seen[6])
    return msgspec.convert(stored, Traces)


def calls(stored: list[Any], is_sampled: bool) -> tuple[list[Call], list[Doubt]]:
    with _as_decoding():
        for call in stored:
            _upgrade_claim(call[4])
    found = msgspec.convert(stored, list[Call])
    doubts = {Doubt(LOST_SPANS, call.trace_id) for call in found if call.claim.traits & _HAS_LOST_SPANS}
    return found, sorted(doubts) + [Doubt(SAMPLED)] * is_sampled


@contextmanager
def _as_decoding() -> Iterator[None]:
    try:
        yield
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise msgspec.ValidationError(f"a call has the wrong form: {error}") from None


def _upgrade_claim(claim: list[Any]) -> None:
    claim[6] = usage = dict(zip(_COUNTS, claim[6], strict=True))
    claim[2] |= LIFETIME_STATED if usage["cache_write_1h"] else 0
    claim[2] |= CACHED_MEDIA_STATED if usage["audio_cache_read"] else 0
    _upgrade_labels(claim[10])


def _doubt_the_cache(claim: list[Any]) -> None:
    """They had 0 for a count that was left out."""
    scope, found, usage = claim[0], claim[2], claim[6]
    if not (usage["cache_read"] or usage["cache_write"] or found & EMBEDDING or omits_only_zeros(scope)):
        claim[2] |= OMITS_CACHE


def _upgrade_labels(labels: dict[str, str] | None) -> None:
    """They had a list as Python prints it."""
    for key, text in labels.items() if labels else ():
        if text.startswith(("['", "[True", "[False")) or (text.startswith("[") and text[1:2].isdigit()):
            with suppress(ValueError, SyntaxError, MemoryError, RecursionError):
                labels[key] = as_text(ast.literal_eval(text))  # type: ignore[index]
