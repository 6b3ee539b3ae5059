"""Attribute names: GenAI conventions v0.1.0 first, then older and vendor spellings.

Where a tuple lists several names, the first one with a value wins.
"""

import re

from otelcost.core.units import COMMON, UNIT

OPERATION = (
    "ai.operationId",
    "gen_ai.operation.name",
    "openinference.span.kind",
    "llm.request.type",
    "mlflow.spanType",
    "langfuse.observation.type",
    "traceloop.span.kind",
    "gen_ai.span.kind",
)
RESPONSE_MODEL = (
    "gen_ai.response.model",
    "ai.response.model",
    "llm.response.model_name",
    "llm.model_name",
    "embedding.model_name",
    "reranker.model_name",
    "mlflow.llm.model",
    "langfuse.observation.model.name",
)
REQUEST_MODEL = ("gen_ai.request.model", "ai.model.id", "llm.request.model_name", "llm.model")
PROVIDER = (
    "gen_ai.provider.name",
    "gen_ai.system",
    "ai.model.provider",
    "llm.provider",
    "llm.system",
    "mlflow.llm.provider",
)
# What was served comes before what was asked for.
TIER = (
    "openai.response.service_tier",
    "gen_ai.openai.response.service_tier",
    "anthropic.response.service_tier",
    "gen_ai.response.service_tier",
    "langfuse.observation.metadata.service_tier",
    "openai.request.service_tier",
    "gen_ai.openai.request.service_tier",
    "gen_ai.request.service_tier",
)
SPEED = ("anthropic.response.speed", "anthropic.usage.speed")
RESPONSE_ID = ("gen_ai.response.id", "ai.response.id", "langfuse.observation.metadata.id")
TOOL_NAME = ("gen_ai.tool.name", "ai.toolCall.name", "tool.name", "haystack.tool.name")
AGENT_NAME = ("gen_ai.agent.name", "agent.name", "agent_name")
ERROR_TYPE = "error.type"
REQUEST_BODY = (
    "llm.invocation_parameters",
    "embedding.invocation_parameters",
    "request_data",
    "mlflow.spanInputs",
)
FINISH_REASONS = ("gen_ai.response.finish_reasons", "ai.response.finishReason", "llm.finish_reason")
STOP_REASON = "anthropic.message.stop_reason"
REPLY_SIGNS = frozenset(
    (
        *RESPONSE_ID,
        *FINISH_REASONS,
        "gen_ai.response.time_to_first_chunk",
        "gen_ai.output.messages",
        "gen_ai.completion.0.content",
        "ai.response.msToFirstChunk",
        "llm.output_messages.0.message.role",
        "langfuse.observation.completion_start_time",
    )
)

ROLE = "otelcost.role"
COST_CENTER = "otelcost.cost_center"
REPLAYED = "otelcost.replayed"
NOT_BILLED = (REPLAYED, "litellm.cache_hit")  # when true, the reply came from a local store

# Dollars. Nothing else is: `github.copilot.cost`, for one, counts requests.
COST_SOURCE = "gen_ai.usage.cost.source"
COST_CURRENCY = "gen_ai.usage.cost.currency"
COST = ("gen_ai.usage.cost.amount", "gen_ai.usage.cost", "gen_ai.usage.total_cost", "llm.cost.total")
ESTIMATED_COST = ("operation.cost", "gen_ai.cost.total_cost", "litellm.cost.total")
COST_PARTS = (
    ("gen_ai.usage.input_cost", "gen_ai.usage.output_cost"),
    ("llm.cost.prompt", "llm.cost.completion"),
)

# Group keys that are not an attribute's own name.
DIMENSIONS = {
    "service": ("service.name",),
    "agent": (*AGENT_NAME, "gen_ai.workflow.name", "ai.telemetry.functionId", "traceloop.workflow.name"),
    "user": (
        "user.id",
        "enduser.id",
        "langfuse.user.id",
        "ai.telemetry.metadata.userId",
        "traceloop.association.properties.user_id",
        "gen_ai.user",
        "gen_ai.request.user",
    ),
    "session": (
        "session.id",
        "gen_ai.conversation.id",
        "langfuse.session.id",
        "ai.telemetry.metadata.sessionId",
        "traceloop.association.properties.session_id",
        "gcp.vertex.agent.session_id",
        "conversation.id",
    ),
    "role": (ROLE,),
    "cost_center": (COST_CENTER,),
}


# One family of usage attributes, by the names under which `counts.normalise` takes them.
Vocabulary = dict[str, tuple[str, ...]]


def _under(prefix: str, *names: str) -> tuple[str, ...]:
    return tuple(prefix + name for name in names)


def _gen_ai(prefix: str) -> Vocabulary:
    spelled = Vocabulary(
        input=_under(prefix, "input_tokens", "prompt_tokens"),
        output=_under(prefix, "output_tokens", "completion_tokens"),
        total=(prefix + "total_tokens", "llm.usage.total_tokens"),
        cache_read=_under(
            prefix,
            "cache_read.input_tokens",
            "cache_read_input_tokens",
            "cache_read_tokens",
            "cached_tokens",
            "input_cached_tokens",
            "input_tokens.cached",
            "details.cache_read_input_tokens",
            "details.cache_read_tokens",
            "details.cached_content_tokens",
        ),
        cache_write=_under(
            prefix,
            "cache_write.input_tokens",
            "cache_creation.input_tokens",
            "cache_creation_input_tokens",
            "cache_write_input_tokens",
            "cache_write_tokens",
            "input_tokens.cache_write",
            "details.cache_creation_input_tokens",
            "details.cache_write_tokens",
        ),
        reasoning=(
            *_under(
                prefix,
                "reasoning.output_tokens",
                "reasoning_tokens",
                "output_tokens.reasoning",
                "details.reasoning_tokens",
                "thinking_tokens",
                "details.thoughts_tokens",
                "experimental.reasoning_tokens",
            ),
            "llm.usage.reasoning_tokens",
        ),
        cache_write_default=(
            "anthropic.usage.cache_creation.ephemeral_5m_input_tokens",
            *_under(prefix, "cache_write.default_lifetime_tokens", "cache_creation.5m_input_tokens"),
        ),
        cache_write_1h=(
            "anthropic.usage.cache_creation.ephemeral_1h_input_tokens",
            prefix + "cache_creation.1h_input_tokens",
        ),
        audio_input=_under(prefix, "audio.input_tokens", "details.input_audio_tokens"),
        audio_cache_read=_under(prefix, "audio.cache_read.input_tokens", "details.cache_audio_read_tokens"),
        audio_output=_under(prefix, "audio.output_tokens", "details.output_audio_tokens"),
        text_input=(prefix + "text.input_tokens",),
        text_output=(prefix + "text.output_tokens",),
        image_input=_under(prefix, "image.input_tokens", "details.input_image_tokens", "details.image_prompt_tokens"),
        image_cache_read=_under(prefix, "image.cache_read.input_tokens", "details.image_cache_tokens"),
        image_output=_under(
            prefix, "image.output_tokens", "details.output_image_tokens", "details.image_candidates_tokens"
        ),
        compaction_input=("anthropic.usage.compaction.input_tokens",),
        compaction_output=("anthropic.usage.compaction.output_tokens",),
        web_search=(
            "anthropic.usage.server_tool_use.web_search_requests",
            *_under(prefix, "server_tool_use.web_search_requests", "web_search_requests"),
            prefix + "details.web_search_requests",
        ),
    )
    # The first five have their names in the conventions.
    return spelled | {unit: (*spelled.get(unit, ()), prefix + unit) for unit in list(UNIT)[COMMON:]}


GEN_AI = _gen_ai("gen_ai.usage.")
AGGREGATED = _gen_ai("gen_ai.aggregated_usage.")
OPENINFERENCE = Vocabulary(
    input=("llm.token_count.prompt",),
    output=("llm.token_count.completion",),
    total=("llm.token_count.total",),
    cache_read=("llm.token_count.prompt_details.cache_read",),
    cache_write=("llm.token_count.prompt_details.cache_write",),
    reasoning=("llm.token_count.completion_details.reasoning",),
    audio_input=("llm.token_count.prompt_details.audio",),
    audio_output=("llm.token_count.completion_details.audio",),
    text_input=("llm.token_count.prompt_details.text",),
    text_output=("llm.token_count.completion_details.text",),
    image_input=("llm.token_count.prompt_details.image",),
    image_output=("llm.token_count.completion_details.image",),
)
VERCEL = Vocabulary(
    input=_under("ai.usage.", "inputTokens", "promptTokens", "tokens"),
    output=_under("ai.usage.", "outputTokens", "completionTokens"),
    total=("ai.usage.totalTokens",),
    cache_read=_under("ai.usage.", "inputTokenDetails.cacheReadTokens", "cachedInputTokens"),
    cache_write=("ai.usage.inputTokenDetails.cacheWriteTokens",),
    reasoning=_under("ai.usage.", "outputTokenDetails.reasoningTokens", "reasoningTokens"),
)
VOCABULARIES = (GEN_AI, AGGREGATED, OPENINFERENCE, VERCEL)

USAGE_LIKE = re.compile(
    r"""(?:in|out|input|output|prompt|completion|total|cached?|read|write|creation|reasoning|thoughts?|thinking|num)
        [._-]?tokens?(?:[._-]?count)?$
      | usage[._].*tokens | token[._-]?(?:count|usage) | (?:^|[._])tokens$
      | tokens?[._](?:in|out|input|output|prompt|completion|total|used)$
      | (?:^|\.)tokens\.\w+$""",
    re.VERBOSE | re.IGNORECASE,
)
# Nothing in these says whose tokens they are.
ANY_TOKENS = re.compile(r"(?:(?:auth|session|oauth)[._])?(?:tokens|token[._-]?count)", re.IGNORECASE)
# Limits, speeds, copies and parts of counts that are read elsewhere.
NOT_USAGE = re.compile(
    r"""max|limit|budget|remaining|per_?second|time_|count_tokens|\.request\.|^pydantic_ai\.|^http\.
      | ^gen_ai\.client\.token\.usage$ | prediction_tokens$ | ephemeral_5m_input_tokens$
      | usage\.(?:text|image|video|document)\. | usage\.details\. | system_instruction_tokens$
      | ^ai\.usage\..*(?:noCacheTokens|textTokens)$ | token_count\.\w+_details\.(?:text|image|cache_input)$
      | ^aws\.genai\.token_count_total$ | ^litellm\.usage\.estimated_ | _estimated$""",
    re.VERBOSE | re.IGNORECASE,
)
# An attribute of such a name that equals the count that was read is a copy of it.
SAME_COUNT = re.compile(
    r"""(?:^|(?:usage|tokens|token_count|llm|metrics)\.)
        (?: (?P<input>input|prompt) | (?P<output>output|completion) | (?P<total>total)
          | (?P<cache_read>cached|cache_read) | (?P<reasoning>reasoning) ) (?:_?tokens|_token_count)?$""",
    re.VERBOSE | re.IGNORECASE,
)
