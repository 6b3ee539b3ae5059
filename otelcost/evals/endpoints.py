"""Models behind a url: each try at a request is one span, and is charged to the attempt."""

import json
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, model_validator

from otelcost.config.rates import ModelRate
from otelcost.core import traits
from otelcost.dialects import hosts, names
from otelcost.dialects.trajectory.model import Step, Trajectory
from otelcost.evals.apis import APIS, openai
from otelcost.evals.apis.base import ChatApi
from otelcost.evals.apis.openai import read_embeddings
from otelcost.evals.attempt import Attempt, Component
from otelcost.evals.content import prompt_attributes, reply_attributes
from otelcost.evals.errors import AttemptError, SendError
from otelcost.evals.exchange import exchange, gather_spans
from otelcost.evals.fields import JsonObject, Name, Retries, Seconds, Url
from otelcost.evals.keys import Redactor, Variable, api_key, secrets_in_url
from otelcost.evals.retries import retrying
from otelcost.evals.spend import Charge
from otelcost.pricing.rates import is_whole

if TYPE_CHECKING:
    from otelcost.instrumentation.calls import ModelCall

type _Reader[T] = Callable[[dict[str, Any], ModelCall, Redactor], T]


def _priced_both_ways(rate: ModelRate) -> ModelRate:
    if not is_whole(rate.prices(), for_embeddings=False):
        raise ValueError("give both input_per_1m and output_per_1m")
    return rate


ChatRate = Annotated[ModelRate, AfterValidator(_priced_both_ways)]


class Remote(Component):
    url: Url
    api_key_env: Variable | None = None
    max_retries: Retries = 2
    timeout_seconds: Seconds = 120
    waits: ClassVar[bool] = True


class Endpoint(Remote):
    model: Name
    call_traits: ClassVar[int] = 0

    @property
    def api(self) -> ChatApi:
        return APIS["openai"]

    def _ask[T](self, attempt: Attempt, path: str, body: dict[str, Any], known: dict[str, Any], read: _Reader[T]) -> T:
        """`known` are attributes for the span of each try."""
        from otelcost.evals.sender import Request, send  # aiohttp and the SDK are slow to import
        from otelcost.evals.tracing import one_try

        api, key, base = self.api, api_key(self.api_key_env), urlsplit(self.url)
        hide = Redactor(key, *secrets_in_url(self.url))
        headers = api.headers(key) | (openai.account_headers() if base.hostname == openai.HOST else {})
        if base.username:  # a password in the url takes that header
            headers.pop("Authorization", None)
        request = Request("POST", base._replace(path=base.path.rstrip("/") + path).geturl(), headers, body)
        operation = "embeddings" if self.call_traits & traits.EMBEDDING else api.operation

        def try_once() -> T:
            with one_try(api.provider, self.model, operation, {hosts.ADDRESS: base.hostname, **known}) as call:
                said = send(request, self.timeout_seconds, hide)
                try:
                    if not isinstance(document := json.loads(said), dict):  # msgspec refuses half an emoji
                        raise ValueError("it is not a JSON object")
                    return read(call.record(document), call, hide)
                except (ValueError, RecursionError) as error:
                    message = f"the reply is not in {api.title}'s format ({hide.text(str(error)):.200}): check the url"
                    raise SendError(message, "bad_reply", may_be_billed=True, is_transient=False) from None

        run = gather_spans(attempt, self.type)
        try:
            return retrying(self.max_retries, attempt.runtime.stopping, try_once)
        finally:
            attempt.charge(Charge(attempt.payer, run.calls(), is_recorded=False))


class ChatModel(Endpoint):
    cost: ChatRate | None = None
    params: JsonObject = Field(default_factory=dict)

    @model_validator(mode="after")
    def _leaves_the_request_to_us(self) -> Self:
        if taken := sorted(self.params.keys() & self.api.reserved):
            raise ValueError(f"params cannot set '{taken[0]}'")
        return self

    def chat(self, system: str | None, question: str, attempt: Attempt, **more: Any) -> Trajectory:
        """The reply, with the tools that it asks for as steps. `more` are fields for the request."""
        api = self.api
        body = api.body(self.model, system, question) | more | self.params
        known = prompt_attributes(system, question)
        if isinstance(tier := body.get("service_tier"), str):
            known["gen_ai.request.service_tier"] = tier

        def read(document: dict[str, Any], call: ModelCall, hide: Redactor) -> Trajectory:
            reply = api.read(document, self.model)
            steps = [Step(hide.text(step.tool), hide.json(step.input)) for step in reply.steps]
            reply = reply._replace(
                text=hide.text(reply.text), steps=steps, finish_reason=hide.json(reply.finish_reason)
            )
            if reply.searches:
                call.record(web_search=reply.searches)
            if reply.finish_reason:
                call.span.set_attribute(names.FINISH_REASONS[0], [reply.finish_reason])
            call.span.set_attributes(reply_attributes(reply))
            if reply.fault:
                raise AttemptError(f"the model gave no answer: {hide.text(reply.fault):.200}")
            return Trajectory(steps, reply.text)

        path = api.path(self.model)
        # Released recordings of OpenAI's format are found without the path.
        request = (self.url.rstrip("/") + ("" if api is APIS["openai"] else path), body)
        return exchange(attempt, self.type, request, lambda: self._ask(attempt, path, body, known, read), Trajectory)


class EmbeddingModel(Endpoint):
    cost: ModelRate | None = None
    call_traits: ClassVar[int] = traits.EMBEDDING

    def embed(self, texts: list[str], attempt: Attempt) -> list[list[float]]:
        asked = {"model": self.model, "input": texts}

        def perform() -> list[list[float]]:
            body = asked | {"encoding_format": "float"}
            return self._ask(attempt, "/embeddings", body, {}, lambda document, *_: read_embeddings(document))

        return exchange(attempt, self.type, (self.url.rstrip("/"), asked), perform, list[list[float]])
