"""The most that a span can add to the total, known without reading it.

Pricing one span between two requests takes three times as long as pricing it in a batch, since the
client has emptied the CPU's caches. A span that differs from one the core has just priced only in
its id and in having fewer tokens can wait for its batch, if the budget can bear all of its tokens
at that call's highest rate. No reported figure comes from here.
"""

from collections.abc import Hashable
from contextlib import suppress
from math import inf

from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.trace import StatusCode

from otelcost.core import traits
from otelcost.core.money import Money
from otelcost.core.observations import Call, Observation
from otelcost.core.units import SIDE, UNITS
from otelcost.dialects import names
from otelcost.instrumentation import attributes
from otelcost.pricing.pricer import CostClass, Pricer

_COUNTS = (
    attributes.INPUT,
    attributes.OUTPUT,
    names.GEN_AI["cache_read"][0],
    names.GEN_AI["cache_write"][0],
    names.GEN_AI["reasoning"][0],
)
_NONE = (0,) * len(_COUNTS)
# Any other attribute that differs makes a span of another kind, which is the safe side.
_IRRELEVANT = dict.fromkeys(
    (
        attributes.RESPONSE_ID,
        "gen_ai.response.finish_reasons",
        "gen_ai.response.time_to_first_chunk",
        "gen_ai.input.messages",
        "gen_ai.output.messages",
        "anthropic.request.id",
        "anthropic.usage.cache_creation.ephemeral_5m_input_tokens",
    )
)
_MINUTE = 60 * 10**9  # rates change with the date or the hour, so never within one
_MOST_KINDS = 1024
_MOST_MARGIN = 3  # no margin takes a token to this many times the dearest rate
_ERROR = StatusCode.ERROR


class Ceilings:
    def __init__(self, pricer: Pricer) -> None:
        self._pricer = pricer
        self._known: dict[Hashable, tuple[float, Money]] = {}  # by kind: the most input seen, and its dearest token

    def of(self, span: ReadableSpan) -> Money | None:
        """None if the span must be read."""
        try:
            kind, size, tokens = _look(span)
            largest, unit_price = self._known[kind]
        except KeyError, TypeError, ValueError:
            return None
        return tokens * unit_price if size <= largest else None  # a longer context may have a higher rate

    def learn(self, span: ReadableSpan, seen: Observation) -> None:
        if not seen.claim:
            return
        tariff = self._pricer.tariff(Call("", seen.span_id, seen.start, seen.end, seen.claim))
        if tariff.cost_class is not CostClass.DERIVED or not tariff.card:
            return
        if len(self._known) >= _MOST_KINDS:
            self._known.clear()
        usage, prices = seen.claim.usage, tariff.card.prices
        if any(prices[unit.name] and getattr(usage, unit.name) for unit in UNITS if unit.name not in SIDE):
            return
        with suppress(TypeError, ValueError):
            kind, size, tokens = _look(span)
            # Where the counts are under other names, these say nothing about the cost.
            if tokens >= usage.input + usage.output:
                largest = inf if seen.claim.traits & traits.SUM else size  # a sum never takes a long-context rate
                self._known[kind] = largest, _MOST_MARGIN * max(prices[name] for name in SIDE)


def _look(span: ReadableSpan) -> tuple[Hashable, int, int]:
    """Its kind, its input at most, and all its tokens at most. Raises for a span that is out of the ordinary."""
    rest = span.attributes.copy()  # type: ignore[attr-defined]
    counts = tokens_in, out, read, write, _ = tuple(map(rest.pop, _COUNTS, _NONE))
    tokens = sum(counts)
    if not tokens_in or min(counts) < 0 or type(tokens) is not int or span.status.status_code is _ERROR:
        raise ValueError
    rest.update(_IRRELEVANT)
    minute = (span.start_time or 0) // _MINUTE
    kind = (id(span.instrumentation_scope), span.name, minute, not out, *rest, *rest.values())
    return kind, tokens_in + read + write, tokens
