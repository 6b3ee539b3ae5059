"""Put what a provider's response says about its cost on a span."""

import dataclasses
import json
from collections.abc import Mapping
from enum import Enum
from typing import Any

from opentelemetry.sdk.trace import Span as SdkSpan
from opentelemetry.trace import Span, Status, StatusCode

from otelcost.core import traits
from otelcost.core.tiers import tier_name
from otelcost.dialects import names
from otelcost.dialects.provider_usage import first, part, read_usage
from otelcost.instrumentation import attributes, repeats
from otelcost.instrumentation.router import REPLY, ROUTER
from otelcost.instrumentation.scope import CURRENT

_USAGE = ("usage", "usageMetadata", "usage_metadata")
_MODEL = ("model", "modelVersion", "model_version")
_ID = ("id", "responseId", "response_id")
_FIELDS = (*_USAGE, *_MODEL, *_ID, "type", "service_tier", "serviceTier", "ResponseMetadata")
_INPUT_COUNTS = ("prompt_tokens", "input_tokens", "inputTokens", "promptTokenCount", "prompt_token_count")
_ORDINARY = frozenset(
    ("prompt_tokens", "completion_tokens", "total_tokens", "prompt_tokens_details", "completion_tokens_details")
)
_ORDINARY_DETAILS = frozenset(("cached_tokens", "cache_write_tokens", "audio_tokens", "text_tokens", "image_tokens"))
_MOST_DEPTH = 8
_ERROR = StatusCode.ERROR


class Reply:
    """Reads a whole response, or the events of a stream in turn.

    `alone` is for a span that gets its counts, model and id from nowhere else.
    """

    hides_usage = False  # we asked for the stream's last chunk, and the caller does not expect it
    may_be_billed = False  # whatever error the span ends with
    is_counted = False  # the final counts have come
    lacks_output = False  # an Anthropic stream that has given only the placeholder for its output count
    _whole: dict[str, Any] | None = None  # a response whose counts were left to the official instrumentation
    _usage: Mapping[str, Any] = {}
    _id = ""

    def __init__(self, span: Span, provider: str, *, alone: bool, witness: str = "") -> None:
        self.span = span
        self.alone = alone
        self._provider = provider
        self._witness = witness
        self._runs = CURRENT.runs()
        if span.is_recording() and isinstance(span, SdkSpan):
            setattr(span, REPLY, self)
            ROUTER.watch_the_end(span)

    def amend(self, span: SdkSpan) -> None:
        """The last word on a span of this request, as it ends: ours, or one that the client began inside it."""
        if span is self.span:
            if span.status.status_code is _ERROR:
                self._amend_error(span)
            if self.lacks_output:  # the official instrumentation writes the placeholder as if it were the count
                error = (span.attributes or {}).get(names.ERROR_TYPE, attributes.INTERRUPTED)
                span.set_attributes({attributes.OUTPUT: 0, names.ERROR_TYPE: error})
        response_id = span.attributes.get(attributes.RESPONSE_ID)
        if response_id and isinstance(response_id, str):
            self._id = self._id or repeats.number(response_id, self._witness, self._runs)
            if self._id != response_id and self._id.startswith(response_id):
                span.set_attribute(attributes.RESPONSE_ID, self._id)

    def _amend_error(self, span: SdkSpan) -> None:
        if self._whole:  # it was served and billed, and then failed to parse
            self.alone = True
            self.read(self._whole)
        words = [attributes.INTERRUPTED] if self.may_be_billed and not self.is_counted else []
        message = span.status.description
        # An error's message may quote the prompt, the answer or the key.
        if message and message not in words and attributes.records_content():
            words.append(message)
        span._status = Status(_ERROR, ": ".join(words) or None)  # set_status never replaces a message

    def read(self, data: dict[str, Any]) -> None:
        self.may_be_billed = True
        if not self.alone:
            self._whole = data
            if _is_ordinary(data.get("usage")):
                return
        body = part(data, "response", "message", "metadata") if data.keys().isdisjoint(_USAGE) else data
        usage = part(body, *_USAGE)
        if not usage:
            return
        kind = data.get("type")
        if kind == "message_start":
            self.lacks_output = True
            usage = {**usage, "output_tokens": None}
        elif kind == "message_delta":  # its counts are cumulative, and it may leave some out
            self.lacks_output = False
            usage = {**self._usage, **{name: value for name, value in usage.items() if value is not None}}
        self._usage = usage = dict(usage)
        if isinstance(output := body.get("output"), list) and (searches := sum(map(_is_search, output))):
            usage["server_tool_use"] = {"web_search_requests": searches}
        found = self._attributes(body, usage)
        self.is_counted = attributes.OUTPUT in found and not _goes_on(data)
        if found and self.span.is_recording():
            self.span.set_attributes(found)

    def _attributes(self, body: Mapping[str, Any], usage: dict[str, Any]) -> dict[str, Any]:
        metered = read_usage(usage)
        if not metered:
            return {}
        found = attributes.details(metered)
        tier = metered.tier
        if self.alone:
            found |= attributes.counts(metered)
            tier = tier or first(part(body, "serviceTier"), "type") or body.get("service_tier")  # type: ignore[assignment]
            response_id = first(body, *_ID) or part(body, "ResponseMetadata").get("RequestId")
            named = {attributes.RESPONSE_MODEL: first(body, *_MODEL), attributes.RESPONSE_ID: response_id}
            found |= {name: value for name, value in named.items() if value and isinstance(value, str)}
        if tier and isinstance(tier, str) and (self.alone or tier_name(tier)):
            found[attributes.tier(self._provider)] = tier
        # xAI leaves reasoning out of the count that the official instrumentation copies. The total reveals it.
        if metered.usage.output != usage.get("completion_tokens", metered.usage.output):
            found[attributes.TOTAL] = metered.usage.input + metered.usage.output
        if metered.unread or metered.traits & (
            traits.HIDDEN_USAGE | traits.BAD_COUNT | traits.REGIONAL
        ):  # no attribute can say these
            found[attributes.RAW_USAGE] = json.dumps(usage, default=str)
        return found


def _is_ordinary(usage: Any) -> bool:
    """Whether the official instrumentation records all that this usage object says, as it does for most chats."""
    return (
        type(usage) is dict
        and _ORDINARY.issuperset(usage)
        and _ORDINARY_DETAILS.issuperset(usage.get("prompt_tokens_details") or ())
        and usage.get("total_tokens") == (usage.get("prompt_tokens") or 0) + (usage.get("completion_tokens") or 0)
    )


def _goes_on(data: dict[str, Any]) -> bool:
    """Gemini, and some other servers, put running counts in every chunk of a stream."""
    if isinstance(candidates := data.get("candidates"), list):
        return any(isinstance(each, dict) and not each.get("finishReason") for each in candidates)
    choices = data.get("choices")
    return isinstance(choices, list) and any(
        isinstance(each, dict) and "delta" in each and not each.get("finish_reason") for each in choices
    )


def _is_search(item: Any) -> bool:
    """The Responses API bills each search, and lists them only in its output. Opening a page is free."""
    if not isinstance(item, dict) or item.get("type") != "web_search_call":
        return False
    return bool(part(item, "action").get("type", "search") == "search")


def as_data(response: Any) -> dict[str, Any]:
    """The parts of a client's response object that bear on its cost, as the JSON that it came from."""
    is_mapping = isinstance(response, Mapping)
    if any(name in response if is_mapping else hasattr(response, name) for name in _INPUT_COUNTS):
        return {"usage": _plain(response)}  # the usage object was given alone
    if is_mapping:
        return dict(response) | {name: _plain(response[name]) for name in _USAGE if name in response}
    data = {name: _plain(value) for name in _FIELDS if (value := getattr(response, name, None)) is not None}
    if isinstance(output := getattr(response, "output", None), list):
        data["output"] = [_plain(item) for item in output if getattr(item, "type", None) == "web_search_call"]
    for name in ("response", "message"):  # a stream event holds the response
        if data.keys().isdisjoint(_USAGE) and hasattr(inner := getattr(response, name, None), "usage"):
            data[name] = as_data(inner)
    return data


def _plain(value: Any, depth: int = 0) -> Any:
    if isinstance(value, Enum):
        return value.value
    if value is None or isinstance(value, str | int | float) or depth > _MOST_DEPTH:
        return value
    if isinstance(value, list | tuple):
        return [_plain(each, depth + 1) for each in value]
    if hasattr(value, "model_dump"):
        value = value.model_dump(warnings=False)
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        value = dataclasses.asdict(value)
    elif not isinstance(value, Mapping):
        if not hasattr(value, "__dict__"):
            return value
        value = vars(value)
    return {name: _plain(each, depth + 1) for name, each in value.items() if each is not None}
