"""Copies of one call that are not nested: siblings, or spans in other traces.

Copies have the same input count, so calls can be split by that count and merged apart.
"""

import re
from collections.abc import Callable, Iterator
from itertools import islice
from operator import attrgetter

from msgspec.structs import replace

from otelcost.accounting.merge import absorb, ids_differ, is_counted, outputs_agree, same_model, share_a_scope
from otelcost.core import traits
from otelcost.core.observations import Call, Claim
from otelcost.core.usage import MOST_PROVISIONAL

IN_TIME_ORDER = attrgetter("start", "end", "trace_id", "span_id")

_RESOURCE_AND_INPUT = attrgetter("claim.resource", "claim.usage.input")
_INPUT_AND_OUTPUT = attrgetter("claim.usage.input", "claim.usage.output")
_RELAY = traits.GATEWAY | traits.RELAYED
_SHORTEST_PROOF = 6  # characters after any prefix: Ollama's ids have three digits
SURE_PROOF = 20  # with it
_TOO_SHORT = re.compile(rf"[a-z]+[-_].{{0,{_SHORTEST_PROOF - 1}}}", re.DOTALL)
_PARTIAL_OUTPUT = traits.NO_OUTPUT | traits.GUESSED | traits.OMITS_THOUGHTS | traits.INTERRUPTED
_MOST_RIVALS = 256  # bounds the search when thousands of like calls are in flight at once


def merge_duplicates(calls: list[Call]) -> list[Call]:
    """Merge calls with counts that share a response id, or that other scopes saw at the same time."""
    counted = [call for call in calls if is_counted(call.claim)]
    rest = [call for call in calls if not is_counted(call.claim)] if len(counted) < len(calls) else []
    return merge_copies(counted) + rest


def merge_copies(counted: list[Call]) -> list[Call]:
    """`merge_duplicates` for calls that all have counts."""
    counted = merge_by_id(counted, _same_request)
    if len({call.claim.scope for call in counted}) > 1:
        gone: set[int] = set()
        for cluster in _clusters(counted, _RESOURCE_AND_INPUT):
            # Twins differ at most in their output, so pair equal outputs first.
            by_output: dict[int, list[Call]] = {}
            for call in cluster:
                by_output.setdefault(call.claim.usage.output, []).append(call)
            left = [call for alike in by_output.values() for call in merge_overlapping(alike)]
            left = merge_overlapping(left, _may_differ_in_output)
            gone |= set(map(id, cluster)) - set(map(id, left))
        if gone:
            counted = [call for call in counted if id(call) not in gone]
        if sizes := {call.claim.usage.input for call in counted if call.claim.traits & _RELAY == traits.GATEWAY}:
            counted = _merge_across_gateways(counted, sizes)
    return counted


def _may_differ_in_output(one: Call, other: Call) -> bool:
    return one.trace_id == other.trace_id or not (one.claim.traits | other.claim.traits) & traits.IN_A_TRACE


def _merge_across_gateways(calls: list[Call], sizes: set[int]) -> list[Call]:
    """A client and its gateway are two services, and share no trace unless the client passes its context on."""
    unpaired = [call for call in calls if call.claim.usage.input in sizes and not call.claim.traits & traits.RELAYED]
    gone: set[int] = set()
    for cluster in _clusters(unpaired, _INPUT_AND_OUTPUT):
        gone |= set(map(id, cluster)) - set(map(id, merge_overlapping(cluster, _is_relayed)))
    return [call for call in calls if id(call) not in gone]


def _is_relayed(one: Call, other: Call) -> bool:
    found = {one.claim.traits & _RELAY, other.claim.traits & _RELAY}
    return found == {0, traits.GATEWAY} and one.claim.resource != other.claim.resource


def _same_request(one: Call, other: Call) -> bool:
    return one.claim.usage.input == other.claim.usage.input


def is_proof(response_id: str) -> bool:
    size = len(response_id)
    return size >= SURE_PROOF or (size >= _SHORTEST_PROOF and not _TOO_SHORT.fullmatch(response_id))


def merge_by_id(calls: list[Call], fits: Callable[[Call, Call], bool]) -> list[Call]:
    first: dict[str, Call] = {}
    by_id: dict[str, list[Call]] = {}
    for call in calls:
        for response_id in call.response_ids() if call.merged else (call.claim.response_id,):
            if response_id and (known := first.setdefault(response_id, call)) is not call:
                by_id.setdefault(response_id, [known]).append(call)
    if not by_id:
        return calls
    absorbed: dict[int, Call] = {}  # each with the call that stands for it now
    for response_id in sorted(filter(is_proof, by_id)):
        group = {}
        for call in by_id[response_id]:
            while id(call) in absorbed:
                call = absorbed[id(call)]
            group[id(call)] = call
        # A mock may give every response the same id, so copies are sought among like counts only.
        of_size: dict[int, list[Call]] = {}
        kept: list[Call] = []
        for call in sorted(group.values(), key=lambda call: (not is_counted(call.claim), IN_TIME_ORDER(call))):
            alike = of_size.setdefault(call.claim.usage.input, []) if is_counted(call.claim) else kept
            rivals = islice(alike, _MOST_RIVALS)
            if twin := next((each for each in rivals if same_model(each.claim, call.claim) and fits(each, call)), None):
                absorb(twin, call, "has the same response id")
                absorbed[id(call)] = twin
                continue
            kept.append(call)
            if alike is not kept:
                alike.append(call)
    return [call for call in calls if id(call) not in absorbed]


def _clusters(calls: list[Call], likeness: Callable[[Call], tuple[int, int]]) -> Iterator[list[Call]]:
    """Runs of calls that are alike, and whose times chain together."""
    runs: dict[tuple[int, int], list[Call]] = {}
    ends: dict[tuple[int, int], int] = {}
    for call in sorted(calls, key=attrgetter("start")):
        key = likeness(call)
        if key in ends and call.start <= ends[key]:
            runs[key].append(call)
            ends[key] = max(ends[key], call.end)
            continue
        if key in runs and len(runs[key]) > 1:
            yield runs[key]
        runs[key], ends[key] = [call], max(call.start, call.end)
    yield from (run for run in runs.values() if len(run) > 1)


def merge_overlapping(calls: list[Call], fits: Callable[[Call, Call], bool] | None = None) -> list[Call]:
    """Join each call to the nearest call in flight that no scope of its own has seen."""
    if len(calls) < 2:
        return calls
    kept: dict[int, Call] = {}
    in_flight: dict[tuple[str, ...], dict[int, Call]] = {}  # by the scopes that saw them
    for call in sorted(calls, key=IN_TIME_ORDER):
        rivals = [
            each
            for group in in_flight.values()
            for each in _still_running(group, call)
            if each.start < call.end and (fits is None or fits(each, call))
            if same_model(each.claim, call.claim) and not ids_differ(each.claim, call.claim)
        ]
        if rivals:
            twin = (
                min(rivals, key=lambda each: (_distance(each, call), IN_TIME_ORDER(each))) if rivals[1:] else rivals[0]
            )
            del in_flight[_scopes(twin)][id(twin)], kept[id(twin)]
            may_be_two = _may_be_two(twin.claim, call.claim)
            call = join(twin, call, "overlaps it in time, from another instrumentation")
            if may_be_two:
                call.claim = replace(call.claim, traits=call.claim.traits | traits.HIDDEN_USAGE)
        kept[id(call)] = in_flight.setdefault(_scopes(call), {})[id(call)] = call
    return list(kept.values())


def _may_be_two(one: Claim, other: Claim) -> bool:
    """Whether their outputs differ, with no id in common, in a way that no emitter's habit explains."""
    if one.usage.output == other.usage.output or (one.response_id and one.response_id == other.response_id):
        return False
    less, more = (one, other) if one.usage.output < other.usage.output else (other, one)
    is_partial = less.traits & _PARTIAL_OUTPUT or less.usage.output <= MOST_PROVISIONAL or more.traits & traits.GUESSED
    return not (
        is_partial or outputs_agree(less, more) or less.usage.output == more.usage.output - more.usage.reasoning
    )


def _still_running(group: dict[int, Call], call: Call) -> list[Call]:
    """The latest calls of the group that had not ended when `call` began. Forgets those that had."""
    if not group or share_a_scope(next(reversed(group.values())), call):
        return []
    running: list[Call] = []
    ended = []
    for key, each in reversed(group.items()):
        if each.end <= call.start:
            ended.append(key)
        else:
            running.append(each)
            if len(running) == _MOST_RIVALS:
                break
    for key in ended:
        del group[key]
    return running


def join(earlier: Call, later: Call, evidence: str) -> Call:
    """Merge two calls into the earlier one, unless only the later one is a request with counts."""
    if _standing(later) > _standing(earlier):
        earlier, later = later, earlier
    absorb(earlier, later, evidence)
    return earlier


def _standing(call: Call) -> tuple[bool, bool, bool]:
    return is_counted(call.claim), not call.claim.traits & traits.SIGN, not call.claim.traits & traits.SUM


def _distance(one: Call, other: Call) -> tuple[bool, int]:
    return one.trace_id != other.trace_id, abs(one.start - other.start) + abs(one.end - other.end)


def _scopes(call: Call) -> tuple[str, ...]:
    return tuple(sorted({call.claim.scope, *(each.scope for each in call.merged)}))
