"""What a span with usage below it is. `judge` is the table "Spans above other spans" in docs/counting.md."""

from collections.abc import Iterable
from itertools import pairwise
from operator import add, attrgetter, gt, sub

from msgspec import Struct
from msgspec.structs import astuple, replace

from otelcost.accounting.duplicates import merge_duplicates
from otelcost.accounting.losses import Shortfall, lost_spans
from otelcost.accounting.merge import absorb, ids_differ, is_counted, lacks_the_cache_of, outputs_agree, same_model
from otelcost.accounting.overlaps import MAY_MATCH_BY_TIME
from otelcost.core import traits
from otelcost.core.observations import Call, Claim
from otelcost.core.units import UNITS
from otelcost.core.usage import Usage

_FAILED, _SUM = traits.FAILED, traits.SUM
_MEASURES = {unit.name: unit.default for unit in UNITS if unit.stands_alone}  # the units that are not tokens
_measures = attrgetter(*_MEASURES)
_UNMEASURED, _ONE_REQUEST = (0,) * len(_MEASURES), tuple(_MEASURES.values())
_MOST_AWAITED = 64  # from each span further down, so that a deep trace stays linear


class Settled(Struct, frozen=True, gc=False):
    """What the calls come to that no span further up can repeat on their own."""

    input: int = 0
    output: int = 0
    sample: Call | None = None  # any of them that was not refused
    summed: Claim | None = None  # one that has counts, and no tool span above it
    awaited: tuple[str, ...] = ()  # those that have no counts, by span id
    calls: int = 0
    measures: tuple[int, ...] = _UNMEASURED  # beyond one request for each call


class Judgement(Struct, gc=False):
    call: Call | None  # the call that the span is, or is part of; a span further up may repeat it again
    settled: Settled  # everything else below the span
    final: list[Call]  # the calls that were settled here
    why: str = ""  # why the span is no call
    shortfall: Shortfall | None = None


Child = tuple[Call | Judgement, bool]  # the nearest span below that has a claim, and whether a tool span is between


class _Below(Struct, gc=False):
    calls: list[Call]  # those that the span may repeat
    counted: list[Call]  # of those
    behind_tools: list[Call]
    settled: Settled  # includes `behind_tools`


def judge(span: Call, children: Iterable[Child]) -> Judgement:
    """The calls of `children` may be merged with `span`, and so changed."""
    claim, below = span.claim, _below(children)
    if claim.traits & traits.SIGN:
        return _judge_sign(span, below)
    if len(below.calls) > len(below.counted):
        # A call accounts for the signs below it. A total with other calls below it leaves each request to be matched.
        if not below.counted and _hides_requests(claim, below.calls):
            span.claim = claim = replace(claim, traits=claim.traits | traits.HIDDEN_USAGE)
        is_total = claim.traits & (_SUM | traits.UNSURE) and (below.counted or below.settled.sample)
        below.calls = _without(traits.AGENT_SIGN if is_total else traits.SIGN, below.calls)
    if claim.traits & (_SUM | traits.UNSURE) and _measures(claim.usage) != _ONE_REQUEST:
        return _judge_measured_total(span, below)
    return _judge(span, below)


def _judge(span: Call, below: _Below) -> Judgement:
    claim = span.claim
    if not is_counted(claim):
        return _judge_without_counts(span, below)
    if not below.counted and not below.settled.summed:
        if claim.traits & _SUM and (claim.usage.input, claim.usage.output) == (
            below.settled.input,
            below.settled.output,
        ):
            return _judgement(None, below.calls, below, "it sums the calls under its tools")
        return _stand_for_those_without_counts(span, below)
    if repeated := _repeated_call(claim, below.counted):
        absorb(repeated, span, "wraps it with the same counts")
        return _judgement(repeated, below.calls, below)
    if not claim.traits & _SUM and _is_own_call(claim, below):
        return _judgement(span, below.calls, below)
    return _judge_total(span, below)


def _judge_measured_total(span: Call, below: _Below) -> Judgement:
    """A total's images, seconds or requests belong to no one call below it, and must all be found there."""
    claim, found = span.claim, _settle(below.settled, [call.copy() for call in below.calls], None)
    if not found.input and not any(
        count for count, default in zip(found.measures, _ONE_REQUEST, strict=True) if not default
    ):
        return _judge(span, below)
    measured = [more + found.calls * default for more, default in zip(found.measures, _ONE_REQUEST, strict=True)]
    doubt = lost_spans(span, [*below.calls, found.sample] if found.sample else below.calls)
    span.claim = replace(claim, usage=replace(claim.usage, **_MEASURES))
    judgement = _judge(span, below)
    if any(map(gt, _measures(claim.usage), measured)):
        judgement.shortfall = Shortfall(doubt, 1, 0)
        judgement.why = "it claims more than the calls below it have: spans were lost"
    return judgement


def _judge_sign(span: Call, below: _Below) -> Judgement:
    """An agent, or a request to a model's address, is a call of unknown cost if nothing below it is one."""
    calls = _without(traits.AGENT_SIGN, below.calls) if len(below.calls) > len(below.counted) else below.calls
    found = [*calls, below.settled.sample] if below.settled.sample else calls
    if span.claim.traits & traits.TOOL_LOOP:
        _take_off_earlier_counts(calls)
    elif not calls and below.settled is _NOTHING:
        return Judgement(span, _NOTHING, [])
    elif span.claim.traits & traits.AGENT_SIGN and all(call.claim.traits & traits.EMBEDDING for call in found):
        return _judgement(span, calls, below)
    return _judgement(None if calls[1:] or not calls else calls[0], calls, below, "there are calls below it")


def _hides_requests(claim: Claim, calls: list[Call]) -> bool:
    """One reply's counts cannot cover two requests that were served, as when a cut stream is asked for again."""
    scopes = [call.claim.scope for call in calls if call.claim.traits & traits.ENDPOINT_SIGN]
    return len(set(scopes)) < len(scopes) and not claim.traits & (_SUM | traits.UNSURE | traits.EMBEDDING)


def _take_off_earlier_counts(calls: list[Call]) -> None:
    """In a tool loop that keeps running totals, a call's own counts are its total less that of the call before."""
    steps = [(call, call.claim) for call in calls if is_counted(call.claim)]
    for (earlier, before), (call, claim) in pairwise(steps):
        own = Usage(*map(sub, astuple(claim.usage), astuple(before.usage)))
        if claim.scope == before.scope and min(astuple(own)) >= 0 < own.input:
            earlier.claim = replace(earlier.claim, traits=earlier.claim.traits & ~traits.RUNNING_TOTAL)
            call.claim = replace(claim, usage=replace(own, requests=1))


def _without(signs: int, calls: list[Call]) -> list[Call]:
    return [call for call in calls if not call.claim.traits & signs]


def _repeated_call(claim: Claim, counted: list[Call]) -> Call | None:
    usage = claim.usage
    same = [call for call in counted if call.claim.usage.input == usage.input]
    if len(same) > 1:
        same = [call for call in same if call.claim.usage.output == usage.output] or same
    if not same and len(counted) == 1 and not claim.traits & _SUM:
        # One of the two left the cache out of its input, and gave no count to add back.
        inner = counted[0].claim
        is_alike = inner.usage.output == usage.output > 0 or (
            lacks_the_cache_of(claim, inner) and outputs_agree(claim, inner)
        )
        if is_alike and same_model(claim, inner) and not ids_differ(claim, inner):
            same = counted
    return same[-1] if same else None


def _is_own_call(claim: Claim, below: _Below) -> bool:
    """A model call can have another below it, as a chat has its guardrail."""
    others = [call.claim for call in below.counted]
    visible = sum(other.usage.input for other in others)
    if below.settled.summed:
        others.append(below.settled.summed)
    if claim.usage.input in (visible, visible + below.settled.input, others[-1].usage.input):
        return False
    if not any(same_model(claim, other) for other in others):
        return True
    # Too small to be their sum, and a response of its own.
    return claim.usage.input < visible and all(ids_differ(claim, other) for other in others)


def _judge_total(span: Call, below: _Below) -> Judgement:
    """The span is a wrapper. If it claims more than is below it, calls are missing."""
    claim, usage = span.claim, span.claim.usage
    found, final = _settle(below.settled, below.calls, claim), below.behind_tools + below.calls
    if usage.input <= found.input and usage.output <= found.output:
        return Judgement(None, found, final, "it repeats the usage of the calls below it")
    if claim.traits & traits.RUNNING_TOTAL:
        return Judgement(None, found, final, "it is a running total that includes earlier calls")
    why = (
        f"it claims {usage.input:,} + {usage.output:,} tokens, but the calls below it have "
        f"{found.input:,} + {found.output:,}"
    ) + (", and some have no usage" if found.awaited else ": spans were lost")
    shortfall = Shortfall(
        lost_spans(span, [*final, found.sample] if found.sample else final),
        usage.input - found.input,
        usage.output - found.output,
        found.awaited,
        frozenset(call.span_id for call in final if found.awaited and is_counted(call.claim)),
    )
    # A span further up takes this one at its word, so that the same loss is not found again.
    most = max(usage.input, found.input), max(usage.output, found.output)
    taken = replace(found, input=most[0], output=most[1], summed=claim, awaited=())
    return Judgement(None, taken, final, why, shortfall)


def _stand_for_those_without_counts(span: Call, below: _Below) -> Judgement:
    is_sum, own_scope = span.claim.traits & _SUM, span.claim.scope
    taken: set[str] = set()
    rest = []
    for call in reversed(below.calls):
        claim = call.claim
        # One request has one span per scope, while an agent's total covers all that other scopes saw.
        has_room = claim.scope not in taken or claim.traits & traits.UNSURE or (is_sum and claim.scope != own_scope)
        if has_room and not claim.traits & _FAILED and same_model(span.claim, claim):
            taken.add(claim.scope)
            absorb(span, call, "is nested in it and has no usage")
        else:
            rest.append(call)
    return _judgement(span, rest, below)


def _judge_without_counts(span: Call, below: _Below) -> Judgement:
    """Such a span is part of the one call below that is like it. If several are, it is none; if none is, its own."""
    claim, calls, settled = span.claim, below.calls, below.settled
    unsure = claim.traits & traits.UNSURE
    alike = [call for call in below.counted or calls if same_model(claim, call.claim)]
    if not below.counted and claim.traits & traits.REPLIED and not claim.traits & _FAILED:
        alike = [call for call in alike if not call.claim.traits & _FAILED]
    if len(alike) > 1:  # retries are failures, and the last attempt is the call
        alike = [call for call in alike if not call.claim.traits & _FAILED] or alike[-1:]
    if len(alike) == 1 and not (unsure and (len(calls) > 1 or settled.sample)):
        # A span that shows neither a reply nor an interruption only passed the refusal on.
        if alike[0].claim.traits & _FAILED and not claim.traits & (traits.INTERRUPTED | traits.REPLIED):
            span.claim = replace(claim, traits=claim.traits | _FAILED)
        absorb(alike[0], span, "wraps it and has no usage")
        return _judgement(alike[0], calls, below)
    if alike or (settled.summed and same_model(claim, settled.summed)) or (unsure and (calls or settled.sample)):
        return _judgement(None, calls, below, "it has no token counts, and there are calls below it")
    return _judgement(span, calls, below)


def _judgement(call: Call | None, calls: list[Call], below: _Below, why: str = "") -> Judgement:
    """The span is `call`, so the other calls below it are settled."""
    if not (rest := [each for each in calls if each is not call]):
        return Judgement(call, below.settled, below.behind_tools, why)
    summed = below.settled.summed or next((each.claim for each in below.counted if each is not call), None)
    return Judgement(call, _settle(below.settled, rest, summed), below.behind_tools + rest, why)


_NOTHING = Settled()


def _below(children: Iterable[Child]) -> _Below:
    calls: list[Call] = []
    behind_tools: list[Call] = []
    deeper: list[tuple[Settled, bool]] = []
    for child, is_behind_tool in children:
        if isinstance(child, Judgement):
            if child.settled is not _NOTHING:
                deeper.append((child.settled, is_behind_tool))
            if child.call is None:
                continue
            child = child.call
        (behind_tools if is_behind_tool else calls).append(child)

    settled = _add_up(deeper) if deeper else _NOTHING
    if behind_tools:  # a sub-agent's calls are not the usage of the call above its tool
        settled = _settle(settled, behind_tools, settled.summed)
    for call in calls:
        if call.claim.scope != calls[0].claim.scope or call.claim.traits & MAY_MATCH_BY_TIME:
            calls = merge_duplicates(calls)  # copies side by side must not be summed
            return _Below(calls, [call for call in calls if is_counted(call.claim)], behind_tools, settled)
    return _Below(calls, calls, behind_tools, settled)


def _add_up(deeper: list[tuple[Settled, bool]]) -> Settled:
    tokens_in = tokens_out = 0
    sample = summed = None
    number, measures = 0, _UNMEASURED
    awaited: list[str] = []
    for each, is_behind_tool in deeper:
        tokens_in += each.input
        tokens_out += each.output
        number += each.calls
        if each.measures is not _UNMEASURED:
            measures = tuple(map(add, measures, each.measures))
        sample = sample or each.sample
        summed = summed or (None if is_behind_tool else each.summed)
        awaited += each.awaited[:_MOST_AWAITED]
    return Settled(tokens_in, tokens_out, sample, summed, tuple(awaited), number, measures)


def _settle(before: Settled, calls: list[Call], summed: Claim | None) -> Settled:
    tokens_in, tokens_out, sample = before.input, before.output, before.sample
    awaited, number, measures = [], before.calls, before.measures
    for call in calls:
        claim = call.claim
        if claim.traits & _FAILED:
            continue
        sample, number = call, number + 1
        if (measured := _measures(claim.usage)) != _ONE_REQUEST:
            measures = tuple(map(add, measures, map(sub, measured, _ONE_REQUEST)))
        if not claim.traits & MAY_MATCH_BY_TIME or is_counted(claim):
            tokens_in += claim.usage.input
            tokens_out += claim.usage.output
        else:
            call.claim = replace(claim, traits=claim.traits | traits.UNDER_A_CLAIM)
            awaited.append(call.span_id)
    return Settled(tokens_in, tokens_out, sample, summed, (*before.awaited, *awaited), number, measures)
