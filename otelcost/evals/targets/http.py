"""Any HTTP endpoint, such as the deployed application."""

import re
from typing import Annotated, Any, Literal, Self
from urllib.parse import quote, urlsplit

import msgspec
from pydantic import BeforeValidator, Field, model_validator

from otelcost.dialects.trajectory.model import Trajectory
from otelcost.evals.attempt import Attempt
from otelcost.evals.endpoints import Remote
from otelcost.evals.errors import AttemptError
from otelcost.evals.exchange import exchange
from otelcost.evals.fields import Json, Name, Text, as_text, none_as_empty, quoted
from otelcost.evals.keys import Redactor, api_key, secrets_in, secrets_in_url
from otelcost.evals.readings import from_text
from otelcost.evals.retries import retrying
from otelcost.evals.targets.base import Target

_INPUT = "{{input}}"


class Http(Target, Remote):
    type: Literal["http"]
    method: Annotated[Literal["GET", "POST", "PUT", "PATCH"], BeforeValidator(lambda it: str(it).upper())] = "POST"
    headers: Annotated[dict[Name, Text], BeforeValidator(none_as_empty)] = Field(default_factory=dict)
    body: Json = None
    response_path: str | None = None
    auth_header: Name = "Authorization"
    auth_prefix: str = "Bearer "

    @model_validator(mode="after")
    def _is_a_request(self) -> Self:
        if _INPUT not in self.url and _INPUT not in as_text(self.body):
            raise ValueError(f'put "{_INPUT}" in the url or the body, or every case sends the same request')
        if _INPUT in urlsplit(self.url).netloc:
            raise ValueError(f"{_INPUT} cannot be part of the host")
        if "@" in urlsplit(self.url).netloc:
            raise ValueError("the url cannot hold a password: name its variable in api_key_env")
        if self.method == "GET" and self.body is not None:
            raise ValueError("a GET request has no body")
        if self.response_path and not self.response_path.startswith("/"):
            raise ValueError("response_path is a JSON Pointer, such as /choices/0/text")
        if not all(
            text.isascii() and text.isprintable()
            for pair in (*self.headers.items(), (self.auth_header, self.auth_prefix))
            for text in pair
        ):
            raise ValueError("headers must be printable ASCII")
        return self

    def answer(self, attempt: Attempt) -> Trajectory:
        question = attempt.case.input or ""
        url, body = self.url.replace(_INPUT, quote(question, safe="")), _filled(self.body, question)
        if _dot_segments(url) > _dot_segments(self.url):  # servers follow them, however they are encoded
            raise AttemptError(f"the input {quoted(question)} would lead to another path: send it in the query or body")

        def perform() -> str:
            from otelcost.evals.sender import Request, send  # aiohttp is slow to import

            key = api_key(self.api_key_env)
            hide = Redactor(key, *secrets_in(self.headers.items()), *secrets_in_url(self.url))
            sent = Request(self.method, url, self._headers(key), body)
            attempt.untraced = "http"
            said = retrying(self.max_retries, attempt.runtime.stopping, lambda: send(sent, self.timeout_seconds, hide))
            return hide.text(self._picked(hide.text(said)))  # again, as JSON may have escaped a part of a key

        request = (self.method, url, self.headers, body, self.response_path)
        return from_text(exchange(attempt, self.type, request, perform, str))

    def _headers(self, key: str | None) -> dict[str, str]:
        if not key:
            return self.headers
        others = {name: value for name, value in self.headers.items() if name.lower() != self.auth_header.lower()}
        return others | {self.auth_header: self.auth_prefix + key}

    def _picked(self, said: str) -> str:
        if not self.response_path:
            return said
        try:
            value = msgspec.json.decode(said)
            for part in self.response_path.split("/")[1:]:
                is_index = isinstance(value, list) and re.fullmatch(r"\d+", part)
                value = value[int(part) if is_index else part.replace("~1", "/").replace("~0", "~")]
        except ValueError, LookupError, TypeError, RecursionError:
            raise AttemptError(f"the reply has nothing at {self.response_path}: {quoted(said)}") from None
        return as_text(value)


def _dot_segments(url: str) -> int:
    return sum(segment in (".", "..") for segment in urlsplit(url).path.split("/"))


def _filled(template: Any, question: str) -> Any:
    if isinstance(template, dict):
        return {key: _filled(value, question) for key, value in template.items()}
    if isinstance(template, list):
        return [_filled(value, question) for value in template]
    return template.replace(_INPUT, question) if isinstance(template, str) else template
