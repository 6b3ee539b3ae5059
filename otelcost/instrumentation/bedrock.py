"""A hook on botocore, for Bedrock. It sits below the retries, so each request is a call."""

import io
import json
import re
from collections.abc import Iterator, Mapping
from functools import wraps
from typing import Any
from urllib.parse import unquote

from wrapt import ObjectProxy

from otelcost.instrumentation.attempts import Attempt
from otelcost.instrumentation.patches import Hook, Method
from otelcost.instrumentation.scope import CURRENT

_STREAMS = {"ConverseStream": "stream", "InvokeModelWithResponseStream": "body"}  # and where each has its events
_PAID = {
    "bedrock-runtime": re.compile(r"Converse|InvokeModel|StartAsyncInvoke"),
    "bedrock-agent-runtime": re.compile(r"Invoke|RetrieveAndGenerate|Rerank"),
    "bedrock": re.compile(r"CreateModelInvocationJob"),
}
_MODEL = re.compile(r"/model/([^/]+)/")
# Converse's name for each count, and those that InvokeModel gives it in a header and at the end of a stream.
_COUNTS = {
    "inputTokens": ("input-token-count", "inputTokenCount"),
    "outputTokens": ("output-token-count", "outputTokenCount"),
    "cacheReadInputTokens": ("cache-read-input-token-count", "cacheReadInputTokenCount"),
    "cacheWriteInputTokens": ("cache-write-input-token-count", "cacheWriteInputTokenCount"),
}


def _sending(send: Method) -> Method:
    @wraps(send)
    def get_response(endpoint: Any, request: Any, operation_model: Any, *args: Any, **kwargs: Any) -> Any:
        name, paid = operation_model.name, _PAID.get(operation_model.service_model.service_name)
        if not paid or not paid.match(name) or not CURRENT.sees_a_call():
            return send(endpoint, request, operation_model, *args, **kwargs)
        model = unquote(found[1]) if (found := _MODEL.search(request.url)) else ""
        operation = "embeddings" if "embed" in model else "chat"
        with Attempt("aws.bedrock", model, operation, request.url, name in _STREAMS) as attempt:
            answer, error = result = send(endpoint, request, operation_model, *args, **kwargs)
            if error or answer[0].status_code >= 300:
                attempt.end(error or type(answer[1].get("Error", {}).get("Code") or "ClientError", (Exception,), {})())
            else:
                _follow(attempt, name, answer[1])
        return result

    return get_response


def _follow(attempt: Attempt, name: str, response: dict[str, Any]) -> None:
    about: dict[str, Any] = {key: response[key] for key in ("ResponseMetadata", "serviceTier") if key in response}
    if key := _STREAMS.get(name):
        response[key] = _Events(response[key], attempt, about)
        attempt.end_with(response[key])
    elif name == "InvokeModel":
        attempt.reply.may_be_billed = True
        body = response["body"].read()
        response["body"] = type(response["body"])(io.BytesIO(body), len(body))
        attempt.read(lambda: about | _usage_of_a_body(body, response["ResponseMetadata"]["HTTPHeaders"]))
    else:
        attempt.read(lambda: response)


def _usage_of_a_body(body: bytes, headers: Mapping[str, str]) -> dict[str, Any]:
    """Each model has a body of its own. Only Anthropic's says more than the headers do."""
    if b'"input_tokens"' in body and (reply := json.loads(body)).get("type") == "message":
        return {"id": reply.get("id"), "usage": reply["usage"]}
    found = {name: headers.get(f"x-amzn-bedrock-{header}") for name, (header, _) in _COUNTS.items()}
    return {"usage": _usage({name: int(count) for name, count in found.items() if count})}


def _usage(counts: dict[str, int]) -> dict[str, int]:
    """Bedrock gives cache counts whenever there are any."""
    return counts and {"cacheReadInputTokens": 0, "cacheWriteInputTokens": 0} | counts


class _Events(ObjectProxy):  # type: ignore[misc, type-arg, unused-ignore]
    def __init__(self, stream: Any, attempt: Attempt, about: dict[str, Any]) -> None:
        super().__init__(stream)
        self._self_attempt, self._self_about = attempt, about

    def __iter__(self) -> Iterator[Any]:
        # Not an expression, since a stream that nothing refers to ends its call.
        yield from self._self_attempt.events(self.__wrapped__, self._as_json)

    def close(self) -> None:
        self._self_attempt.end()
        self.__wrapped__.close()

    def _as_json(self, event: dict[str, Any]) -> object:
        if "chunk" not in event:
            return self._self_about | event.get("metadata", {})
        chunk = json.loads(event["chunk"]["bytes"])
        if chunk.get("type") == "message_start":  # without its model, which lacks the region that sets the price
            return chunk | {"message": chunk["message"] | {"model": None}}
        if metrics := chunk.get("amazon-bedrock-invocationMetrics"):
            counts = {name: metrics[field] for name, (_, field) in _COUNTS.items() if field in metrics}
            return self._self_about | {"usage": _usage(counts)}
        return chunk if chunk.get("type") == "message_delta" else None


HOOKS: list[Hook] = [("Endpoint", "_get_response", _sending)]
