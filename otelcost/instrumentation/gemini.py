"""Hooks on google-genai. They sit below its retries and its automatic function calling, so each request is a call."""

import json
import re
import sys
from functools import wraps
from typing import Any

from otelcost.instrumentation.attempts import Attempt
from otelcost.instrumentation.patches import Hook, Method
from otelcost.instrumentation.scope import AWAITED, CURRENT

_PAID = re.compile(
    r"(?:/(?P<model>[^/:]+):(?P<verb>\w*(?:[gG]enerate|[eE]mbed)Contents?|predict\w*)"
    r"|/(?:cachedContents|batchPredictionJobs|interactions))$"
)


def _begin(method: str, url: str, is_stream: bool) -> Attempt | None:
    if method.lower() != "post" or not (paid := _PAID.search(url.partition("?")[0])) or not CURRENT.sees_a_call():
        return None
    provider = "gcp.vertex_ai" if "/publishers/" in url or "/projects/" in url else "gcp.gemini"
    operation = "embeddings" if "mbed" in (paid["verb"] or "") else "generate_content"
    return Attempt(provider, paid["model"] or "", operation, url, is_stream)


def _follow(attempt: Attempt, response: Any, is_stream: bool) -> None:
    if not is_stream:
        attempt.read(lambda: json.loads(response.response_stream[0]))
        return
    attempt.end_with(response)
    segments, async_segments = response.segments, response.async_segments
    response.segments = lambda: attempt.events(segments(), dict)
    response.async_segments = lambda: attempt.async_events(async_segments())


def _sending(send: Method) -> Method:
    @wraps(send)
    def request(client: Any, http_request: Any, stream: bool = False, *args: Any, **kwargs: Any) -> Any:
        if not (attempt := _begin(http_request.method, http_request.url, stream)):
            return send(client, http_request, stream, *args, **kwargs)
        with attempt:
            _follow(attempt, response := send(client, http_request, stream, *args, **kwargs), stream)
        return response

    return request


def _async_sending(send: Method) -> Method:
    @wraps(send)
    async def request(client: Any, http_request: Any, stream: bool = False, *args: Any, **kwargs: Any) -> Any:
        if not (attempt := _begin(http_request.method, http_request.url, stream)):
            return await send(client, http_request, stream, *args, **kwargs)
        with attempt:
            _follow(attempt, response := await send(client, http_request, stream, *args, **kwargs), stream)
        return response

    return request


def _reconnecting(connect: Method) -> Method:
    """With aiohttp, the client sends a request again when its connection drops, and only this shows it."""

    @wraps(connect)
    def session(*args: Any, **kwargs: Any) -> Any:
        if attempt := AWAITED.get():
            attempt.retry(sys.exception())
        return connect(*args, **kwargs)

    return session


def _interacting(send: Method) -> Method:
    """The Interactions API has a client of its own. Its usage is not read, so each request is an unpriced call."""

    @wraps(send)
    def request(sdk: Any, hook_ctx: Any, request: Any, *args: Any, **kwargs: Any) -> Any:
        if attempt := _begin(request.method, str(request.url), False):
            attempt.end()
        return send(sdk, hook_ctx, request, *args, **kwargs)

    return request


HOOKS: dict[str, list[Hook]] = {
    "google.genai._api_client": [
        ("BaseApiClient", "_request_once", _sending),
        ("BaseApiClient", "_async_request_once", _async_sending),
        ("BaseApiClient", "_get_aiohttp_session", _reconnecting),
    ],
    "google.genai._gaos.basesdk": [
        ("BaseSDK", "do_request", _interacting),
        ("AsyncBaseSDK", "do_request_async", _interacting),
    ],
}
