"""What a span is, from the few attributes that thousands of spans share: operation, model, provider."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

import msgspec

from otelcost.core import traits
from otelcost.core.observations import Claim
from otelcost.core.spans import Attributes, Scope
from otelcost.core.tiers import tier_name
from otelcost.dialects import names
from otelcost.dialects.provider_usage import Metered


class Kind(Enum):
    CALL = auto()
    SUM = auto()  # agents, workflows and chains: any usage on them is a total
    TOOL = auto()
    FREE = auto()  # looks like a call, but the provider does not bill it
    UNKNOWN = auto()


def _kinds(kind: Kind, operations: str) -> dict[str, Kind]:
    return dict.fromkeys(operations.split(), kind)


_OPERATIONS = {
    **_kinds(
        Kind.CALL,
        """chat generate_content text_completion realtime_inference completion acompletion responses aresponses
        llm messages chat_model generation call_llm embeddings embedding aembedding""",
    ),
    **_kinds(
        Kind.SUM,
        """invoke_agent invoke_workflow invoke_runner create_agent plan agent_step execute_task
        execute_event_loop_cycle agent chain workflow task retrieval retriever memory parser prompt evaluator
        guardrail span event unknown search_memory create_memory update_memory upsert_memory delete_memory
        create_memory_store delete_memory_store""",
    ),
    **_kinds(Kind.TOOL, "execute_tool tool ai.toolcall"),
    **_kinds(Kind.FREE, "fetch_response count_tokens"),
}
_NEED_A_MODEL = frozenset(("invoke_agent", "agent", "reranker", "rerank"))
_FREE_NAMES = re.compile(
    r"(?:^|[. ])_?(?:a?count_?tokens|InputTokenCountResponse|prepare_chat_with_tools)\b", re.IGNORECASE
)

_PROVIDERS = {
    "vertex_ai": "gcp.vertex_ai",
    "gcp.gen_ai": "gcp.gemini",
    "vertexai": "gcp.vertex_ai",
    "gemini": "gcp.gemini",
    "google": "gcp.gemini",
    "az.ai.openai": "azure.ai.openai",
    "azure": "azure.ai.openai",
    "az.ai.inference": "azure.ai.inference",
    "xai": "x_ai",
    "mistral_ai": "mistral",
    "mistralai": "mistral",
    "aws": "aws.bedrock",
    "bedrock": "aws.bedrock",
    "amazon-bedrock": "aws.bedrock",
    # As the Vercel AI SDK names them, with their API.
    "anthropic.messages": "anthropic",
    **dict.fromkeys(("openai.chat", "openai.responses", "openai.embedding"), "openai"),
    "google.generative-ai": "gcp.gemini",
    # Frameworks that name themselves where the provider belongs.
    **dict.fromkeys(("strands-agents", "gcp.vertex.agent", "langchain", "langgraph"), ""),
    "microsoft.agent_framework": "",
}
_LONGEST_NAME = 512


@dataclass(slots=True)
class Description:
    """An emitter's rules may change any field. One description serves every span that looks the same."""

    name: str
    emitter: Scope
    facts: Mapping[str, Any]  # the descriptive attributes, with their values
    keys: frozenset[str]  # every attribute on the span that some dialect knows
    counted: frozenset[str]  # the units that those give
    scope: str  # spans of different scopes may be copies of one call
    kind: Kind = Kind.UNKNOWN
    model: str = ""
    request_model: str = ""
    provider: str = ""
    tier: str = ""
    traits: int = 0
    excluded: int = 0  # counts.CACHE and counts.REASONING
    estimates_cost: bool = False
    cannot_know_charge: bool = False  # it is a library, and the provider tells nobody what a call cost
    sign: int = 0  # the traits that it has if it claims nothing: an agent is nothing without a model
    # Set once the rules have run.
    may_claim: bool = True
    is_simple: bool = False  # its counts are all that there is to read
    # For what differs from span to span.
    is_free: Callable[[Attributes], bool] | None = None
    more_usage: Callable[[Attributes], Metered | None] | None = None
    amend: Callable[[Claim, Attributes], None] | None = None
    replies: tuple[str, ...] = ()  # attributes that may hold the provider's reply
    reads: tuple[str, ...] = ()  # usage-like attributes that the emitter's rules account for

    def text(self, *keys: str) -> str:
        for key in keys:
            if key in self.facts and (found := as_text(self.facts[key])):
                return found
        return ""

    @property
    def has_finish_reason(self) -> bool:
        return not self.keys.isdisjoint(names.FINISH_REASONS)

    @property
    def has_cache_counts(self) -> bool:
        return "cache_read" in self.counted or "cache_write" in self.counted


def describe(
    name: str, emitter: Scope, facts: Mapping[str, Any], keys: frozenset[str], counted: frozenset[str]
) -> Description:
    """The reading that the conventions give, before any emitter's own rules."""
    span = Description(name, emitter, facts, keys, counted, emitter.name)
    operations = [span.text(key).lower() for key in names.OPERATION]
    span.kind = next((_OPERATIONS[each] for each in operations if each in _OPERATIONS), Kind.UNKNOWN)
    span.sign = 0 if _NEED_A_MODEL.isdisjoint(operations) else traits.AGENT_SIGN
    span.request_model = _model(span.text(*names.REQUEST_MODEL))
    span.model = _model(span.text(*names.RESPONSE_MODEL)) or span.request_model
    span.provider = provider_name(span.text(*names.PROVIDER))
    span.tier = "fast" if span.text(*names.SPEED) == "fast" else tier_name(span.text(*names.TIER))
    span.estimates_cost = span.text(names.COST_SOURCE) == "local"

    if span.kind is Kind.UNKNOWN and not any(operations):
        if not keys.isdisjoint(names.TOOL_NAME):
            span.kind = Kind.TOOL
        elif not keys.isdisjoint(names.AGENT_NAME) and not span.model:
            span.kind = Kind.SUM
        elif name.startswith("chat ") and not span.model and not keys.isdisjoint(names.GEN_AI["input"]):
            span.kind = Kind.CALL
    if span.kind is not Kind.TOOL and _FREE_NAMES.search(name):
        span.kind = Kind.FREE
    if any(span.text(key).lower() == "true" for key in names.NOT_BILLED):
        span.kind = Kind.FREE
    if any("embed" in each for each in (*operations, span.model.lower())):
        span.traits |= traits.EMBEDDING
    if not keys.isdisjoint(names.REPLY_SIGNS):
        span.traits |= traits.REPLIED
    return span


def as_text(value: Any) -> str:
    if isinstance(value, str):
        # MLflow and Langfuse write every value as JSON text, so strings keep their quotes.
        return value[1:-1] if value[:1] == '"' == value[-1:] else value
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    if isinstance(value, list | tuple | dict):
        return msgspec.json.encode(value, enc_hook=str).decode()
    return "" if value is None else str(value)


def provider_name(name: str) -> str:
    name = name.lower()
    return _PROVIDERS.get(name, name)[:_LONGEST_NAME]


def _model(name: str) -> str:
    name = name.strip()[:_LONGEST_NAME]
    return "" if name.lower() in ("unknown", "none", "null") else name
