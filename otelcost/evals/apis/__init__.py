"""The providers' wire formats, one to a file. None needs its provider's SDK."""

from typing import Literal

from otelcost.evals.apis.anthropic import Messages
from otelcost.evals.apis.base import ChatApi
from otelcost.evals.apis.gemini import GenerateContent
from otelcost.evals.apis.openai import ChatCompletions

Provider = Literal["openai", "anthropic", "gemini"]

APIS: dict[str, ChatApi] = {"openai": ChatCompletions(), "anthropic": Messages(), "gemini": GenerateContent()}
