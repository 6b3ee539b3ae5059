"""Where an emitter departs from the conventions. One that follows them needs no entry."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from msgspec.structs import replace

from otelcost.core import traits
from otelcost.core.observations import Claim
from otelcost.core.records import is_record_scope
from otelcost.core.spans import Attributes
from otelcost.core.teaching import IGNORE
from otelcost.core.times import QUICKEST_REQUEST
from otelcost.core.token_metrics import IS_CUMULATIVE
from otelcost.dialects import claude, coding_agents, litellm, names, streams, vercel
from otelcost.dialects.counts import CACHE, REASONING, as_count
from otelcost.dialects.description import Description, Kind, as_text, provider_name
from otelcost.dialects.scopes import CLAUDE_CODE, LLAMAINDEX_CALL, OPENINFERENCE, OTEL

_AUTOMATIC_TOOL_CALL = "message.tool_calls.0.tool_call.function.name"
LLAMAINDEX_TOOL = "FunctionTool.task"  # the tool's own name is only in its result

_MLFLOW_REPLY = "mlflow.spanOutputs"
_REPLY_ID = re.compile(r'\{"id": ?"((?:msg_|resp_|chatcmpl-)[\w-]{1,200})"')


@dataclass(frozen=True)
class Emitter:
    """An emitter is known by its scope, or by a marker attribute if it writes on spans of any scope."""

    rules: Callable[[Description], None]
    scopes: tuple[str, ...] = ()  # prefixes
    markers: tuple[str, ...] = ()
    facts: tuple[str, ...] = ()  # more attributes for `rules` to read: short ones, with few values
    sees_bare_spans: bool = False
    units: tuple[tuple[str, str], ...] = ()  # its own names for counts, as under `emitters` in the config


def _bedrock(span: Description) -> None:
    span.provider = "aws.bedrock"
    span.excluded |= CACHE
    # Of Bedrock's replies, only InvokeModel's have an id.
    if span.text("rpc.method").startswith("InvokeModel") or "gen_ai.response.id" in span.keys:
        _omits_cache(span)


def _omits_cache(span: Description) -> None:
    if not span.has_cache_counts and not span.traits & traits.EMBEDDING:
        span.traits |= traits.OMITS_CACHE


def _official_stream(span: Description) -> None:
    if span.text("gen_ai.request.stream") == "true":
        streams.needs_finish_reason(span)


def _openllmetry_anthropic(span: Description) -> None:
    # Streams add the provisional output count to the final one.
    span.traits |= traits.OUTPUT_INFLATED
    _omits_cache(span)


def _openllmetry_langchain(span: Description) -> None:
    if span.provider == "anthropic":  # cache writes are recorded as 0
        span.traits |= traits.OMITS_WRITES


def _openllmetry_gemini(span: Description) -> None:
    span.excluded |= REASONING


def _openinference_openai(span: Description) -> None:
    if span.name.lower() == "response":
        span.is_free = _asks_for_nothing


def _openinference_anthropic(span: Description) -> None:
    if "llm.response.model_name" in span.keys:  # some versions without this never record a finish reason
        streams.needs_finish_reason(span)
    elif not span.has_finish_reason:
        span.amend = partial(streams.check_reply, "output.value")


def _openinference_gemini(span: Description) -> None:
    if _AUTOMATIC_TOOL_CALL in span.keys:  # the client ran tools and asked again, and only the last round is counted
        span.traits |= traits.HIDDEN_USAGE
    if span.name.lower().endswith("stream") and not span.has_finish_reason:
        span.amend = partial(streams.check_reply, "output.value")


def _asks_for_nothing(attributes: Attributes) -> bool:
    return bool(attributes.get("llm.invocation_parameters") == "{}")


# The first four claim to be chats with gpt-4o.
_OPENLIT_FREE = ("responses.retrieve", "responses.cancel", "responses.token_count", "chat.messages.list", "moderation")


def _openlit(span: Description) -> None:
    span.estimates_cost = True
    library = provider_name(span.emitter.name.rpartition(".")[2] or span.provider)
    if library in ("anthropic", "aws.bedrock"):
        span.excluded |= CACHE
    elif library in ("google_ai_studio", "gcp.gemini", "gcp.vertex_ai"):
        span.excluded |= REASONING
    elif library == "openai" and span.text("gen_ai.request.stream") == "true" and not span.has_cache_counts:
        span.traits |= traits.GUESSED
    elif span.emitter.name.endswith("langchain") and span.provider == "anthropic":
        # The cache is in no count, and recorded as 0.
        span.amend = partial(_if_none, "cache_read", traits.OMITS_INPUT)
    operation, _, model = span.name.partition(" ")
    if operation in _OPENLIT_FREE:
        span.kind = Kind.FREE
    elif operation in ("chat", "embeddings") and not span.model:  # a failed call has only its name
        span.kind, span.model, span.request_model = Kind.CALL, model, model


def _openlit_js(span: Description) -> None:
    span.estimates_cost = True
    is_stream = span.text("gen_ai.request.is_stream") == "true"
    is_a_record = is_record_scope(span.scope)  # which names neither its provider nor its stream
    if "instrumentation-anthropic" in span.emitter.name or (is_a_record and span.model.startswith("claude")):
        span.excluded |= CACHE
        span.traits |= traits.OUTPUT_INFLATED if is_stream or is_a_record else 0
    elif is_stream and not span.has_cache_counts:
        span.traits |= traits.GUESSED


def _logfire(span: Description) -> None:
    span.estimates_cost = True
    span.provider = span.provider or span.emitter.name.removeprefix("logfire.")
    record = span.text("logfire.span_type")
    if record == "pending_span":
        span.kind = Kind.FREE
    elif "api call to" in span.name.lower():
        url = span.text("url")
        free = any(path in url for path in ("count_tokens", "input_tokens", "/responses/resp_", "/moderations"))
        span.kind = Kind.FREE if free else Kind.UNKNOWN
    elif span.kind is Kind.UNKNOWN and "request_data" in span.keys:
        span.kind = Kind.CALL
    if record == "log":
        span.traits |= traits.STREAM_LOG
        span.scope += " (stream log)"
        if span.provider == "anthropic" and "gen_ai.response.id" in span.keys:  # older logs have no id and no reason
            streams.needs_finish_reason(span)
    elif not span.traits & traits.REPLIED and "response_data" not in span.keys:
        span.traits |= traits.STREAM_REQUEST


def _pydantic_ai(span: Description) -> None:
    span.estimates_cost = True
    if span.kind is Kind.SUM or span.name == "agent run":
        span.kind = Kind.SUM
        span.model = span.model or span.text("model_name")
        if span.keys.isdisjoint(names.AGGREGATED["input"]):
            span.traits |= traits.RUNNING_TOTAL


def _strands(span: Description) -> None:
    if span.kind is Kind.SUM:
        span.traits |= traits.RUNNING_TOTAL


def _google_adk(span: Description) -> None:
    if "gen_ai.usage.experimental.reasoning_tokens" in span.keys:
        span.excluded |= REASONING
    if span.name == "call_llm":
        span.kind = Kind.CALL


def _mlflow(span: Description) -> None:
    if span.provider in ("us", "eu", "apac", "global"):  # the start of a Bedrock id
        span.provider = "aws.bedrock"
    if span.kind is Kind.CALL:
        is_stream = span.name.endswith("generate_content_stream")
        span.amend = partial(streams.check_reply, _MLFLOW_REPLY) if is_stream else _id_from_outputs
        if span.name == "ChatAnthropic":  # LangChain gives its cache writes as 0
            span.amend = partial(_if_none, "cache_write", traits.OMITS_WRITES)
    elif span.name == "model":  # LangGraph's node, whose output has the provider's own counts
        span.kind = Kind.UNKNOWN


def _if_none(unit: str, doubt: int, claim: Claim, _: Attributes) -> None:
    claim.traits |= 0 if getattr(claim.usage, unit) else doubt


def _id_from_outputs(claim: Claim, attributes: Attributes) -> None:
    """MLflow has a resource of its own, so only the id can tie its span to another of the same call."""
    if (
        not claim.response_id
        and isinstance(outputs := attributes.get(_MLFLOW_REPLY), str)
        and (found := _REPLY_ID.match(outputs))
    ):
        claim.response_id = found[1]
        claim.traits |= traits.MADE_UP_ID  # a gateway such as LiteLLM may have written it


def _any_agent(span: Description) -> None:
    if span.text("gen_ai.operation.name") == "call_llm":
        span.estimates_cost = True


def _input_leaves_out_cache(span: Description) -> None:
    if span.provider == "anthropic":
        span.excluded |= CACHE


def _openllmetry_js_openai(span: Description) -> None:
    # It makes up the counts of a chat stream, and nothing tells a stream's span from another.
    span.amend = _guessed_if_chat


def _guessed_if_chat(claim: Claim, _: Attributes) -> None:
    claim.traits |= traits.GUESSED if claim.response_id.startswith("chatcmpl-") and claim.usage.input else 0


def _spring(span: Description) -> None:
    _input_leaves_out_cache(span)
    if span.kind is Kind.CALL and not span.has_cache_counts:  # as before 2.0, where a tool loop keeps running totals
        span.amend = _repeated_after_tools
    elif span.name == "call" and span.text("spring.ai.kind") == "advisor":  # it surrounds one such loop
        span.sign = traits.TOOL_LOOP


def _repeated_after_tools(claim: Claim, attributes: Attributes) -> None:
    claim.traits |= traits.RUNNING_TOTAL if "tool" in str(attributes.get(*names.FINISH_REASONS)).lower() else 0


def _laminar(span: Description) -> None:
    if span.name == "gemini.generate_content_stream":
        span.amend = _answer_counted_twice


def _answer_counted_twice(claim: Claim, attributes: Attributes) -> None:
    """Its total has the answer twice, so the thoughts that it reveals are too many by that."""
    usage, answer = claim.usage, as_count(attributes.get(*names.GEN_AI["output"])) or 0
    if attributes.get(*names.GEN_AI["reasoning"]) is None and usage.reasoning >= answer:
        claim.usage = replace(usage, output=usage.output - answer, reasoning=usage.reasoning - answer)


def _dspy(span: Description) -> None:
    span.is_free = _came_from_a_cache


def _came_from_a_cache(attributes: Attributes) -> bool:
    span = attributes.span
    return 0 < span.end - span.start < QUICKEST_REQUEST and not span.status.is_error


def _tool_named(name: str, span: Description) -> None:
    if span.name == name:
        span.kind = Kind.TOOL


def _haystack(span: Description) -> None:
    if span.name.lower().startswith("agent.run"):  # its model calls are only in its output
        span.kind = Kind.UNKNOWN


def _estimates_cost(span: Description) -> None:
    span.estimates_cost = True


def _llamaindex(span: Description) -> None:
    """Its own tracer. Only events tell a model's span from others, and an embedding's has no usage."""
    if found := LLAMAINDEX_CALL.fullmatch(span.name):
        span.kind, span.is_free, span.amend = Kind.CALL, _names_no_model, _name_model
        span.traits |= traits.EMBEDDING if found["embeds"] else 0


def _model_in_events(attributes: Attributes) -> str:
    found = (event.attributes.get("model_dict.model_name") for event in attributes.events())
    return as_text(next(filter(None, found), None))


def _names_no_model(attributes: Attributes) -> bool:
    return not _model_in_events(attributes)


def _name_model(claim: Claim, attributes: Attributes) -> None:
    claim.model = claim.request_model = _model_in_events(attributes)


def _monocle(span: Description) -> None:
    """Its counts are on an event, which takes the model from this span."""
    kind = span.text("span.type")
    if kind == "agentic.tool.invocation":
        span.kind = Kind.TOOL
    elif span.text("entity.2.type").startswith("model."):
        span.kind, span.model = Kind.CALL, span.text("entity.2.name")


_VOLTAGENT_COUNTS = {"prompt": "input", "completion": "output", "total": "total", "cached": "cache_read"}
_VOLTAGENT_UNITS = (
    *((f"usage.{name}_tokens", unit) for name, unit in _VOLTAGENT_COUNTS.items()),
    *((f"llm.usage.{name}_tokens", IGNORE) for name in (*_VOLTAGENT_COUNTS, "reasoning")),
    ("usage.reasoning_tokens", "reasoning"),
)


def _voltagent(span: Description) -> None:
    """Only the agent has the whole usage. Its one model span covers every request, and has the last one's counts."""
    if span.text("span.type") == "llm":
        span.kind = Kind.UNKNOWN
    elif "usage.prompt_tokens" in span.keys:
        span.kind, span.model = Kind.SUM, span.text("ai.model.name")
        span.traits |= traits.OMITS_WRITES if "claude" in span.model else 0


def _metric(span: Description) -> None:
    span.kind, span.scope = Kind.CALL, span.emitter.name
    span.traits = traits.METRIC | (traits.CUMULATIVE if span.facts[IS_CUMULATIVE] else 0)


EMITTERS = (
    Emitter(_bedrock, (OTEL + "botocore", OTEL + "genai.bedrock", OTEL + "bedrock"), facts=("rpc.method",)),
    Emitter(_official_stream, (OTEL + "genai.anthropic", OTEL + "google_genai"), facts=("gen_ai.request.stream",)),
    Emitter(_openinference_anthropic, (OPENINFERENCE + "anthropic",)),
    Emitter(_openinference_gemini, (OPENINFERENCE + "google_genai",)),
    Emitter(_omits_cache, (OTEL + "openai_v2", "opentelemetry.util.genai", OPENINFERENCE + "smolagents")),
    Emitter(_omits_cache, (OPENINFERENCE + "openai_agents",)),
    Emitter(_openllmetry_anthropic, (OTEL + "anthropic",)),
    Emitter(_openllmetry_langchain, (OTEL + "langchain",)),
    Emitter(_openllmetry_gemini, (OTEL + "google_generativeai", OTEL + "vertexai")),
    Emitter(_openinference_openai, (OPENINFERENCE + "openai",)),
    Emitter(_openlit, ("openlit.",), facts=("gen_ai.request.stream",), sees_bare_spans=True),
    Emitter(_openlit_js, ("@openlit/", "openlit (log "), facts=("gen_ai.request.is_stream",)),
    Emitter(_logfire, ("logfire.openai", "logfire.anthropic"), facts=("logfire.span_type", "url")),
    Emitter(
        litellm.rules, ("litellm",), ("litellm.call_id", "metadata.usage_object"), litellm.FACTS, sees_bare_spans=True
    ),
    Emitter(_pydantic_ai, ("pydantic-ai",), facts=("model_name",)),
    Emitter(_strands, ("strands.",)),
    Emitter(_google_adk, ("gcp.vertex.agent",), ("gcp.vertex.agent.llm_response",)),
    Emitter(_mlflow, ("mlflow.",)),
    Emitter(_any_agent, markers=("gen_ai.usage.input_cost",)),
    Emitter(claude.code_rules, (CLAUDE_CODE, "claude-code", "claude_code"), facts=claude.FACTS, sees_bare_spans=True),
    Emitter(claude.agent_sdk_rules, (OPENINFERENCE + "claude_agent_sdk",)),
    Emitter(coding_agents.codex_rules, ("codex",), facts=coding_agents.FACTS, sees_bare_spans=True),
    Emitter(coding_agents.gemini_rules, ("gemini-cli",), facts=coding_agents.FACTS, sees_bare_spans=True),
    Emitter(_input_leaves_out_cache, ("@traceloop/instrumentation-anthropic", OTEL + "ag2")),
    Emitter(_estimates_cost, (OPENINFERENCE + "litellm", OPENINFERENCE + "beeai")),
    Emitter(_llamaindex, ("llamaindex.",), sees_bare_spans=True),
    Emitter(
        _monocle,
        ("monocle",),
        ("monocle_apptrace.version",),
        facts=("span.type", "entity.2.type", "entity.2.name"),
        sees_bare_spans=True,
    ),
    Emitter(
        _voltagent,
        ("@voltagent/",),
        ("voltagent.operation_id", "llm.model_index"),
        facts=("span.type", "ai.model.name"),
        sees_bare_spans=True,
        units=_VOLTAGENT_UNITS,
    ),
    Emitter(_openllmetry_js_openai, ("@traceloop/instrumentation-openai",)),
    Emitter(_spring, ("org.springframework.",), ("spring.ai.kind",), facts=("spring.ai.kind",)),
    Emitter(_laminar, ("lmnr.tracer",)),
    Emitter(_dspy, (OPENINFERENCE + "dspy",)),
    Emitter(_haystack, (OPENINFERENCE + "haystack",)),
    Emitter(partial(_tool_named, "Function: {name}"), ("logfire.openai_agents",), sees_bare_spans=True),
    Emitter(partial(_tool_named, LLAMAINDEX_TOOL), (OTEL + "llamaindex",)),
    Emitter(vercel.rules, markers=("ai.operationId",)),
)
_METRIC = Emitter(_metric, facts=(IS_CUMULATIVE,))

MARKERS = frozenset(key for emitter in EMITTERS for key in emitter.markers) | {
    "request_data",
    "response_data",
    _AUTOMATIC_TOOL_CALL,
    *coding_agents.CODEX_KEYS,
}
FACTS = frozenset(key for emitter in (*EMITTERS, _METRIC) for key in emitter.facts)


def emitters_of(scope: str, keys: frozenset[str]) -> list[Emitter]:
    if IS_CUMULATIVE in keys:  # an emitter's rules are for its spans
        return [_METRIC]
    return [each for each in EMITTERS if scope.startswith(each.scopes) or not keys.isdisjoint(each.markers)]
