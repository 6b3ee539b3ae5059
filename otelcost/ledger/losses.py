"""Requests that the server refused. While a report's range may hold their spans, its total is only a floor."""

import sqlite3
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from otelcost.core.times import DAY, SECOND, instant
from otelcost.ledger import claim

Times = tuple[int, int]  # the first and the last start that a request's spans can have had

STRANGERS = "a missing or wrong token"  # on record, and no loss: anyone could send those
AWAITED = "awaited"
LONGEST_WAIT = DAY  # from a span's start to its arrival, for a request whose own times cannot be read


class Loss(NamedTuple):
    """The requests that were refused for one cause. Nothing that they held is kept."""

    cause: str
    requests: int
    first: int  # the starts that their spans can have had
    last: int

    def __str__(self) -> str:
        requests = f"{self.requests:,} request{'s' * (self.requests > 1)}"
        after = instant(self.last + SECOND)
        calls = f"calls from {instant(self.first)} on" if self.first else "calls"
        if self.cause == STRANGERS:
            refused = f"The server refused {requests} with {STRANGERS}, up to {after}."
            return f"{refused} If one was yours, its spend is missing."
        if self.cause == AWAITED:
            what, fix = (
                f"the server asked for {requests} to be sent again, which has not happened",
                "have the sender retry",
            )
        else:
            what, fix = f"the server refused spans in {requests} ({self.cause})", "fix the sender"
        return (
            f"{what}, so {calls} may be missing: {fix}, and use --since {after} for a whole total "
            "from then on, or run `otelcost ledger clear-losses`"
        )


def losses_in(db: sqlite3.Connection, path: Path, has_times: bool, has_come: Callable[[int], bool]) -> list[Loss]:
    """Those of one cause whose times touch are one."""
    times = "LEFT JOIN loss_times USING (hour, cause)" if has_times else ", (SELECT NULL AS first, NULL AS last)"
    found = [
        Loss(cause, requests, *((first, last) if last else (latest * SECOND - LONGEST_WAIT, (latest + 1) * SECOND - 1)))
        for cause, requests, latest, first, last in db.execute(
            f"SELECT cause, requests, latest, first, last FROM losses {times}"
        )
    ]
    if has_times:
        awaited = {request: times for request, *times in db.execute("SELECT * FROM awaited")} | claim.unwritten(path)
        found += [Loss(AWAITED, 1, *times) for request, times in awaited.items() if not has_come(request)]
    return list(_joined(found))


def _joined(losses: list[Loss]) -> Iterator[Loss]:
    run: Loss | None = None
    for loss in sorted(losses, key=lambda loss: (loss.cause, loss.first)):
        if run and run.cause == loss.cause and (loss.first <= run.last or loss.cause == STRANGERS):
            run = Loss(run.cause, run.requests + loss.requests, run.first, max(run.last, loss.last))
        else:
            yield from (run,) if run else ()
            run = loss
    yield from (run,) if run else ()
