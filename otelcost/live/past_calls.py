"""Where the calls are that a tracker no longer holds. A temporary database keeps this off the heap."""

import sqlite3
from collections.abc import Iterable

from otelcost.accounting.duplicates import is_proof
from otelcost.accounting.overlaps import LONGEST_STREAM, STREAM
from otelcost.core import traits
from otelcost.core.observations import Call, Traces
from otelcost.ledger.rows import LATEST_TIME

_LATEST = LATEST_TIME // 4  # so that sums of times fit too
_OPEN_STREAMS = "\0"  # stands for a scope that is no other span's

_Lane = tuple[int, str]  # a resource and a scope


class PastCalls:
    def __init__(self) -> None:
        self.is_empty = True
        self._db = sqlite3.connect("", check_same_thread=False)
        self._db.executescript(
            """PRAGMA journal_mode = OFF;
            CREATE TABLE replies (id, input, scope, trace, PRIMARY KEY (id, input, scope)) WITHOUT ROWID;
            CREATE TABLE lanes (id INTEGER PRIMARY KEY, resource, scope, longest, UNIQUE (resource, scope));
            CREATE TABLE calls (lane INTEGER, end, start, trace, PRIMARY KEY (lane, end, start, trace)) WITHOUT ROWID;
            CREATE TABLE asked_ids (id);
            CREATE TABLE asked_times (resource, scope, start, end);"""
        )

    def close(self) -> None:
        self._db.close()

    def add(self, calls: Iterable[Call]) -> None:
        self.is_empty = False
        replies = []
        lanes: dict[_Lane, list[tuple[int, int, str]]] = {}
        for call in calls:
            claim, start, end = call.claim, min(call.start, _LATEST), min(call.end, _LATEST)
            lanes.setdefault((claim.resource, claim.scope), []).append((start, end, call.trace_id))
            if claim.traits & STREAM == traits.STREAM_REQUEST:
                lanes.setdefault((claim.resource, _OPEN_STREAMS), []).append(
                    (start, end + LONGEST_STREAM, call.trace_id)
                )
            if claim.response_id and is_proof(claim.response_id):
                replies.append((claim.response_id, claim.usage.input, claim.scope, call.trace_id))
        with self._db as db:
            db.executemany("INSERT OR IGNORE INTO replies VALUES (?, ?, ?, ?)", replies)
            for key, times in lanes.items():
                (lane,) = db.execute(
                    "INSERT INTO lanes VALUES (NULL, ?, ?, ?) "
                    "ON CONFLICT DO UPDATE SET longest = max(longest, excluded.longest) RETURNING id",
                    (*key, max(0, *(end - start for start, end, _ in times))),
                ).fetchone()
                db.executemany(f"INSERT OR IGNORE INTO calls (lane, start, end, trace) VALUES ({lane}, ?, ?, ?)", times)

    def near(self, traces: Traces) -> set[str]:
        """The traces with a call that has the response id of one of these spans, or overlaps it in another scope."""
        if self.is_empty:
            return set()
        ids = set()
        lanes: dict[_Lane, list[tuple[int, int]]] = {}
        for observations in traces.values():
            for seen in observations:
                if claim := seen.claim:
                    end = seen.end + (LONGEST_STREAM if claim.traits & traits.STREAM_REQUEST else 0)
                    lanes.setdefault((claim.resource, claim.scope), []).append(
                        (min(seen.start, _LATEST), min(end, _LATEST))
                    )
                    ids.add(claim.response_id)
        with self._db as db:
            db.executemany("INSERT INTO asked_ids VALUES (?)", zip(ids - {""}))
            db.executemany(
                "INSERT INTO asked_times VALUES (?, ?, ?, ?)",
                [(*key, *run) for key, times in lanes.items() for run in _runs(times)],
            )
            near = db.execute(
                """SELECT old.trace FROM asked_ids asked CROSS JOIN replies old ON old.id = asked.id
                UNION SELECT old.trace FROM asked_times asked
                    CROSS JOIN lanes ON lanes.resource = asked.resource AND lanes.scope != asked.scope
                    CROSS JOIN calls old ON old.lane = lanes.id AND old.start <= asked.end
                        AND old.end BETWEEN asked.start AND asked.end + longest"""
            ).fetchall()
            db.execute("DELETE FROM asked_ids")
            db.execute("DELETE FROM asked_times")
        return {trace_id for (trace_id,) in near}


def _runs(times: list[tuple[int, int]]) -> list[list[int]]:
    """Overlapping intervals as one, so that many calls in flight at once make one search."""
    runs: list[list[int]] = []
    for start, end in sorted(times):
        if runs and start <= runs[-1][1]:
            runs[-1][1] = max(runs[-1][1], end)
        else:
            runs.append([start, end])
    return runs
