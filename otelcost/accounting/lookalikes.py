"""A call with no response id that looks like another at the same time may be a copy. Nothing proves it either way."""

from bisect import bisect_left
from collections.abc import Iterable
from operator import attrgetter

from msgspec.structs import replace

from otelcost.accounting.duplicates import IN_TIME_ORDER, SURE_PROOF, is_proof
from otelcost.accounting.merge import same_model
from otelcost.accounting.overlaps import MAY_MATCH_BY_TIME, is_matched_by_time
from otelcost.core import traits
from otelcost.core.observations import Call, SpanKey
from otelcost.core.times import SECOND, is_dated

SLACK = SECOND  # between the clocks of two services, or a call and a later record of it

_COUNTS = attrgetter("claim.usage.input", "claim.usage.output")
_AHEAD = 3  # no request passes through more layers that each record it


def mark_lookalikes(calls: list[Call]) -> None:
    """Of calls with counts, before copies are merged: the mark stays only on those whose every span has it."""
    nameless = [call for call in calls if len(call.claim.response_id) < SURE_PROOF and not _has_id(call)]
    runs: dict[tuple[int, int], list[Call]] = {counts: [] for counts in map(_COUNTS, nameless)}
    for call in calls if runs else ():
        usage = call.claim.usage
        if (run := runs.get((usage.input, usage.output))) is not None:
            run.append(call)
    for run in runs.values():
        if len(run) > 1:
            run.sort(key=IN_TIME_ORDER)
            # Most have no neighbour in time, which is quick to see.
            near = {at for at in range(1, len(run)) if run[at].start <= run[at - 1].end + SLACK}
            for at in near | {at - 1 for at in near}:
                if _may_be_a_copy(run, at):
                    call = run[at]
                    call.claim = replace(call.claim, traits=call.claim.traits | traits.LOOKALIKE)


def _may_be_a_copy(run: list[Call], at: int) -> bool:
    """Of like calls in time order, those with an id are real, or else the first is."""
    call = run[at]
    if _has_id(call):
        return False
    if at and _are_close(run[at - 1], call):
        return True
    for later in run[at + 1 : at + 1 + _AHEAD]:
        if later.start > call.end + SLACK:
            break
        if _has_id(later) and _are_close(call, later):
            return True
    return False


def _has_id(call: Call) -> bool:
    return is_proof(call.claim.response_id)


def _are_close(earlier: Call, later: Call) -> bool:
    if later.start > earlier.end + SLACK or not is_dated(later.start):
        return False
    ours, theirs = earlier.claim, later.claim
    if ours.scope == theirs.scope and "" != ours.response_id != theirs.response_id != "":
        return False  # a mock's short ids cannot prove a copy, but one library reads one reply's id the same way
    # One emitter's calls can follow each other closely, and a job's embeddings often have one size.
    is_one_emitter = (ours.scope, ours.resource) == (theirs.scope, theirs.resource)
    if is_one_emitter and (later.start >= earlier.end or ours.traits & traits.EMBEDDING):
        return False
    return same_model(ours, theirs)


class Lookalikes:
    """`mark_lookalikes` for calls that come and go."""

    def __init__(self) -> None:
        self._runs: dict[tuple[int, int], list[Call]] = {}  # without their marks
        self._calls: dict[SpanKey, Call] = {}
        self._marked: set[SpanKey] = set()

    def follow(self, gone: Iterable[SpanKey], changed: list[Call]) -> list[Call]:
        """The changed calls as they are to be counted, and those whose marks have changed with them."""
        result = {call.key: call for call in changed}
        touched: list[Call] = []
        for key in (*gone, *result):
            if known := self._calls.pop(key, None):
                run = self._runs[_COUNTS(known)]
                del run[at := bisect_left(run, IN_TIME_ORDER(known), key=IN_TIME_ORDER)]
                touched += run[max(at - _AHEAD, 0) : at + 1]
                self._marked.discard(key)
        for key, call in result.items():
            if not (call.claim.traits & MAY_MATCH_BY_TIME and is_matched_by_time(call)):
                self._calls[key] = call
                run = self._runs.setdefault(_COUNTS(call), [])
                at = len(run)
                if run and call.start <= run[-1].start:
                    at = bisect_left(run, IN_TIME_ORDER(call), key=IN_TIME_ORDER)
                run.insert(at, call)
                touched += run[max(at - _AHEAD, 0) : at + 2] if len(run) > 1 else ()
        for key, call in {call.key: call for call in touched if not _has_id(call)}.items():
            if self._calls.get(key) is call:
                run = self._runs[_COUNTS(call)]
                is_copy = _may_be_a_copy(run, bisect_left(run, IN_TIME_ORDER(call), key=IN_TIME_ORDER))
                if is_copy != (key in self._marked):
                    self._marked ^= {key}
                    found = call.claim.traits | (traits.LOOKALIKE if is_copy else 0)
                    result[key] = replace(call, claim=replace(call.claim, traits=found))
        return list(result.values())
