"""Marks that a model was called, or that calls were sampled away, on spans that have no usage of their own."""

import re
from collections.abc import Callable, Sequence
from typing import Any

from otelcost.core import traits
from otelcost.core.observations import Claim, Labels
from otelcost.core.spans import Attributes
from otelcost.dialects.counts import as_number

URL = ("url.full", "http.url")
# Each with how its value gives the share of traces that were kept.
SAMPLING: dict[str, Callable[[float], float]] = {
    **dict.fromkeys(("sampling.adjusted_count", "SampleRate"), lambda one_in: 1 / one_in),
    **dict.fromkeys(
        ("sampling.probability", "sampler.param", "sentry.sample_rate", "_dd.rule_psr", "_dd.agent_psr"), float
    ),
    "_MS.sampleRate": lambda percent: percent / 100,
}

_ALL = 1 << 56
_THRESHOLD = re.compile(r"(?:^|,)\s*ot=(?:[^,]*;)?(?:th:([0-9a-f]{1,14})|p:(\d{1,2}))\s*(?:[;,]|$)")
_ENDPOINT = re.compile(
    r"""/(?: chat/completions | v1/(?:completions|embeddings|responses|messages|rerank) | openai/responses
           | deployments/[^/]+/(?:completions|embeddings) | models/embeddings
           | model/[^/]+/(?:invoke|invoke-with-response-stream|converse|converse-stream)
           | [^/]+:(?:generateContent|streamGenerateContent|embedContent|batchEmbedContents|(?:streamR|r)awPredict)
         )(?:\?|$)""",
    re.VERBOSE,
)
_ENDPOINT_ENDS = (
    *("completions", "embeddings", "responses", "messages", "rerank", "invoke", "converse", "-stream"),
    *("Content", "Contents", "Predict"),
)
_MAY_SERVE_CLAUDE = re.compile(
    r"anthropic|claude|llm|gateway|proxy|model|inference|router|\b(?:gen)?ai\b|//(?:localhost|127\.0\.0\.1)"
)
_SENDS_TEXTS = re.compile(r"sms|whatsapp|mail|notif")
_PROVIDER = re.compile(r"open_?ai|anthropic|gemini|bedrock|mistral|cohere|groq", re.IGNORECASE)
_METHOD_OF_A_CLIENT = re.compile(r"chat|completion|messages|embed|generate|prompt|responses", re.IGNORECASE)
_STATUS = ("http.response.status_code", "http.status_code")
_METHOD = ("http.request.method", "http.method", "method")


def sign(scope: str, resource: int, kind: int, labels: Labels | None) -> Claim:
    return Claim(f"{scope} (no usage)", resource, kind | traits.UNSURE | traits.NO_USAGE, resource_labels=labels)


def is_model_endpoint(url: str) -> bool:
    # Many services that send texts have this path.
    if "/v1/messages" in url and (_SENDS_TEXTS.search(url) or not _MAY_SERVE_CLAUDE.search(url)):
        return False
    return url.partition("?")[0].endswith(_ENDPOINT_ENDS) and _ENDPOINT.search(url) is not None


def names_a_client(name: str) -> bool:
    """As `OpenAiChatPromptDriver.run()` does. A route may be named after a provider and call none."""
    return "/" not in name and bool(_PROVIDER.search(name) and _METHOD_OF_A_CLIENT.search(name))


def was_served(request: Attributes) -> bool:
    is_post = str(request.get(*_METHOD) or "POST").upper() == "POST"
    return is_post and not request.span.status.is_error and (as_number(request.get(*_STATUS)) or 0) < 300


def threshold_in_state(trace_state: str) -> int:
    """The sampler's rejection threshold, out of 2^56."""
    if not (found := _THRESHOLD.search(trace_state)):
        return 0
    return int(found[1].ljust(14, "0"), 16) if found[1] else _threshold(2.0 ** -int(found[2]))


def threshold_in_attributes(marks: Sequence[tuple[str, int]], values: list[Any]) -> int:
    return max(_threshold(SAMPLING[key](given)) if (given := as_number(values[at])) else 0 for key, at in marks)


def _threshold(kept: float) -> int:
    return min(max(_ALL - round(_ALL * min(kept, 1)), 0), _ALL - 1)
