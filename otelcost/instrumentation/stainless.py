"""Hooks on the OpenAI and Anthropic clients, for what the official instrumentations lack.

They lack a budget, the provider's own cost and some counts, the usage of a chat stream that did
not ask for it, and a span for the other paid endpoints. Both clients are generated from one
template, so the same hooks serve them: the request, each attempt, the decoded response and the stream.
"""

import sys
from functools import partial, wraps
from typing import Any

from otelcost.instrumentation.budget import BudgetExceeded
from otelcost.instrumentation.exchange import before_sending, begin, reply_to
from otelcost.instrumentation.faults import contained, log_fault
from otelcost.instrumentation.patches import Hook, Method
from otelcost.instrumentation.scope import AWAITED
from otelcost.instrumentation.usage_chunks import async_without_usage, without_usage


def hooks(library: str) -> list[Hook]:
    found: list[Hook] = [
        ("_base_client.SyncAPIClient", "request", partial(_request, library)),
        ("_base_client.AsyncAPIClient", "request", partial(_async_request, library)),
        ("_base_client.BaseClient", "_build_request", partial(_sending, library)),
        ("_base_client.BaseClient", "_process_response_data", _reading),
        ("_base_client.SyncAPIClient", "_sleep_for_retry", _retrying),
        ("_base_client.AsyncAPIClient", "_sleep_for_retry", _retrying),
    ]
    if library == "openai":
        found.append(("Stream", "__stream__", partial(_hiding, without_usage)))
        found.append(("AsyncStream", "__stream__", partial(_hiding, async_without_usage)))
    return found


def _request(library: str, send: Method) -> Method:
    @wraps(send)
    def request(client: Any, cast_to: Any, options: Any, *args: Any, **kwargs: Any) -> Any:
        exchange = begin(library, client, options, kwargs.get("stream", False))
        with exchange:
            exchange.result = send(client, cast_to, options, *args, **kwargs)
        return exchange.result

    return request


def _async_request(library: str, send: Method) -> Method:
    @wraps(send)
    async def request(client: Any, cast_to: Any, options: Any, *args: Any, **kwargs: Any) -> Any:
        exchange = begin(library, client, options, kwargs.get("stream", False))
        with exchange:
            exchange.result = await send(client, cast_to, options, *args, **kwargs)
        return exchange.result

    return request


def _sending(library: str, build: Method) -> Method:
    @wraps(build)
    def build_request(client: Any, options: Any, *args: Any, **kwargs: Any) -> Any:
        try:
            before_sending(library, options)
        except BudgetExceeded:
            raise
        except Exception as error:
            log_fault("follow a request", error)
        return build(client, options, *args, **kwargs)

    return build_request


def _retrying(sleep: Method) -> Method:
    @wraps(sleep)
    def before_retry(*args: Any, **kwargs: Any) -> Any:
        if exchange := AWAITED.get():
            with contained("trace a retry"):
                exchange.retry(sys.exception())
        return sleep(*args, **kwargs)

    return before_retry


def _reading(process: Method) -> Method:
    @wraps(process)
    def read(client: Any, *, data: Any, response: Any, **kwargs: Any) -> Any:
        if isinstance(data, dict) and (reply := reply_to(response)):
            try:
                reply.read(data)
            except Exception as error:
                log_fault("read a response", error)
        return process(client, data=data, response=response, **kwargs)

    return read


def _hiding(sift: Method, events: Method) -> Method:
    @wraps(events)
    def chunks(stream: Any) -> Any:
        reply = reply_to(getattr(stream, "response", None))
        return sift(events(stream)) if reply and reply.hides_usage else events(stream)

    return chunks
