"""Models behind an OpenAI-compatible url, called through the official client."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any, ClassVar

import msgspec
from pydantic import AfterValidator, Field, field_validator

from otelcost.config.rates import ModelRate
from otelcost.core import traits
from otelcost.dialects.trajectory.model import Step, Trajectory
from otelcost.dialects.trajectory.replies import payload
from otelcost.evals.attempt import Attempt, Component
from otelcost.evals.exchange import exchange, gather_spans
from otelcost.evals.fields import Json, Name, Retries, Seconds, Url, as_text
from otelcost.evals.keys import Redactor, api_key
from otelcost.evals.openai_client import client_for, headers_for, try_once
from otelcost.evals.retries import retrying
from otelcost.evals.spend import Charge
from otelcost.pricing.rates import is_whole

if TYPE_CHECKING:
    from openai import OpenAI


def _priced_both_ways(rate: ModelRate) -> ModelRate:
    if not is_whole(rate.prices(), for_embeddings=False):
        raise ValueError("give both input_per_1m and output_per_1m")
    return rate


ChatRate = Annotated[ModelRate, AfterValidator(_priced_both_ways)]


class Remote(Component):
    url: Url
    api_key_env: Name | None = None
    max_retries: Retries = 2
    timeout_seconds: Seconds = 120
    waits: ClassVar[bool] = True


class Endpoint(Remote):
    model: Name
    call_traits: ClassVar[int] = 0

    def _ask[T](self, body: dict[str, Any], send: Callable[[OpenAI], T], attempt: Attempt, reply_type: type[T]) -> T:
        def perform() -> T:
            client = client_for(self.url, api_key(self.api_key_env), self.timeout_seconds)
            run = gather_spans(attempt, self.type)
            try:
                return retrying(self.max_retries, attempt.runtime.stopping, lambda: try_once(send, client))
            finally:
                attempt.charge(Charge(attempt.payer, run.calls(), is_recorded=False))

        return exchange(attempt, self.type, (self.url.rstrip("/"), body), perform, reply_type)


class ChatModel(Endpoint):
    cost: ChatRate | None = None
    params: dict[str, Json] = Field(default_factory=dict)

    @field_validator("params")
    @classmethod
    def _leaves_the_request_to_us(cls, params: dict[str, Any]) -> dict[str, Any]:
        if taken := sorted(params.keys() & {"model", "messages", "stream"}):
            raise ValueError(f"params cannot set '{taken[0]}'")
        return params

    def chat(self, system: str | None, question: str, attempt: Attempt) -> Trajectory:
        """The reply, with the tools that it asks for as steps."""
        turns = (("system", system or None), ("user", question))
        messages: Any = [{"role": role, "content": text} for role, text in turns if text is not None]

        def send(client: OpenAI) -> Trajectory:
            reply = client.chat.completions.create(
                model=self.model, messages=messages, extra_body=self.params, extra_headers=headers_for(client)
            )
            message = msgspec.convert(reply.choices[0].message, _Message, from_attributes=True)
            clean = Redactor(client.api_key).text
            asked = [each.function for each in message.tool_calls or ()]
            steps = [Step(clean(each.name), payload(clean(as_text(each.arguments)))) for each in asked]
            return Trajectory(steps, clean(message.content or message.refusal or ""))

        return self._ask({"model": self.model, "messages": messages, **self.params}, send, attempt, Trajectory)


class EmbeddingModel(Endpoint):
    cost: ModelRate | None = None
    call_traits: ClassVar[int] = traits.EMBEDDING

    def embed(self, texts: list[str], attempt: Attempt) -> list[list[float]]:
        def send(client: OpenAI) -> list[list[float]]:
            reply = client.embeddings.create(
                model=self.model, input=texts, encoding_format="float", extra_headers=headers_for(client)
            )
            return msgspec.convert([each.embedding for each in reply.data], list[list[float]])

        return self._ask({"model": self.model, "input": texts}, send, attempt, list[list[float]])


class _Function(msgspec.Struct):
    name: str
    arguments: Any = None


class _ToolCall(msgspec.Struct):
    function: _Function


class _Message(msgspec.Struct):
    content: str | None = None
    refusal: str | None = None
    tool_calls: list[_ToolCall] | None = None
