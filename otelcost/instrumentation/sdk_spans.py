"""The SDK's spans as the batches that every format produces."""

import time
from collections.abc import Iterable, Sequence
from typing import Any

from opentelemetry.sdk.resources import Resource as SdkResource
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import StatusCode

from otelcost.core.spans import (
    DECODED,
    NO_SCOPE,
    NO_STATUS,
    STATUS_ERROR,
    Batch,
    Event,
    Keys,
    Pick,
    Resource,
    Scope,
    Span,
    Status,
)
from otelcost.instrumentation.attributes import INTERRUPTED, STREAM
from otelcost.instrumentation.news import OpenCall

_UNFINISHED = Status(STATUS_ERROR, f"{INTERRUPTED}: still in flight when the run ended")
_UNSET = StatusCode.UNSET
_MOST_EMITTERS = 256

# By the identity of the SDK's objects, which are slow to hash. Holding them keeps their ids unique.
_emitters: dict[tuple[int, int], tuple[Resource, Scope, object]] = {}


class TimedEvent(Event):
    time: int = 0


class _Codec:
    """`events` holds the SDK's span, since its lists are slow to copy and the bill seldom needs them."""

    def values(self, span: Span, pick: Pick) -> list[Any]:
        return list(pick(span.attributes))

    def events(self, span: Span) -> Sequence[Event]:
        return [TimedEvent(event.name, event.attributes or {}, event.timestamp) for event in span.events.events]

    def with_events(self, spans: Sequence[Span], word: bytes) -> Sequence[Span]:
        return [span for span in spans if span.events.events]


_CODEC = _Codec()


def source_of(span: Span) -> ReadableSpan | None:
    return span.events if isinstance(span.events, ReadableSpan) else None


def as_batches(spans: Iterable[ReadableSpan], *, sampled: bool = False) -> list[Batch]:
    """The spans in their order, with neighbours from one emitter in one batch.

    `sampled` keeps the sampler's threshold. A run sees the dropped spans too, so it has nothing to scale up.
    """
    batches = []
    emitter = None
    for span in spans:
        if (key := (id(span.resource), id(span.instrumentation_scope))) != emitter:
            emitter = key
            resource, scope, _ = _emitters.get(key) or _learn(key, span.resource, span.instrumentation_scope)
            ours: list[Span] = []
            keys: list[Keys] = []
            batches.append(Batch(resource, scope, ours, keys, _CODEC))
        # The SDK's view is a Mapping written in Python; its copy is a plain dict, made in one step.
        attributes = span.attributes.copy()  # type: ignore[attr-defined]
        context, parent, status = span.context, span.parent, span.status
        assert context
        keys.append(tuple(attributes))
        ours.append(
            Span(
                context.trace_id.to_bytes(16).hex(),
                context.span_id.to_bytes(8).hex(),
                parent.span_id.to_bytes(8).hex() if parent else "",
                span.name,
                span.start_time or 0,
                span.end_time or 0,
                context.trace_state.to_header() if sampled else "",
                NO_STATUS
                if status.status_code is _UNSET
                else Status(status.status_code.value, status.description or ""),
                tuple(attributes.values()),
                span,
            )
        )
    return batches


def as_it_stands(span: ReadableSpan) -> Batch:
    """A span that has not ended is cut off now."""
    [batch] = as_batches([span])
    if not (ours := batch.spans[0]).end:
        ours.end, ours.status = time.time_ns(), _UNFINISHED
    return batch


def open_call(span: ReadableSpan) -> tuple[str, OpenCall]:
    """With its span's id."""
    assert span.context
    scope = getattr(span.instrumentation_scope, "name", "")
    return f"{span.context.span_id:016x}", OpenCall(scope, span.start_time or 0, STREAM in (span.attributes or ()))


def _learn(
    key: tuple[int, int], resource: SdkResource, scope: InstrumentationScope | None
) -> tuple[Resource, Scope, object]:
    if len(_emitters) >= _MOST_EMITTERS:
        _emitters.clear()
    ours = Scope(scope.name, scope.version or "") if scope else NO_SCOPE
    found = _emitters[key] = Resource.of(dict(resource.attributes)), ours, (resource, scope)
    return found


def _first(count: int) -> Pick:
    return lambda encoded: [encoded[at] for at in range(count)]


def with_labels(batch: Batch, labels: dict[str, str]) -> Batch:
    """A batch of any format, decoded, with these attributes on the spans that lack them."""
    spans, keys = [], []
    for span, own in zip(batch.spans, batch.keys, strict=True):
        values = batch.codec.values(span, _first(len(own)))
        attributes = labels | dict(zip(own, values, strict=True))
        head = (span.trace_id, span.span_id, span.parent_id, span.name, span.start, span.end, span.trace_state)
        spans.append(Span(*head, span.status, tuple(attributes.values()), batch.codec.events(span)))
        keys.append(tuple(attributes))
    return Batch(batch.resource, batch.scope, spans, keys, DECODED)
