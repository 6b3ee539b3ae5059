"""One paid request of the OpenAI or Anthropic client: its budget check, its span and its reply."""

import json
import re
import sys
import time
import weakref
from typing import Any

from opentelemetry import trace
from opentelemetry.sdk.trace import ReadableSpan

from otelcost.core.memo import Memo
from otelcost.instrumentation import attributes, providers
from otelcost.instrumentation.budget import BudgetExceeded
from otelcost.instrumentation.calls import end_span, may_be_billed, start_call
from otelcost.instrumentation.faults import contained, log_fault
from otelcost.instrumentation.patches import Method
from otelcost.instrumentation.replies import Reply
from otelcost.instrumentation.router import REPLY, ROUTER
from otelcost.instrumentation.scope import AWAITED, CURRENT, check_budgets
from otelcost.instrumentation.usage_chunks import ask_for_usage

_PAID = (
    (re.compile(r"(?:/chat/completions|/responses(?:/compact)?|^/v1/messages)$"), "chat"),
    (re.compile(r"/embeddings$"), "embeddings"),
    (re.compile(r"/complet(?:e|ions)$"), "text_completion"),
    (
        re.compile(r"(?:/images/\w+|/audio/(?:speech|trans\w+)|/videos|^/batches|/messages/batches)$"),
        "generate_content",
    ),
)
_OPERATIONS: Memo[str, str] = Memo(
    lambda url: next((operation for path, operation in _PAID if path.search(url.partition("?")[0])), "")
)
_REQUEST = (attributes.OPERATION, attributes.PROVIDER, attributes.REQUEST_MODEL, "server.address")
_RAW_RESPONSE = "X-Stainless-Raw-Response"
_OFFICIAL = "opentelemetry.instrumentation.genai."

SETTINGS = {"stream_usage": True}


class Exchange:
    """One paid request, from before it leaves until its response is handed to the caller."""

    result: Any = None
    _attempted_at = 0
    _is_unanswered = False  # an attempt has left, and we have not been told what became of it

    def __init__(self, library: str, operation: str, client: Any, options: Any, stream: bool) -> None:
        span = trace.get_current_span()
        body = options.json_data if isinstance(options.json_data, dict) else {}
        self._owns_span = not _is_ours_to_use(span, library)
        if self._owns_span:
            model = body.get("model")
            server = {"server.address": client.base_url.host}
            span = start_call(library, model if isinstance(model, str) else "", operation, server)
        else:
            check_budgets()
        raw = options.headers.get(_RAW_RESPONSE) if options.headers else None
        self._stream = stream or raw == "stream"
        self.reply = Reply(span, library, alone=self._owns_span or stream or bool(raw))
        if stream:
            span.set_attribute(attributes.STREAM, True)
            # A caller that reads the raw bytes would see the extra chunk.
            if SETTINGS["stream_usage"] and raw != "stream" and options.url.endswith("/completions"):
                self.reply.hides_usage = ask_for_usage(options, body)
        self._handling = sys.exception()  # the caller's own, if it is in an except block

    def __enter__(self) -> None:
        self._token = AWAITED.set(self)

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        AWAITED.reset(self._token)
        if error:
            with contained("trace an error"):
                self._fail(error)
        else:
            self.reply.may_be_billed = True
            if self.reply.alone:
                self._finish(self.result)

    def _fail(self, error: BaseException) -> None:
        is_garbled = self._is_unanswered and isinstance(error, json.JSONDecodeError | UnicodeDecodeError)
        self.reply.may_be_billed |= is_garbled or may_be_billed(error)
        if self._owns_span:
            end_span(self.reply.span, error)

    def attempt(self) -> None:
        """The request is about to leave: for the first time, as a retry, or because a middleware sends it again."""
        if self._is_unanswered:
            self._lose_attempt(None)
        if self._attempted_at:
            check_budgets()
        self._is_unanswered, self._attempted_at = True, time.time_ns()

    def retry(self, error: BaseException | None) -> None:
        if error is not self._handling and may_be_billed(error):
            self._lose_attempt(error)
        self._is_unanswered = False

    def _lose_attempt(self, error: BaseException | None) -> None:
        """One span covers a call and all its attempts, which would hide one that may have been billed."""
        span, self._is_unanswered, self.reply.may_be_billed = self.reply.span, False, False
        if not isinstance(span, ReadableSpan):
            return
        with contained("trace a retry", vital=True):
            known = {name: value for name, value in (span.attributes or {}).items() if name in _REQUEST}
            parent = trace.set_span_in_context(trace.NonRecordingSpan(span.parent or trace.INVALID_SPAN_CONTEXT))
            # A sibling from the same scope is never taken for a copy of the call.
            tracer = providers.join().get_tracer(getattr(span.instrumentation_scope, "name", ""))
            end_span(
                tracer.start_span(span.name, parent, span.kind, known, start_time=self._attempted_at),
                error,
                lost=True,
            )

    def _finish(self, result: Any) -> None:
        with contained("read a response"):
            response = getattr(result, "http_response", None) or (result.response if self._stream else None)
            if self._stream:
                setattr(response, REPLY, self.reply)
                if self._owns_span:
                    _end_on_close(response, self.reply.span)
                return
            if response is not None and "json" in response.headers.get("content-type", ""):
                self.reply.read(response.json())
        if self._owns_span:
            end_span(self.reply.span, None)


def _is_ours_to_use(span: trace.Span, library: str) -> bool:
    """Whether the official instrumentation began this span for this very request."""
    if not isinstance(span, ReadableSpan) or getattr(span.instrumentation_scope, "name", "") != _OFFICIAL + library:
        return False
    if span.end_time or ((reply := getattr(span, REPLY, None)) and reply.span is span):
        return False
    # In a run, a span on some provider that we have not joined would escape the budget.
    return not CURRENT.runs() or ROUTER.sees(span)


def _end_on_close(response: Any, span: trace.Span) -> None:
    """Or when a stream that was never closed is collected."""
    end = weakref.finalize(response, end_span, span, None)

    def ending(close: Method) -> Method:
        def close_and_end() -> Any:
            end()
            return close()

        return close_and_end

    response.close, response.aclose = ending(response.close), ending(response.aclose)


class Unpaid:
    """Any other request. One that a middleware makes in the middle of a paid one is no attempt of that."""

    result: Any = None

    def __enter__(self) -> None:
        self._token = AWAITED.set(None)

    def __exit__(self, *error: object) -> None:
        AWAITED.reset(self._token)


def begin(library: str, client: Any, options: Any, stream: bool) -> Exchange | Unpaid:
    try:
        if operation := _operation(options):
            return Exchange(library, operation, client, options, stream)
    except BudgetExceeded:
        raise
    except Exception as error:
        log_fault("trace a request", error)
    return Unpaid()


def before_sending(library: str, options: Any) -> None:
    if exchange := AWAITED.get():
        exchange.attempt()
    elif operation := _operation(options):
        # It came by a way that we do not follow, so its reply will not be read: an unpriced call.
        start_call(library, "", operation).end()


def _operation(options: Any) -> str:
    operation = _OPERATIONS[str(options.url)] if options.method == "post" else ""
    return operation if operation and CURRENT.sees_a_call() else ""


def reply_to(response: Any) -> Reply | None:
    return getattr(response, REPLY, None) or getattr(AWAITED.get(), "reply", None)
