"""Which failures of a request are worth another try, and when."""

import random
import threading
from collections.abc import Callable
from contextlib import suppress

from otelcost.evals.errors import AttemptError

_LONGEST_PAUSE = 60.0


class TransientError(AttemptError):
    def __init__(self, message: str, retry_after: str | None = None) -> None:
        super().__init__(message)
        self.retry_after = retry_after


def refusal(status: int, said: str, retry_after: str | None) -> AttemptError:
    message = f"the endpoint answered {status}: {' '.join(said.split()):.300}".removesuffix(": ")
    return TransientError(message, retry_after) if status in (408, 429) or status >= 500 else AttemptError(message)


def retrying[T](retries: int, stopping: threading.Event, send: Callable[[], T]) -> T:
    for tried in range(retries):
        try:
            return send()
        except TransientError as error:
            pause = 0.5 * 2**tried * random.uniform(0.75, 1)
            with suppress(ValueError):
                pause = max(0, float(error.retry_after or ""))
            if stopping.wait(min(pause, _LONGEST_PAUSE)):
                raise
    return send()
