"""Any HTTP endpoint, such as the deployed application."""

import http.client
import re
import urllib.request
from typing import Annotated, Any, Literal, Self
from urllib.parse import parse_qsl, quote, urlsplit

import msgspec
from pydantic import BeforeValidator, Field, model_validator

from otelcost.dialects.trajectory.model import Trajectory
from otelcost.evals.attempt import Attempt
from otelcost.evals.endpoints import Remote
from otelcost.evals.errors import AttemptError
from otelcost.evals.exchange import exchange
from otelcost.evals.fields import Json, Name, Text, as_text, quoted
from otelcost.evals.keys import Redactor, api_key, secrets_in
from otelcost.evals.readings import from_text
from otelcost.evals.retries import TransientError, refusal, retrying
from otelcost.evals.targets.base import Target

_INPUT = "{{input}}"
_LARGEST_REPLY = 64 << 20


class Http(Target, Remote):
    type: Literal["http"]
    method: Annotated[Literal["GET", "POST", "PUT", "PATCH"], BeforeValidator(lambda it: str(it).upper())] = "POST"
    headers: dict[Name, Text] = Field(default_factory=dict)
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
        if not all(text.isascii() and text.isprintable() for pair in self.headers.items() for text in pair):
            raise ValueError("headers must be printable ASCII")
        return self

    def answer(self, attempt: Attempt) -> Trajectory:
        question = attempt.case.input or ""
        url, body = self.url.replace(_INPUT, quote(question, safe="")), _filled(self.body, question)
        if _dot_segments(url) > _dot_segments(self.url):  # servers follow them, however they are encoded
            raise AttemptError(f"the input {quoted(question)} would lead to another path: send it in the query or body")

        def perform() -> str:
            key = api_key(self.api_key_env)
            hide = Redactor(key, *secrets_in((*self.headers.items(), *parse_qsl(urlsplit(self.url).query))))
            attempt.untraced = "http"
            said = retrying(self.max_retries, attempt.runtime.stopping, lambda: self._send(url, body, key, hide))
            return hide.text(self._picked(said))  # again, as JSON may have escaped a part of a key

        request = (self.method, url, self.headers, body, self.response_path)
        return from_text(exchange(attempt, self.type, request, perform, str))

    def _send(self, url: str, body: Any, key: str | None, hide: Redactor) -> str:
        data = None if body is None else msgspec.json.encode(body)
        headers = {} if data is None else {"Content-Type": "application/json"}
        headers |= self.headers | ({self.auth_header: self.auth_prefix + key} if key else {})
        # With only these handlers, no redirect takes the key to an address that the suite does not name.
        opener = urllib.request.OpenerDirector()
        for handler in (urllib.request.ProxyHandler, urllib.request.HTTPHandler, urllib.request.HTTPSHandler):
            opener.add_handler(handler())
        request = urllib.request.Request(quote(url, safe="%/:=&?~#+!$,;'@()*[]"), data, headers, method=self.method)
        try:
            with opener.open(request, timeout=self.timeout_seconds) as response:
                content = response.read(_LARGEST_REPLY + 1)
                if len(content) > _LARGEST_REPLY:
                    raise AttemptError(f"the reply is over the limit of {_LARGEST_REPLY >> 20} MiB")
                if response.length:
                    raise http.client.IncompleteRead(content, response.length)
        except (OSError, http.client.HTTPException) as error:
            cause = hide.text(str(getattr(error, "reason", error)))
            raise TransientError(f"no answer from {urlsplit(url).hostname}: {cause}") from None
        said = hide.text(content.decode(response.headers.get_content_charset("utf-8-sig"), errors="replace"))
        if not 200 <= response.status < 300:
            raise refusal(response.status, said, response.headers.get("Retry-After"))
        return said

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
