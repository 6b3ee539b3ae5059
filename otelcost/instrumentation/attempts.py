"""One attempt at a paid request, for clients that no official instrumentation is applied to. Each has its own span."""

import sys
import weakref
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any, Self
from urllib.parse import urlsplit

from otelcost.instrumentation import attributes
from otelcost.instrumentation.calls import end_span, may_be_billed, start_call
from otelcost.instrumentation.faults import contained
from otelcost.instrumentation.replies import Reply
from otelcost.instrumentation.scope import AWAITED


class Attempt:
    """Making one raises BudgetExceeded if the run has halted. Its block sends the request."""

    def __init__(self, provider: str, model: str, operation: str, url: str, is_stream: bool) -> None:
        self._start = provider, model, operation, {"server.address": urlsplit(url).hostname or ""}
        self._is_stream = is_stream
        self._handling = sys.exception()  # the caller's own, if it is in an except block
        self.attempt()

    def attempt(self) -> None:
        provider, model, operation, known = self._start
        span = start_call(provider, model, operation, known | ({attributes.STREAM: True} if self._is_stream else {}))
        self.reply = Reply(span, provider, alone=True)
        self._has_ended = False

    def retry(self, error: BaseException | None) -> None:
        """The client is about to send it again, within the block."""
        if error and error is not self._handling:
            self._handling = error
            self.end(error)
            self.attempt()

    def __enter__(self) -> Self:
        self._token = AWAITED.set(self)
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        AWAITED.reset(self._token)
        if error or not self._is_stream:
            self.end(error)

    def read(self, reply: Callable[[], Any]) -> None:
        """`reply` gives the JSON of a response, or of one event. A fault in it leaves the call unpriced."""
        self.reply.may_be_billed = True
        with contained("read a response"), suppress(ValueError):
            if isinstance(data := reply(), dict):
                self.reply.read(data)

    def end(self, error: BaseException | None = None) -> None:
        if not self._has_ended:
            self._has_ended = True
            self.reply.may_be_billed |= may_be_billed(error)
            if self._is_stream and self.reply.may_be_billed:  # what counts is whether its last counts came
                error = None if self.reply.is_counted else error or InterruptedError()
            end_span(self.reply.span, error)

    def end_with(self, stream: object) -> None:
        """At the latest, for a stream that is never read or closed."""
        self.reply.may_be_billed = True
        weakref.finalize(stream, self.end)

    def events[T](self, events: Iterable[T], as_json: Callable[[T], Any]) -> Iterator[T]:
        try:
            for event in events:
                self.read(lambda: as_json(event))  # noqa: B023
                if self.reply.is_counted:  # many callers stop reading here
                    self.end()
                yield event
        finally:
            self.end(sys.exception())

    async def async_events(self, events: AsyncIterator[Any]) -> AsyncIterator[Any]:
        try:
            async for event in events:
                self.read(lambda: event)  # noqa: B023
                if self.reply.is_counted:
                    self.end()
                yield event
        finally:
            self.end(sys.exception())
