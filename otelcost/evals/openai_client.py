"""The official client, held to the url and the key that the suite names."""

import os
import threading
from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING, Any

from otelcost.evals.errors import AttemptError
from otelcost.evals.keys import Redactor
from otelcost.evals.retries import TransientError, refusal

if TYPE_CHECKING:
    from openai import OpenAI


_NO_KEY = "none"
_first_use = threading.Lock()


def client_for(url: str, key: str | None, timeout: float) -> OpenAI:
    with _first_use:
        return _made(url, key, timeout)


@cache
def _made(url: str, key: str | None, timeout: float) -> OpenAI:
    import openai  # slow to import

    # Given no key, the client would send OPENAI_API_KEY to this url. Its own retries would share one span,
    # and so hide a try that timed out and was billed.
    direct = openai.DefaultHttpxClient(follow_redirects=False)
    return openai.OpenAI(base_url=url, api_key=key or _NO_KEY, timeout=timeout, max_retries=0, http_client=direct)


def headers_for(client: OpenAI) -> dict[str, Any]:
    """The client takes more credentials from the environment, which are no business of another host."""
    import openai

    headers: dict[str, Any] = {}
    if client.base_url.host != "api.openai.com":
        custom = (line.partition(":")[0].strip() for line in os.environ.get("OPENAI_CUSTOM_HEADERS", "").splitlines())
        headers = dict.fromkeys(filter(None, ("OpenAI-Organization", "OpenAI-Project", *custom)), openai.omit)
    return headers | {"Authorization": openai.omit if client.api_key == _NO_KEY else f"Bearer {client.api_key}"}


def try_once[T](send: Callable[[OpenAI], T], client: OpenAI) -> T:
    import openai

    try:
        return send(client)
    except openai.APIStatusError as error:
        response = error.response
        raise refusal(
            error.status_code, Redactor(client.api_key).text(response.text), response.headers.get("retry-after")
        ) from None
    except openai.APITimeoutError:
        raise TransientError(f"{client.base_url.host} did not answer in time: raise timeout_seconds") from None
    except openai.APIConnectionError as error:
        raise TransientError(f"no answer from {client.base_url.host}: {error.__cause__ or error}") from None
    except (openai.OpenAIError, ValueError, TypeError, AttributeError, LookupError) as error:
        # The client does not check the shape of a reply.
        cause = Redactor(client.api_key).text(str(error))
        raise AttemptError(f"the reply is not in OpenAI's format ({cause:.200}): check the url") from None
