"""The attributes that we write. Where the dialects read one, this is their preferred spelling."""

import os
from collections.abc import Mapping
from typing import Any

from otelcost.core import traits
from otelcost.core.units import UNITS
from otelcost.dialects import names
from otelcost.dialects.provider_usage import Metered

OPERATION = "gen_ai.operation.name"
PROVIDER = "gen_ai.provider.name"
REQUEST_MODEL = "gen_ai.request.model"
STREAM = "gen_ai.request.stream"
RESPONSE_MODEL = "gen_ai.response.model"
RESPONSE_ID = "gen_ai.response.id"
COST = "gen_ai.usage.cost.amount"
RAW_USAGE = "gen_ai.usage.raw"
INPUT, OUTPUT, TOTAL = names.GEN_AI["input"][0], names.GEN_AI["output"][0], names.GEN_AI["total"][0]

EVALUATION_EVENT = "gen_ai.evaluation.result"
EVALUATION_NAME = "gen_ai.evaluation.name"
SCORE = "gen_ai.evaluation.score.value"
SCORE_LABEL = "gen_ai.evaluation.score.label"
EXPLANATION = "gen_ai.evaluation.explanation"

INTERRUPTED = "interrupted"  # an error.type that the dialects take to mean "may have been billed"

_MODEL_OPERATIONS = ("chat", "embeddings", "text_completion", "generate_content")
_DETAILS = [unit for unit in UNITS if unit.name not in ("input", "output")]
_TIERS = {"openai": "openai.response.service_tier", "anthropic": "anthropic.response.service_tier"}


def is_model_call(attributes: Mapping[str, Any] | None) -> bool:
    if attributes is None:
        return False
    return attributes.get(OPERATION) in _MODEL_OPERATIONS or attributes.get("openinference.span.kind") == "LLM"


def records_content() -> bool:
    return os.environ.get("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "").upper().startswith("SPAN_")


def counts(metered: Metered) -> dict[str, Any]:
    """A count that the provider did not give stays absent, since it is not zero."""
    found = {}
    if not metered.traits & traits.NO_INPUT:
        found[INPUT] = metered.usage.input
    if not metered.traits & traits.NO_OUTPUT:
        found[OUTPUT] = metered.usage.output
    return found


def details(metered: Metered) -> dict[str, Any]:
    usage = metered.usage
    found = {}
    for unit in _DETAILS:
        count = getattr(usage, unit.name)
        # Where most emitters leave a count out, a zero that the provider gave is news.
        is_stated = metered.traits & unit.stated_by and getattr(usage, unit.part_of[0])
        if count != unit.default or is_stated:
            found[names.GEN_AI[unit.name][0]] = count
    return found if metered.cost is None else found | cost(metered.cost)


def cost(usd: float) -> dict[str, Any]:
    return {COST: usd, names.COST_CURRENCY: "USD", names.COST_SOURCE: "provider"}


def tier(provider: str) -> str:
    return _TIERS.get(provider, "gen_ai.response.service_tier")
