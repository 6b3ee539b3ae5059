"""The calls that a tracker no longer holds, as far as is needed to find them again. They are kept off the heap."""

import sqlite3
from collections.abc import Iterable
from itertools import chain

from otelcost.accounting.duplicates import is_proof
from otelcost.accounting.lookalikes import SLACK
from otelcost.accounting.merge import is_counted
from otelcost.accounting.neighbours import Neighbours
from otelcost.accounting.overlaps import LONGEST_STREAM, MAY_MATCH_BY_TIME, STREAM
from otelcost.core import traits
from otelcost.core.observations import Call, Claim, Traces
from otelcost.core.usage import Usage
from otelcost.ledger.rows import LATEST_TIME

_LATEST = LATEST_TIME // 4  # so that sums of times fit too
_IRREGULAR = MAY_MATCH_BY_TIME | STREAM | traits.INPUT_IN_DOUBT  # these may join calls of any size

_TABLES = """
PRAGMA journal_mode = OFF;
CREATE TABLE replies (id, input, scope, trace, PRIMARY KEY (id, input, scope, trace)) WITHOUT ROWID;
CREATE TABLE lanes (id INTEGER PRIMARY KEY, resource, scope, waits, longest, UNIQUE (resource, scope, waits));
CREATE TABLE calls (
    lane INTEGER, end, start, trace, input, traits, model, request_model, reply,
    PRIMARY KEY (lane, end, start, trace, input)
) WITHOUT ROWID;
CREATE TABLE likes (input, output, start, trace, PRIMARY KEY (input, output, start, trace)) WITHOUT ROWID;
CREATE TABLE asked_likes (input, output, start, end);
CREATE TABLE asked_ids (id);
CREATE TABLE asked_times (resource, scope, start, end, input);
"""
_OVERLAPPING = f"""
SELECT DISTINCT trace, old.start, old.end, lanes.scope, lanes.resource, traits, model, request_model, old.input, reply
FROM asked_times asked
    CROSS JOIN lanes ON lanes.resource = asked.resource AND lanes.scope != asked.scope
    CROSS JOIN calls old ON old.lane = lanes.id AND old.start <= asked.end
        AND old.end BETWEEN asked.start - waits AND asked.end + longest
WHERE asked.input IS NULL OR asked.input = old.input OR traits & {_IRREGULAR}
"""
# The like calls on either side of each, which are all that decide whether one may be a copy.
_ALIKE = f"""
SELECT (
    SELECT trace FROM likes old WHERE (old.input, old.output) = (asked.input, asked.output)
        AND old.start BETWEEN asked.start - {LONGEST_STREAM} AND asked.start ORDER BY old.start DESC LIMIT 1
), (
    SELECT trace FROM likes old WHERE (old.input, old.output) = (asked.input, asked.output)
        AND old.start BETWEEN asked.start AND asked.end + {SLACK} ORDER BY old.start LIMIT 1
) FROM asked_likes asked
"""


class PastCalls:
    def __init__(self) -> None:
        self.is_empty = True
        self._has_nameless = False
        self._resources: set[int] = set()
        self._gateways: set[int] = set()
        self._db = sqlite3.connect("", check_same_thread=False)
        self._db.executescript(_TABLES)

    def close(self) -> None:
        self._db.close()

    def add(self, calls: Iterable[Call]) -> None:
        self.is_empty = False
        replies, likes = [], []
        lanes: dict[tuple[int, str, int], list[Call]] = {}
        for call in calls:
            claim = call.claim
            lanes.setdefault((claim.resource, claim.scope, _waits(claim)), []).append(call)
            self._resources.add(claim.resource)
            if claim.traits & traits.GATEWAY:
                self._gateways.add(claim.resource)
            likes.append((claim.usage.input, claim.usage.output, min(call.start, _LATEST), call.trace_id))
            self._has_nameless = self._has_nameless or not is_proof(claim.response_id)
            for response_id in filter(is_proof, call.response_ids()):
                replies.append((response_id, claim.usage.input, claim.scope, call.trace_id))
        with self._db as db:
            db.executemany("INSERT OR IGNORE INTO replies VALUES (?, ?, ?, ?)", replies)
            db.executemany("INSERT OR IGNORE INTO likes VALUES (?, ?, ?, ?)", likes)
            for key, some in lanes.items():
                (lane,) = db.execute(
                    "INSERT INTO lanes VALUES (NULL, ?, ?, ?, ?) "
                    "ON CONFLICT DO UPDATE SET longest = max(longest, excluded.longest) RETURNING id",
                    (*key, min(max(0, *(call.end - call.start for call in some)), _LATEST)),
                ).fetchone()
                db.executemany(f"INSERT OR IGNORE INTO calls VALUES ({lane}, ?, ?, ?, ?, ?, ?, ?, ?)", map(_row, some))

    def near(self, traces: Traces) -> set[str]:
        """The traces with a call that one of these spans might join."""
        if self.is_empty:
            return set()
        calls = [
            Call(trace_id, seen.span_id, min(seen.start, _LATEST), min(seen.end, _LATEST), seen.claim)
            for trace_id, observations in traces.items()
            for seen in observations
            if seen.claim
        ]
        with self._db as db:
            db.executemany("INSERT INTO asked_ids VALUES (?)", zip({call.claim.response_id for call in calls} - {""}))
            db.executemany(
                "INSERT INTO asked_times VALUES (?, ?, ?, ?, ?)", _searches(calls, self._resources, self._gateways)
            )
            by_id = db.execute(
                "SELECT trace FROM asked_ids asked CROSS JOIN replies ON replies.id = asked.id"
            ).fetchall()
            overlapping = db.execute(_OVERLAPPING).fetchall()
            db.executemany("INSERT INTO asked_likes VALUES (?, ?, ?, ?)", self._likenesses(calls))
            alike = db.execute(_ALIKE).fetchall()
            db.execute("DELETE FROM asked_likes")
            db.execute("DELETE FROM asked_ids")
            db.execute("DELETE FROM asked_times")
        found: set[str] = set(filter(None, chain(*by_id, *alike)))
        new: Neighbours[int] = Neighbours()
        for at, call in enumerate(calls if overlapping else ()):
            new.put(at, call)
        for trace_id, start, end, scope, resource, bits, model, requested, tokens, reply in overlapping:
            claim = Claim(
                scope, resource, bits, model, requested, "", Usage(tokens, not bits & traits.NO_OUTPUT), reply
            )
            if trace_id not in found and new.near(Call(trace_id, "", start, end, claim)):
                found.add(trace_id)
        return found

    def _likenesses(self, calls: list[Call]) -> list[tuple[int, int, int, int]]:
        return [
            (call.claim.usage.input, call.claim.usage.output, call.start, call.end)
            for call in calls
            if is_counted(call.claim) and (self._has_nameless or not is_proof(call.claim.response_id))
        ]


def _waits(claim: Claim) -> int:
    return LONGEST_STREAM if claim.traits & STREAM == traits.STREAM_REQUEST else 0


def _row(call: Call) -> tuple[object, ...]:
    claim, times = call.claim, (min(call.end, _LATEST), min(call.start, _LATEST))
    return *times, call.trace_id, claim.usage.input, claim.traits, claim.model, claim.request_model, claim.response_id


def _searches(calls: list[Call], resources: set[int], gateways: set[int]) -> list[list[object]]:
    """Like calls that overlap make one search, so that a crowd of them does not find itself many times over."""
    runs: dict[tuple[int, str, int | None], list[list[int]]] = {}
    for call in sorted(calls, key=lambda call: call.start):
        claim = call.claim
        size, end = None if claim.traits & _IRREGULAR else claim.usage.input, call.end + _waits(claim)
        for resource in {claim.resource, *(resources if claim.traits & traits.GATEWAY else gateways)}:
            times = runs.setdefault((resource, claim.scope, size), [])
            if times and call.start <= times[-1][1]:
                times[-1][1] = max(times[-1][1], end)
            else:
                times.append([call.start, end])
    return [[resource, scope, *run, size] for (resource, scope, size), times in runs.items() for run in times]
