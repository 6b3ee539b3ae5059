"""Label each span with its role, and hand it to the runs in which it began."""

import threading
from collections.abc import Iterator
from functools import partial
from typing import Any

from msgspec import Struct
from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.sdk.trace import ReadableSpan, Span, SpanProcessor

from otelcost.instrumentation import attributes, repeats
from otelcost.instrumentation.faults import log_fault
from otelcost.instrumentation.scope import AWAITED, CURRENT, HELD, Payer, Scope

REPLY = "_otelcost_reply"  # the Python attribute that leads from a span, or an HTTP response, to its Reply


class Open(Struct):
    span: Span
    scope: Scope
    thread: int
    held: object


class Router(SpanProcessor):
    def __init__(self) -> None:
        # By the identity of the span's context, which its ended copy shares.
        self._open: dict[int, Open] = {}

    def on_start(self, span: Span, parent_context: Context | None = None) -> None:
        if exchange := AWAITED.get():  # the client's own span of the request, if it makes one
            setattr(span, REPLY, exchange.reply)
        scope = CURRENT.get()
        if scope or exchange or CURRENT.is_instrumented or id(span.parent) in self._open:
            self.watch_the_end(span)
        if not scope:
            # Some libraries write a call's span afterwards, from a thread of their own.
            parent = self._open.get(id(span.parent))
            if not parent:
                return
            scope = parent.scope
        self._open[id(span.context)] = Open(span, scope, threading.get_ident(), HELD.get())
        for name, value in scope.labels.items():
            span.set_attribute(name, value)
        for run in scope.runs:
            run.begin(span)

    def watch_the_end(self, span: Span) -> None:
        """The SDK has no public hook at which a span that is ending can still be changed."""
        if "end" not in vars(span):
            span.end = partial(self._end, span)  # type: ignore[method-assign]

    def _end(self, span: Span, *args: Any, **kwargs: Any) -> None:
        vars(span).pop("end", None)
        try:
            if reply := vars(span).pop(REPLY, None):
                reply.amend(span)
            elif repeats.LATEST:  # another instrumentation's copy must keep the id of its call
                response_id = (span.attributes or {}).get(attributes.RESPONSE_ID)
                if isinstance(response_id, str) and (numbered := repeats.LATEST.get(response_id)):
                    span.set_attribute(attributes.RESPONSE_ID, numbered)
        except Exception as error:
            log_fault("finish a span", error)
        span.end(*args, **kwargs)

    def on_end(self, span: ReadableSpan) -> None:
        context = span.context
        if not (begun := self._open.get(id(context))):
            return
        scope = begun.scope
        scope.last_span = context
        for run in scope.runs:
            run.take(span)
        # Only now, so that no other thread finds the call neither in flight nor counted.
        del self._open[id(context)]

    def forget(self) -> None:
        """In a fork, whose open spans are its parent's."""
        self._open.clear()

    def sees(self, span: trace.Span) -> bool:
        return id(span.get_span_context()) in self._open

    def open_in(self, run: Payer) -> Iterator[Open]:
        return (each for each in self._open.copy().values() if run in each.scope.runs)


ROUTER = Router()
