"""Who served a call, going by `server.address`. Many hosts speak OpenAI's API, and clients name the API."""

import re

from otelcost.core import traits
from otelcost.dialects.description import Description

ADDRESS = "server.address"

_HOSTS = {
    ".openai.azure.com": "azure.ai.openai",
    ".cognitiveservices.azure.com": "azure.ai.openai",
    ".services.ai.azure.com": "azure.ai.inference",
    "generativelanguage.googleapis.com": "gcp.gemini",
    "aiplatform.googleapis.com": "gcp.vertex_ai",
    ".amazonaws.com": "aws.bedrock",
    "api.anthropic.com": "anthropic",
    "api.cerebras.ai": "cerebras",
    "api.deepseek.com": "deepseek",
    "api.fireworks.ai": "fireworks",
    "api.groq.com": "groq",
    "api.mistral.ai": "mistral",
    "api.moonshot.ai": "moonshotai",
    "api.perplexity.ai": "perplexity",
    "api.together.ai": "together",
    "api.together.xyz": "together",
    "api.x.ai": "x_ai",
    "openrouter.ai": "openrouter",
}
_FIRST_PARTY = re.compile(r"gpt-|o\d|text-embedding-|claude-|gemini-")
_REGIONAL = re.compile(r"[a-z]{2}\.api\.openai\.com")


def place(span: Description) -> None:
    address = span.text(ADDRESS).lower().partition(":")[0]
    if not address or span.provider not in ("", "openai", "anthropic"):
        return
    if _REGIONAL.fullmatch(address):
        span.traits |= traits.REGIONAL
    elif host := next((name for ending, name in _HOSTS.items() if address.endswith(ending)), None):
        if host != "aws.bedrock" or address.startswith("bedrock"):
            span.provider = host
    elif "gpt-oss" in span.model and address != "api.openai.com":  # anyone can serve it, so the name prices nothing
        span.provider = address


def returns_no_charge(span: Description) -> bool:
    """OpenRouter serves these models too, under their makers' names and often to OpenAI's client."""
    if span.provider in ("", "openai"):
        return bool(_FIRST_PARTY.match(span.model))
    return span.provider.startswith(("anthropic", "gcp.", "aws.", "azure."))
