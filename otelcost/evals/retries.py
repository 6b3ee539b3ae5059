"""Try a request again after a failure that may pass."""

import random
import threading
from collections.abc import Callable
from contextlib import suppress

from otelcost.evals.errors import SendError

_LONGEST_PAUSE = 60.0


def retrying[T](retries: int, stopping: threading.Event, send: Callable[[], T]) -> T:
    for tried in range(retries):
        try:
            return send()
        except SendError as error:
            pause = 0.5 * 2**tried * random.uniform(0.75, 1)
            with suppress(ValueError):
                pause = max(0, float(error.retry_after or ""))
            if not error.is_transient or stopping.wait(min(pause, _LONGEST_PAUSE)):
                raise
    return send()
