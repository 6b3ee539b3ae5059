"""The data points of token metrics, as spans. Each series is a trace, which the counting rules pass over."""

import re
from collections.abc import Iterable, Mapping
from hashlib import blake2b
from typing import Any, NamedTuple

import msgspec

from otelcost.core.observations import Traces
from otelcost.core.spans import DECODED, Batch, Resource, Scope, Span
from otelcost.core.times import is_dated

SERIES_MARK = "metric:"  # starts the trace id
IS_CUMULATIVE = "otelcost.metric.is_cumulative"

_SIDED = re.compile(r"(gen_ai\.client\.\w+\.(?:usage|operation))\.(input|output)_tokens")
_TYPED = re.compile(r"(?:gen_ai\.client|claude_code|gemini_cli|codex\.turn)\.token[._]usage")
_MOST_TOKENS = 10**15
_TYPE = ("gen_ai.token.type", "token_type", "type")
# Only types that no emitter counts within another: the metrics must never seem to hold more than they do.
_SIDES = {
    **dict.fromkeys(("input", "prompt", "cacheRead", "cacheCreation"), "input"),
    **dict.fromkeys(("output", "completion"), "output"),
}


class Point(NamedTuple):
    start: int
    time: int
    tokens: float
    attributes: Mapping[str, Any]


def counts_tokens(metric: str) -> bool:
    return bool(_SIDED.fullmatch(metric) or _TYPED.fullmatch(metric))


def as_batch(metric: str, is_cumulative: bool, points: Iterable[Point], resource: Resource, scope: Scope) -> Batch:
    sided = _SIDED.fullmatch(metric)
    spans, keys = [], []
    for start, time, tokens, attributes in points:
        side = sided[2] if sided else _SIDES.get(str(next(filter(None, map(attributes.get, _TYPE)), "")))
        if side and 0 < tokens < _MOST_TOKENS and is_dated(time):
            series = resource.digest, scope.name, metric, attributes, is_cumulative and start
            ids = SERIES_MARK + _digest(series), _digest((start, time, tokens))
            spans.append(
                Span(*ids, "", metric, min(max(start, 0), time), time, attributes=[is_cumulative, round(tokens)])
            )
            keys.append([IS_CUMULATIVE, f"gen_ai.usage.{side}_tokens"])
    return Batch(resource, Scope(f"{scope.name} (metric {sided[1] if sided else metric})"), spans, keys, DECODED)


def without_metrics(traces: Traces) -> Traces:
    return {trace_id: spans for trace_id, spans in traces.items() if not trace_id.startswith(SERIES_MARK)}


def _digest(content: object) -> str:
    return blake2b(msgspec.json.encode(content, order="sorted", enc_hook=str), digest_size=8).hexdigest()
