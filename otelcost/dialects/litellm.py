"""LiteLLM, which fills in whatever the provider did not say: response ids, costs and even token counts."""

import re

from otelcost.core import traits
from otelcost.core.model_names import FAMILY
from otelcost.core.observations import Claim
from otelcost.core.spans import Attributes
from otelcost.dialects import names, payloads
from otelcost.dialects.description import Description, Kind, provider_name

_STREAMING, _ROUTE = "llm.is_streaming", "metadata.user_api_key_request_route"
FACTS = (_STREAMING, _ROUTE)

_OPENAI_MODEL = re.compile(r"gpt-\d|o\d|chatgpt")


def rules(span: Description) -> None:
    span.estimates_cost = True
    if span.name == "raw_gen_ai_request":
        _raw_request(span)
        return
    span.traits |= traits.MADE_UP_ID | (traits.GATEWAY if span.text(_ROUTE) else 0)
    failed = names.ERROR_TYPE in span.keys
    if failed:  # a refusal has an id too
        span.traits &= ~traits.REPLIED
    if span.text(_STREAMING).lower() != "true":
        return
    if failed:
        span.amend = _broken_stream
    elif _OPENAI_MODEL.match(FAMILY[span.model]):
        span.amend = _stream_without_usage


def _raw_request(span: Description) -> None:
    span.kind = Kind.CALL
    for key in span.facts:
        if (raw := payloads.LITELLM_RAW.fullmatch(key)) and raw[2] == "model":
            span.model, span.provider = span.text(key), provider_name(raw[1])


def _broken_stream(claim: Claim, attributes: Attributes) -> None:
    if claim.usage.output:
        claim.traits |= traits.GUESSED


def _stream_without_usage(claim: Claim, attributes: Attributes) -> None:
    # OpenAI's own counts always come with details. Other hosts' may not, so there this proves nothing.
    if "'prompt_tokens_details': None" in str(attributes.get("metadata.usage_object")):
        claim.traits |= traits.GUESSED
