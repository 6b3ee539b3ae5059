"""Tell apart separate requests whose responses have one id, as those of test doubles and caching gateways do.

The core takes spans that share a response id for copies of one call. We saw each request leave,
so a repeat gets a number, on the span itself: every reader of the trace then counts the same.
"""

from collections.abc import Iterator, Sequence
from itertools import count

from otelcost.instrumentation.scope import Payer

_MOST_IDS = 16384
_recent: dict[str, Iterator[int]] = {}
LATEST: dict[str, str] = {}  # the numbered form of each id that has been repeated


def number(response_id: str, witness: str, runs: Sequence[Payer]) -> str:
    """The id, or `id#2` the second time that this kind of witness sees it. A run knows all of its processes'."""
    if len(_recent) >= _MOST_IDS:
        _recent.clear()
        LATEST.clear()
    key = witness + response_id
    times = next(_recent.setdefault(key, count(1)))
    if runs:
        times = runs[0].times_seen(key, times)
    if times == 1:
        return response_id
    numbered = LATEST[response_id] = f"{response_id}#{times}"
    return numbered
