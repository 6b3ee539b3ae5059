"""API keys, and keeping secrets out of all that an endpoint or a command says."""

import os
import re
from collections.abc import Iterable
from typing import Annotated, Any
from urllib.parse import parse_qsl, unquote, urlsplit

from pydantic import BeforeValidator

from otelcost.evals.errors import AttemptError

_SECRET_NAME = re.compile(r"(key|token|secret|password|authorization|cookie)$", re.IGNORECASE)
# Whatever else is in api_key_env may be the key itself, pasted there by mistake.
_PLAINLY_A_NAME = re.compile(r"(?:[A-Z]{1,12}\d?_)+(?:KEY|TOKEN|SECRET)(?:_[A-Z]{1,12})?")
# A shorter one is a placeholder, and may well be a word of the answer.
_SHORTEST_KEY = 8
_SHORTEST_GUESS = 16


def _variable(given: Any) -> str:
    if not isinstance(given, str) or not given:  # pydantic's own message would quote it
        raise ValueError("give the name of the variable that holds the key, such as OPENAI_API_KEY")
    return given


Variable = Annotated[str, BeforeValidator(_variable)]


def api_key(variable: str | None) -> str | None:
    if variable is None:
        return None
    key = os.environ.get(variable, "").strip()
    if key and key.isascii() and key.isprintable():
        return key
    if _PLAINLY_A_NAME.fullmatch(variable):
        raise AttemptError(f"set {variable} to the API key, or use --cache replay")
    raise AttemptError(
        "api_key_env names no variable that holds a key: it takes a name such as OPENAI_API_KEY, never the key itself"
    )


def secrets_in(named: Iterable[tuple[str, str]]) -> list[str]:
    """The values of those variables, headers or parameters whose names say that they are secret."""
    return [re.sub(r"^(Bearer|Basic) ", "", value.strip()) for name, value in named if _SECRET_NAME.search(name)]


def secrets_in_url(url: str) -> list[str]:
    parts = urlsplit(url)
    return [unquote(parts.password or ""), *secrets_in(parse_qsl(parts.query))]


class Redactor:
    """Hides the given keys, and whatever looks like one in the environment."""

    def __init__(self, *keys: str | None) -> None:
        known = {key for key in keys if key and len(key) >= _SHORTEST_KEY}
        guessed = {value for value in secrets_in(os.environ.items()) if len(value) >= _SHORTEST_GUESS}
        self._secrets = sorted(known | guessed, key=len, reverse=True)

    def text(self, text: str) -> str:
        """Half of a surrogate pair, which no report can hold, goes too."""
        text = text.encode(errors="replace").decode()
        for secret in self._secrets:
            text = text.replace(secret, "[redacted]")
        return text

    def json(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {self.json(key): self.json(each) for key, each in value.items()}
        if isinstance(value, list):
            return list(map(self.json, value))
        return self.text(value) if isinstance(value, str) else value
