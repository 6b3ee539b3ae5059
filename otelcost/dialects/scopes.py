"""The scope that a span most likely had, for exports that drop it: the console form and Phoenix's rows.

The scope says how to read the counts, and only spans of different scopes can be copies of one call. So a sign
must hold for every span of its instrumentation. With no sign, the scope stays empty.
"""

import re
from typing import NamedTuple

from otelcost.dialects.names import ERROR_TYPE

OTEL = "opentelemetry.instrumentation."
OPENINFERENCE = "openinference.instrumentation."
CLAUDE_CODE = "com.anthropic.claude_code"
LLAMAINDEX_CALL = re.compile(r"\w+\.a?(?:(?:stream_)?(?:chat|complete)|(?P<embeds>get_\w+_embedding(?:_batch)?))")

_KIND = "openinference.span.kind"
_OPENLIT_FAILURE = re.compile(r"chat \S*(?:claude|gemini)-\S+")  # the name is all that it leaves


class _Sign(NamedTuple):
    scope: str  # {} stands for the provider
    keys: tuple[str, ...] = ()  # the span has one of these,
    name: str = ""  # its name matches this,
    provider: str = ""  # and it names this provider


_SIGNS = (
    _Sign(OPENINFERENCE + "openai", (_KIND,), "(?:Chat)?Completion|Response|(?:Create)?Embeddings?"),
    _Sign(OPENINFERENCE + "openai_agents", (_KIND,), "response|generation"),
    _Sign(OPENINFERENCE + "anthropic", (_KIND,), r"(?:beta\.)?messages\.\w+|(?:Async)?Messages\w*"),
    _Sign(OPENINFERENCE + "bedrock", (_KIND,), r"bedrock\.\w+"),
    _Sign(OPENINFERENCE + "google_genai", (_KIND,), r"(?:Async)?(?:Generate|Embed)Content\w*"),
    _Sign(OPENINFERENCE + "claude_agent_sdk", (_KIND,), r"ClaudeAgentSDK\..*"),
    _Sign(OPENINFERENCE + "smolagents", (_KIND,), r"\w+Model\.(?:generate\w*|__call__)"),
    _Sign(OPENINFERENCE + "litellm", (_KIND,), "a?(?:completion|embedding|responses)"),
    _Sign(OPENINFERENCE + "haystack", (_KIND,), r"(?:Agent|Pipeline)\.run\w*"),
    _Sign(OPENINFERENCE + "beeai", ("metadata.chunks_count",)),
    _Sign(OPENINFERENCE + "framework", (_KIND,)),
    _Sign(CLAUDE_CODE, name=r"claude_code\..*"),
    _Sign("com.anthropic.sdk.python", name=r"anthropic\.(?:beta\.)?messages\..*"),
    _Sign(OTEL + "anthropic", name=r"anthropic\.(?:chat|completion)"),
    _Sign(OTEL + "openai.v1", name=r"openai\.(?:chat|completion|embeddings|response)"),
    _Sign(OTEL + "bedrock", name=r"bedrock\.(?:converse|completion)"),
    _Sign(OTEL + "google_generativeai", name=r"gemini\.generate_content"),
    _Sign(OTEL + "langchain", ("traceloop.association.properties.ls_provider",)),
    _Sign("@openlit/instrumentation-{}", ("gen_ai.request.is_stream",)),
    _Sign("openlit.instrumentation.{}", ("gen_ai.sdk.version", "gen_ai.client.token.usage")),
    _Sign("logfire.anthropic", ("request_data",), provider="anthropic"),
    _Sign("logfire.anthropic", ("request_data",), "Message with .*|Anthropic .*"),
    _Sign("logfire.openai", ("request_data",)),
    _Sign("litellm", ("litellm.call_id", "metadata.usage_object")),
    _Sign("litellm", name="raw_gen_ai_request|litellm_request"),
    _Sign("pydantic-ai", ("model_request_parameters", "pydantic_ai.all_messages", "all_messages_events")),
    _Sign("strands.telemetry.tracer", ("gen_ai.event.start_time",)),
    _Sign("gcp.vertex.agent", ("gcp.vertex.agent.invocation_id",)),
    _Sign("mlflow.tracing.provider", ("mlflow.spanType",)),
    _Sign("langfuse-sdk", ("langfuse.observation.type",)),
    _Sign("@voltagent/core", ("voltagent.operation_id",)),
    _Sign("ai", ("ai.operationId",)),
    _Sign(OTEL + "genai.anthropic", ("gen_ai.response.time_to_first_chunk",), "chat .*", "anthropic"),
    _Sign(OTEL + "botocore.bedrock-runtime", ("rpc.method",), provider="aws.bedrock"),
    _Sign(OTEL + "bedrock", ("gen_ai.usage.total_tokens",), provider="aws.bedrock"),
    _Sign(OTEL + "genai.bedrock", ("server.address",), provider="aws.bedrock"),
)

KEYS = frozenset(key for sign in _SIGNS for key in sign.keys)


def is_bare(keys: frozenset[str]) -> bool:
    return keys <= {ERROR_TYPE}


def likely_scope(name: str, keys: frozenset[str], provider: str) -> str:
    if is_bare(keys) and _OPENLIT_FAILURE.fullmatch(name):
        return "openlit.instrumentation"
    if not keys and LLAMAINDEX_CALL.fullmatch(name):
        return "llamaindex.opentelemetry.tracer"
    for sign in _SIGNS:
        has_key = not sign.keys or not keys.isdisjoint(sign.keys)
        if has_key and sign.provider in ("", provider) and (not sign.name or re.fullmatch(sign.name, name)):
            return sign.scope.format(provider)
    return ""
