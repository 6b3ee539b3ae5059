"""What one span claims: its counts, cost and outcome, on top of its description."""

from collections.abc import Iterator, Sequence
from typing import Any

from otelcost.core import traits
from otelcost.core.memo import Memo
from otelcost.core.observations import Claim
from otelcost.core.spans import Attributes, Codec, Keys, Span
from otelcost.core.tiers import tier_name
from otelcost.core.times import QUICKEST_REQUEST
from otelcost.core.usage import NO_COUNTS, Usage
from otelcost.dialects import failures, names, signs
from otelcost.dialects.counts import NOTHING, Reading, as_count, as_number, larger, read_counts
from otelcost.dialects.description import Description, Kind, as_text
from otelcost.dialects.layout import Layout
from otelcost.dialects.payloads import parse
from otelcost.dialects.provider_usage import combined
from otelcost.dialects.replies import flattened, read_reply

_LIBRARY_IDS = ("aitxt-", "aiobj-", "run-", "lc_run-")
_UNUSUAL_IDS = ('"', *_LIBRARY_IDS)
_IN_DOUBT = traits.CACHE_DOUBTS | traits.OMITS_THOUGHTS | traits.CONVENTION_UNKNOWN
_HALF_COUNTED = traits.NO_READ_COUNT | traits.NO_WRITE_COUNT
UNSET_OR_OK = (0, 1)
_FEWEST_TOKENS = 8  # of any request
_TIERS = Memo(tier_name)
_CALL, _UNKNOWN = Kind.CALL, Kind.UNKNOWN


def read_claim(
    span: Span, keys: Sequence[str], codec: Codec, layout: Layout, what: Description, values: list[Any], resource: int
) -> Claim | None:
    """None when the span neither used a model nor holds a total."""
    reading = NOTHING
    for common, rare in layout.vocabularies:
        read = read_counts(what.excluded, common(values), {unit: values[at] for unit, at in rare} if rare else None)
        reading = read if reading is NOTHING else larger(reading, read)
    usage, found = reading
    response_id = values[layout.response_id]
    if response_id is None:
        response_id = ""
    elif type(response_id) is not str or response_id.startswith(_UNUSUAL_IDS):
        response_id = as_text(response_id)
        found |= traits.MADE_UP_ID if response_id.startswith(_LIBRARY_IDS) else 0
    found |= what.traits
    claim = Claim(
        what.scope, resource, found, what.model, what.request_model, what.provider, usage, response_id, what.tier
    )
    if what.is_simple and usage.output and span.status.code in UNSET_OR_OK and not span.dropped_attributes:
        if found & _IN_DOUBT:
            _heed_own_counts(claim, layout, values)
        if what.kind is not _CALL:
            claim.traits |= traits.SUM
        return claim
    return _completed(claim, reading, Attributes(span, keys, codec), layout, what, values)


def _completed(
    claim: Claim, reading: Reading, attributes: Attributes, layout: Layout, what: Description, values: list[Any]
) -> Claim | None:
    """With all that the span has besides its counts."""
    span = attributes.span
    if what.is_free and what.is_free(attributes):
        return None
    unread: Keys = ()
    understood = what.reads
    if layout.payloads or what.more_usage or what.replies or layout.may_be_flattened:
        unread, understood = _add_accounts(claim, reading, attributes, layout, what, values)
    if claim.traits & _IN_DOUBT:
        _heed_own_counts(claim, layout, values)
    if layout.cost and not claim.traits & traits.COST_BILLED:
        _read_cost(claim, layout, what, values)
    usage = claim.usage
    if layout.unread or unread:
        own = _unexplained([key for key in layout.unread if key not in understood], usage, attributes)
        claim.unread = tuple(sorted({*own, *unread} - layout.ignored))
    if claim.parts and claim.traits & traits.ANY_COST:
        claim.parts = ()
    if span.dropped_attributes:
        claim.traits |= traits.LOST_ATTRIBUTES
    if not usage.output and usage.input and not claim.traits & traits.EMBEDDING:
        reason = as_text(attributes.get(*names.FINISH_REASONS, names.STOP_REASON))
        claim.traits |= traits.DECLINED if "refusal" in reason else 0
    if not claim.model:
        claim.model = claim.request_model = _requested_model(attributes)
        is_bare = not claim.model and reading is NOTHING and usage == NO_COUNTS and not claim.unread and not claim.cost
        is_instant = span.parent_id and span.start and 0 <= span.end - span.start < QUICKEST_REQUEST
        if is_bare and is_instant:  # it marks a step of a call, such as a token
            return None
    if layout.is_record and span.parent_id:
        if what.kind is Kind.SUM:  # the total of the span that it names, whose calls are beside it and not below
            return signs.sign(what.scope, claim.resource, traits.AGENT_SIGN, None)
        claim.traits |= traits.IN_A_TRACE
    if what.kind is not _CALL and not _place(claim, layout, what):
        return None
    if what.amend:
        what.amend(claim, attributes)
    if layout.has_error_type or (span.status.code not in UNSET_OR_OK and span.status.is_error):
        _read_failure(claim, attributes)
    return claim


def _add_accounts(
    claim: Claim, reading: Reading, attributes: Attributes, layout: Layout, what: Description, values: list[Any]
) -> tuple[Keys, Keys]:
    """What its usage objects and its reply say. Gives their unknown fields, and the attributes that were read."""
    said = what.more_usage(attributes) if what.more_usage else None
    for position, reader in layout.payloads:
        if payload := reader(values[position]):
            said = combined(payload, said) if said else payload
    own = (
        reading
        if not said
        else (said.usage, said.traits)
        if reading is NOTHING
        else larger(reading, (said.usage, said.traits))
    )
    reply = None
    for key in what.replies:
        text = value if type(value := attributes.get(key)) is str else as_text(value)
        if reply := read_reply(f"usage={text}" if key in layout.usage_objects else text, own[0], (key,)):
            break
    if layout.may_be_flattened and not reply and not what.more_usage and (own is NOTHING) == layout.is_record:
        text, keys = flattened(attributes)
        reply = read_reply(text, own[0], layout.unread if layout.is_record else keys)
    if reply:
        quoted = reply.metered
        if what.kind is not _CALL and own is NOTHING:
            claim.traits, claim.parts = claim.traits | traits.QUOTED, reply.parts
        own = (quoted.usage, quoted.traits) if own is NOTHING else larger(own, (quoted.usage, quoted.traits))
        said = combined(quoted, said) if said else quoted
        claim.model = claim.model or reply.model
        if reply.response_id and not claim.response_id:
            claim.response_id = reply.response_id
            claim.traits |= traits.MADE_UP_ID  # a gateway may have written it
    if not said:
        return (), what.reads
    claim.usage = own[0]
    claim.traits = (claim.traits & ~reading[1] | what.traits) & ~said.settles | own[1]
    if said.tier:
        claim.tier = _TIERS[said.tier]
    if said.cost is not None:
        claim.cost, claim.traits = said.cost, claim.traits | traits.COST_BILLED
    return said.unread, what.reads + reply.keys if reply else what.reads


def _heed_own_counts(claim: Claim, layout: Layout, values: list[Any]) -> None:
    """A span's own figures settle some doubts."""
    usage = claim.usage
    if usage.reasoning:
        claim.traits &= ~traits.OMITS_THOUGHTS
    if not usage.cache_read and not usage.cache_write:
        return
    for common, _ in layout.vocabularies:
        if (given := common(values)[0]) == usage.input or as_count(given) == usage.input:
            return
    # The cache was added to the input, or came with a usage object.
    found, settled = claim.traits, traits.CACHE_UNPLACED | traits.CONVENTION_UNKNOWN
    if not found & _HALF_COUNTED:
        settled |= traits.OMITS_CACHE | traits.OMITS_INPUT | (traits.OMITS_WRITES if usage.cache_write else 0)
    claim.traits = found & ~settled | (traits.SHOWS_CACHE_APART if found & traits.CONVENTION_UNKNOWN else 0)


def _place(claim: Claim, layout: Layout, what: Description) -> bool:
    """Mark a span that does not call itself a model call. False if it claims nothing."""
    if claim.usage.input or claim.usage.output:
        if what.kind is not _UNKNOWN or not (claim.model or claim.traits & traits.IN_A_TRACE):
            claim.traits |= traits.SUM
        return True
    claim.traits |= traits.UNSURE
    if claim.unread or claim.usage != NO_COUNTS or claim.traits & (traits.BAD_COUNT | traits.ANY_COST):
        return True
    return bool(what.kind is _UNKNOWN and (claim.model or layout.vocabularies))


def _read_cost(claim: Claim, layout: Layout, what: Description, values: list[Any]) -> None:
    parts = [as_number(values[position]) for position in layout.cost]
    if None in parts:
        return
    cost = sum(filter(None, parts))
    from_provider = what.facts.get(names.COST_SOURCE) == "provider"
    if not cost and not from_provider:  # libraries write 0 for a model that they cannot price
        return
    if what.text(names.COST_CURRENCY).upper() not in ("", "USD"):
        claim.traits |= traits.COST_FOREIGN
        return
    is_estimate = (layout.cost_is_estimate or what.estimates_cost) and not from_provider
    claim.cost = float(cost)
    claim.traits |= traits.COST_ESTIMATED if is_estimate else traits.COST_BILLED
    if what.cannot_know_charge and not is_estimate and not from_provider and not claim.response_id.startswith("gen-"):
        claim.traits |= traits.COST_UNPROVEN


def _read_failure(claim: Claim, attributes: Attributes) -> None:
    if not attributes.span.status.is_error and not attributes.get(names.ERROR_TYPE):
        return
    if claim.usage.output:
        # A stream's counts run as it goes, so those of a broken one are not the bill.
        if not claim.traits & traits.SUM and failures.broke_off(attributes):
            claim.traits |= traits.INTERRUPTED | traits.NO_OUTPUT
        return
    claim.traits &= ~traits.STREAM_REQUEST
    if claim.usage.input or claim.cost:
        claim.traits |= traits.INTERRUPTED | traits.NO_OUTPUT
    elif not claim.traits & traits.BAD_COUNT:
        claim.traits |= failures.classify(attributes)


def _unexplained(unread: list[str], usage: Usage, attributes: Attributes) -> Iterator[str]:
    """The names whose values could be further counts. An auth token's name can look like a count's."""
    for key in unread:
        value = attributes.get(key)
        if (count := as_number(value)) and (same := names.SAME_COUNT.search(key)):
            unit = str(same.lastgroup)
            known = usage.input + usage.output if unit == "total" else getattr(usage, unit)
            cached = usage.cache_read + usage.cache_write if unit in ("input", "total") else 0
            if count in (known, known - cached):
                continue
        if count and count < _FEWEST_TOKENS and names.ANY_TOKENS.fullmatch(key):
            continue
        if count or isinstance(parse(value), dict):
            yield key


def _requested_model(attributes: Attributes) -> str:
    request = parse(attributes.get(*names.REQUEST_BODY))
    model = request.get("model") if isinstance(request, dict) else None
    return model if isinstance(model, str) else ""
