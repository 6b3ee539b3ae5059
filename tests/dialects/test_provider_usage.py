"""Each provider's usage object, in the one convention: input includes cache, and output includes reasoning."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from otelcost.core import traits
from otelcost.core.units import UNIT
from otelcost.core.usage import Usage, own_counts
from otelcost.dialects.counts import CACHE, REASONING, normalise
from otelcost.dialects.provider_usage import read_usage

CHAT = {"prompt_tokens": 1000, "completion_tokens": 100}
CLAUDE = {"input_tokens": 700, "output_tokens": 100}
GEMINI = {"promptTokenCount": 1000, "candidatesTokenCount": 60, "thoughtsTokenCount": 40}

OBJECTS = {
    "OpenAI chat": (
        CHAT
        | {
            "total_tokens": 1100,
            "prompt_tokens_details": {"cached_tokens": 200, "cache_write_tokens": 100},
            "completion_tokens_details": {"reasoning_tokens": 40},
        },
        Usage(1000, 100, 200, 100, 40),
    ),
    "OpenAI chat, null details": (
        CHAT | {"prompt_tokens_details": None, "completion_tokens_details": None},
        Usage(1000, 100),
    ),
    "OpenAI audio": (
        CHAT | {"prompt_tokens_details": {"audio_tokens": 300}, "completion_tokens_details": {"audio_tokens": 80}},
        Usage(1000, 100, audio_input=300, audio_output=80),
    ),
    "OpenAI Responses": (
        {
            "input_tokens": 1000,
            "output_tokens": 100,
            "input_tokens_details": {
                "cached_tokens": 200,
                "cache_write_tokens": 100,
                "cache_write_tokens_details": {"ttl_30m_tokens": 70, "ttl_12h_tokens": 30},
            },
            "output_tokens_details": {"reasoning_tokens": 40},
        },
        Usage(1000, 100, 200, 100, 40, cache_write_12h=30),
    ),
    "Anthropic": (
        CLAUDE
        | {
            "cache_read_input_tokens": 200,
            "cache_creation_input_tokens": 100,
            "cache_creation": {"ephemeral_5m_input_tokens": 70, "ephemeral_1h_input_tokens": 30},
            "output_tokens_details": {"thinking_tokens": 40},
            "server_tool_use": {"web_search_requests": 2},
        },
        Usage(1000, 100, 200, 100, 40, 30, web_search=2),
    ),
    "Gemini": (GEMINI | {"cachedContentTokenCount": 200, "totalTokenCount": 1100}, Usage(1000, 100, 200, 0, 40)),
    "Gemini, no total": (GEMINI, Usage(1000, 100, reasoning=40)),
    "Gemini, tool use": (
        GEMINI | {"toolUsePromptTokenCount": 50, "totalTokenCount": 1150},
        Usage(1050, 100, reasoning=40),
    ),
    "Gemini, thoughts already in candidates": (GEMINI | {"totalTokenCount": 1060}, Usage(1000, 60, reasoning=40)),
    "Gemini, only thoughts": (
        {"prompt_token_count": 9, "thoughts_token_count": 5, "total_token_count": 14},
        Usage(9, 5, reasoning=5),
    ),
    "Gemini, as many thoughts as cached tokens": (
        GEMINI | {"cachedContentTokenCount": 40, "totalTokenCount": 1100},
        Usage(1000, 100, 40, 0, 40),
    ),
    "Bedrock": (
        {
            "inputTokens": 700,
            "outputTokens": 100,
            "totalTokens": 1100,
            "cacheReadInputTokens": 200,
            "cacheWriteInputTokens": 100,
            "cacheDetails": [{"ttl": "1h", "inputTokens": 30}, {"ttl": "5m", "inputTokens": 70}],
        },
        Usage(1000, 100, 200, 100, 0, 30),
    ),
    "xAI": (
        CHAT | {"total_tokens": 1140, "completion_tokens_details": {"reasoning_tokens": 40}},
        Usage(1000, 140, reasoning=40),
    ),
    "xAI, no total": (
        CHAT | {"cost_in_usd_ticks": 1, "completion_tokens_details": {"reasoning_tokens": 40}},
        Usage(1000, 140, reasoning=40),
    ),
}


@pytest.mark.parametrize("name", OBJECTS)
def test_counts(name):
    given_usage, expected = OBJECTS[name]
    metered = read_usage(given_usage)
    assert (metered.usage, metered.traits & ~traits.STATED) == (expected, 0)


@pytest.mark.parametrize(
    ("fields", "cost"),
    [
        ({}, None),
        ({"cost": 0.5, "cost_details": {"upstream_inference_cost": 0.5}}, 0.5),
        ({"cost": 0, "is_byok": True, "cost_details": {"upstream_inference_cost": 0.25}}, 0.25),
        ({"cost": 0.125, "is_byok": True, "cost_details": {"upstream_inference_cost": 0.25}}, 0.375),
        ({"cost": 0, "is_byok": True}, None),
        ({"cost_in_usd_ticks": 25 * 10**8}, 0.25),
        ({"cost": {"total_cost": 0.5, "request_cost": 0.25}}, 0.5),
        ({"cost": -1}, None),
    ],
)
def test_the_providers_own_charge(fields, cost):
    assert read_usage(CHAT | fields).cost == cost


@pytest.mark.parametrize(
    ("usage", "tier"),
    [
        (CLAUDE | {"service_tier": "batch"}, "batch"),
        (CLAUDE | {"service_tier": "standard", "speed": "fast"}, "fast"),
        (GEMINI | {"trafficType": "ON_DEMAND_FLEX"}, "ON_DEMAND_FLEX"),
        ({"inputTokens": 1, "outputTokens": 1, "serviceTier": {"type": "priority"}}, "priority"),
    ],
)
def test_the_tier_served(usage, tier):
    assert read_usage(usage).tier == tier


@pytest.mark.parametrize(
    ("kind", "hidden"), [("fallback_message", True), ("advisor_message", True), ("message", False)]
)
def test_iterations_outside_the_counts_are_flagged(kind, hidden):
    assert bool(read_usage(CLAUDE | {"iterations": [{"type": kind}]}).traits & traits.HIDDEN_USAGE) is hidden


@pytest.mark.parametrize("other", [None, "text", [], {"tokens": 5}])
def test_anything_else_is_no_usage_object(other):
    assert read_usage(other) is None


@given(
    st.fixed_dictionaries({name: st.none() | st.integers(0, 50) for name in (*UNIT, "total")}),
    st.sampled_from([0, CACHE, REASONING, CACHE | REASONING]),
)
def test_no_part_exceeds_its_whole_and_no_count_shrinks(counts, excluded):
    usage, _ = normalise(excluded, **counts)
    assert min(own_counts(usage).values()) >= 0
    assert usage.input >= max(usage.cache_read + usage.cache_write, counts["input"] or 0)
    assert usage.output >= max(usage.reasoning + usage.audio_output, counts["output"] or 0)
    assert usage.cache_write >= usage.cache_write_1h
