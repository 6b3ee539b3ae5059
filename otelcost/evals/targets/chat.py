"""A model behind OpenAI's, Anthropic's or Gemini's API."""

from typing import Any, Literal

from pydantic import Field, field_validator

from otelcost.dialects.trajectory.model import Trajectory
from otelcost.evals.apis import APIS
from otelcost.evals.apis.anthropic import MAX_TOKENS
from otelcost.evals.apis.base import ChatApi
from otelcost.evals.attempt import Attempt
from otelcost.evals.endpoints import ChatModel
from otelcost.evals.fields import Text, Url, lacking
from otelcost.evals.targets.base import Target


class _ModelTarget(Target, ChatModel):
    system: Text | None = None

    def answer(self, attempt: Attempt) -> Trajectory:
        return self.chat(self.system, attempt.case.input or "", attempt)


class OpenAICompatible(_ModelTarget):
    type: Literal["openai-compatible"]


class Anthropic(_ModelTarget):
    type: Literal["anthropic"]
    url: Url = APIS["anthropic"].default_url
    max_tokens: int = Field(MAX_TOKENS, ge=1)
    # EvalCore's keys for Bedrock. Only their defaults are supported.
    auth: Literal["api-key"] = "api-key"
    dialect: Literal["messages"] = "messages"
    aws: None = None

    @field_validator("auth", "dialect", "aws", mode="before")
    @classmethod
    def _is_not_signed(cls, given: Any) -> Any:
        if given in ("sigv4", "bedrock-invoke") or isinstance(given, dict):
            raise lacking("calling AWS with its own credentials or API", "use a shell target that calls Bedrock")
        return given

    @property
    def api(self) -> ChatApi:
        return APIS["anthropic"]

    def answer(self, attempt: Attempt) -> Trajectory:
        return self.chat(self.system, attempt.case.input or "", attempt, max_tokens=self.max_tokens)


class Gemini(_ModelTarget):
    type: Literal["gemini"]
    url: Url = APIS["gemini"].default_url

    @property
    def api(self) -> ChatApi:
        return APIS["gemini"]
