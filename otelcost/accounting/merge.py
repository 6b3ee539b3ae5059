"""Two spans, one call: the tests that they must pass, and what the merged call keeps."""

from msgspec.structs import replace

from otelcost.core import traits
from otelcost.core.model_names import FAMILY
from otelcost.core.observations import Call, Claim, Merged
from otelcost.core.records import is_record_scope
from otelcost.core.usage import MOST_PROVISIONAL, richest

# A doubt that either span can settle stays only if both have it.
_IF_BOTH = (
    traits.NO_USAGE | traits.BAD_COUNT | traits.FAILED | traits.UNSURE | traits.SUM | traits.OUTER
) | traits.RUNNING_TOTAL
# These describe counts, so a span without counts has no say in them.
_OF_COUNTS = (traits.GUESSED | traits.OUTPUT_INFLATED | traits.SUM | traits.CACHE_DOUBTS) | (
    traits.OMITS_THOUGHTS | traits.LOST_ATTRIBUTES | traits.QUOTED | traits.LOOKALIKE
)
_IF_EITHER = (traits.EMBEDDING | traits.INTERRUPTED | traits.REPLIED | traits.HIDDEN_USAGE | traits.STATED) | (
    traits.STREAM_REQUEST
    | traits.STREAM_LOG
    | traits.UNDER_A_CLAIM
    | traits.REGIONAL
    | traits.DECLINED
    | traits.GATEWAY
    | traits.RELAYED
)
_MADE_UP = traits.GUESSED | traits.OUTPUT_INFLATED
_OWN_IDS = traits.MADE_UP_ID | traits.GATEWAY  # a gateway gives its client an id of its own
_OF_COST = traits.ANY_COST | traits.COST_UNPROVEN
_WEAKEST_FIRST = (
    0,
    traits.COST_FOREIGN,
    traits.COST_ESTIMATED,
    traits.COST_BILLED | traits.COST_UNPROVEN,
    traits.COST_BILLED,
)


def is_counted(claim: Claim) -> bool:
    """Whether it has token counts that came from the provider."""
    return (claim.usage.input > 0 or claim.usage.output > 0) and not claim.traits & traits.GUESSED


def same_model(one: Claim, other: Claim) -> bool:
    """False only if both name a model and no name agrees. A request may name a deployment instead."""
    if one.model == other.model or not one.model or not other.model:
        return True
    ours, theirs = FAMILY[one.model], FAMILY[other.model]
    return ours in (theirs, FAMILY[other.request_model]) or theirs == FAMILY[one.request_model]


def ids_differ(one: Claim, other: Claim) -> bool:
    """Whether the provider itself gave them different response ids."""
    if not one.response_id or not other.response_id or (one.traits | other.traits) & _OWN_IDS:
        return False
    return one.response_id != other.response_id


def outputs_agree(one: Claim, other: Claim) -> bool:
    """Some emitters add a stream's provisional count to the final one."""
    return abs(one.usage.output - other.usage.output) <= MOST_PROVISIONAL and one.usage.output > 0


def lacks_the_cache_of(less: Claim, more: Claim) -> bool:
    read, write = more.usage.cache_read, more.usage.cache_write
    return 0 < more.usage.input - less.usage.input in (read + write, read, write)


def has_scope(call: Call, scope: str) -> bool:
    return call.claim.scope == scope or any(each.scope == scope for each in call.merged)


def share_a_scope(one: Call, other: Call) -> bool:
    return has_scope(one, other.claim.scope) or any(has_scope(one, each.scope) for each in other.merged)


def absorb(call: Call, other: Call, evidence: str) -> None:
    """Make `call` stand for both, with the richest detail of the two."""
    ours, theirs = call.claim, other.claim
    is_sign = theirs.traits & traits.SIGN  # it has no detail, and may only have been near the call
    call.claim = ours if is_sign else _combine(ours, theirs)
    spare_id = ""
    if ours.response_id != theirs.response_id:
        spare_id = theirs.response_id if call.claim.response_id == ours.response_id else ours.response_id
    call.merged.append(Merged(other.trace_id, other.span_id, theirs.scope, evidence, theirs.resource, spare_id))
    call.merged += other.merged
    if is_sign:
        return
    if other.labels:
        call.labels = other.labels | call.labels if call.labels else other.labels
    # The call is seen if either span is kept, so the laxer sampling applies.
    call.threshold = min(call.threshold, other.threshold)


def _combine(ours: Claim, theirs: Claim) -> Claim:
    if (ours.traits ^ theirs.traits) & _MADE_UP:
        ours, theirs = _with_habits_of(ours, theirs), _with_habits_of(theirs, ours)
    both, either = ours.traits & theirs.traits, ours.traits | theirs.traits
    found = (both & _IF_BOTH & ~_OF_COUNTS) | (either & _IF_EITHER)
    if is_counted(ours) != is_counted(theirs):
        counted, blind = (ours, theirs) if is_counted(ours) else (theirs, ours)
        usage = counted.usage if blind.traits & traits.GUESSED else richest(counted.usage, blind.usage)
        found |= counted.traits & (_OF_COUNTS | traits.NO_USAGE | traits.BAD_COUNT)
        if blind.traits & traits.GUESSED:  # its estimate rests on the made-up counts
            blind = replace(blind, traits=blind.traits & ~traits.COST_ESTIMATED)
            ours, theirs = (counted, blind) if counted is ours else (blind, counted)
    else:
        usage = richest(ours.usage, theirs.usage)
        found |= (both & _OF_COUNTS) | (either & traits.GUESSED)
        exact = theirs if ours.traits & traits.OUTPUT_INFLATED else ours
        if (either ^ both) & traits.OUTPUT_INFLATED and not exact.traits & traits.NO_OUTPUT:
            usage = replace(usage, output=max(exact.usage.output, usage.reasoning + usage.audio_output))
        elif ours.usage.output != theirs.usage.output and outputs_agree(ours, theirs) and "claude" in ours.model:
            found |= traits.OUTPUT_INFLATED
        if found & traits.INPUT_IN_DOUBT and (lacks_the_cache_of(ours, theirs) or lacks_the_cache_of(theirs, ours)):
            found &= ~traits.CACHE_UNPLACED
    if either & traits.GATEWAY and ours.resource != theirs.resource:
        found |= traits.RELAYED
    if either & traits.BAD_COUNT and found & traits.NO_USAGE:
        found |= traits.BAD_COUNT

    costed = theirs if either & traits.ANY_COST and _cost_rank(theirs) > _cost_rank(ours) else ours
    of_cost = costed.traits & _OF_COST
    if of_cost & traits.COST_UNPROVEN and ours.scope != theirs.scope and not both & traits.ANY_COST:
        of_cost = traits.COST_ESTIMATED  # the other emitter saw the same reply, and no charge in it
    named = theirs if ours.model != theirs.model and _name_rank(theirs) > _name_rank(ours) else ours
    identified = theirs if theirs.response_id and _id_rank(theirs) > _id_rank(ours) else ours
    request_model = ours.request_model
    if theirs.request_model != request_model:
        request_model = max(ours, theirs, key=lambda each: (bool(each.model), len(each.request_model))).request_model
    return Claim(
        ours.scope,
        ours.resource,
        found | of_cost | (identified.traits & traits.MADE_UP_ID),
        named.model,
        request_model,
        _provider(ours.provider, theirs.provider),
        usage,
        identified.response_id,
        ours.tier or theirs.tier,
        costed.cost,
        ours.resource_labels,
        tuple(sorted({*ours.unread, *theirs.unread})) if theirs.unread else ours.unread,
        (ours.parts or theirs.parts) if found & traits.QUOTED else (),
    )


def _with_habits_of(claim: Claim, span: Claim) -> Claim:
    """A log record that repeats a span's counts is no second witness to them."""
    is_echo = is_record_scope(claim.scope) and claim.usage.output == span.usage.output
    return replace(claim, traits=claim.traits | span.traits & _MADE_UP) if is_echo else claim


def _cost_rank(claim: Claim) -> int:
    return _WEAKEST_FIRST.index(claim.traits & _OF_COST)


def _id_rank(claim: Claim) -> int:
    return (1 if claim.traits & traits.MADE_UP_ID else 2) if claim.response_id else 0


def _name_rank(claim: Claim) -> tuple[bool, bool, bool, int]:
    """A request's own name beats an agent's, a reply's beats a request's, and a dated one beats a short one."""
    replied = bool(claim.request_model) and claim.model != claim.request_model
    return bool(claim.model), not claim.traits & traits.SUM, replied, len(claim.model)


def _provider(ours: str, theirs: str) -> str:
    # Many hosts speak OpenAI's API, so any other name says more.
    return theirs if theirs and ours in ("", "openai") else ours
