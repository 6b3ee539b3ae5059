"""What one span claims: its counts, cost and outcome, on top of its description."""

from collections.abc import Iterator, Sequence
from typing import Any

from otelcost.core import traits
from otelcost.core.memo import Memo
from otelcost.core.observations import Claim
from otelcost.core.records import ID_MARK
from otelcost.core.spans import Attributes, Codec, Keys, Span
from otelcost.core.tiers import tier_name
from otelcost.core.usage import NO_COUNTS, Usage
from otelcost.dialects import failures, names, signs
from otelcost.dialects.counts import NOTHING, Reading, as_count, as_number, larger, normalise
from otelcost.dialects.description import Description, Kind, as_text
from otelcost.dialects.layout import Layout
from otelcost.dialects.payloads import parse
from otelcost.dialects.provider_usage import Metered, combined
from otelcost.dialects.replies import Reply, flattened, read_reply

_LIBRARY_IDS = ("aitxt-", "aiobj-", "run-", "lc_run-")
_UNUSUAL_IDS = ('"', *_LIBRARY_IDS)
_IN_DOUBT = traits.CACHE_DOUBTS | traits.OMITS_THOUGHTS | traits.CONVENTION_UNKNOWN
_HALF_COUNTED = traits.NO_READ_COUNT | traits.NO_WRITE_COUNT
UNSET_OR_OK = (0, 1)
_TIERS = Memo(tier_name)
_CALL, _UNKNOWN = Kind.CALL, Kind.UNKNOWN

# The tier, the provider's charge, the traits that are settled, the counts that are not understood, and the reply.
_More = tuple[str | None, float | None, int, Keys, Reply | None]
_NO_MORE: _More = (None, None, 0, (), None)


def read_claim(
    span: Span, keys: Sequence[str], codec: Codec, layout: Layout, what: Description, values: list[Any], resource: int
) -> Claim | None:
    """None when the span neither used a model nor holds a total."""
    if what.is_free and what.is_free(Attributes(span, keys, codec)):
        return None
    reading = NOTHING
    for common, rare in layout.vocabularies:
        if rare:
            read = normalise(what.excluded, *common(values), **{unit: values[at] for unit, at in rare})
        else:
            read = normalise(what.excluded, *common(values))
        reading = read if reading is NOTHING else larger(reading, read)

    more = _NO_MORE
    if layout.payloads or what.more_usage or what.replies or layout.may_be_flattened:
        reading, more = _with_accounts(reading, Attributes(span, keys, codec), layout, what, values)
    tier, billed, settled, unread, reply = more
    usage, found = reading
    found |= what.traits & ~settled
    if found & _IN_DOUBT and (usage.cache_read or usage.cache_write or usage.reasoning):
        found = _with_what_counts_show(found, usage, layout, values)
    response_id = values[layout.response_id]
    if response_id is None:
        response_id = ""
    elif type(response_id) is not str or response_id.startswith(_UNUSUAL_IDS):
        response_id = as_text(response_id)
        found |= traits.MADE_UP_ID if response_id.startswith(_LIBRARY_IDS) else 0
    claim = Claim(
        what.scope,
        resource,
        found,
        what.model,
        what.request_model,
        what.provider,
        usage,
        response_id,
        what.tier if tier is None else tier,
    )

    if billed is not None:
        claim.cost = billed
        claim.traits |= traits.COST_BILLED
    elif layout.cost:
        _read_cost(claim, layout, what, values)
    if layout.unread or unread:
        understood = what.reads + (reply.keys if reply else ())
        own = _unexplained(
            [key for key in layout.unread if key not in understood], usage, Attributes(span, keys, codec)
        )
        claim.unread = tuple(sorted({*own, *unread} - layout.ignored))
    if reply:
        claim.model = claim.model or reply.model
        claim.parts = reply.parts if found & traits.QUOTED and not claim.traits & traits.ANY_COST else ()
        if not response_id and reply.response_id:
            claim.response_id = reply.response_id
            claim.traits |= traits.MADE_UP_ID  # a gateway may have written it
    if span.dropped_attributes:
        claim.traits |= traits.LOST_ATTRIBUTES
    if not usage.output and usage.input and not found & traits.EMBEDDING:
        reason = as_text(Attributes(span, keys, codec).get(*names.FINISH_REASONS, names.STOP_REASON))
        claim.traits |= traits.DECLINED if "refusal" in reason else 0
    if not claim.model:
        claim.model = claim.request_model = _requested_model(Attributes(span, keys, codec))
    if span.span_id[:1] == ID_MARK and span.parent_id:
        if what.kind is Kind.SUM:  # the total of the span that it names, whose calls are beside it and not below
            return signs.sign(what.scope, resource, traits.AGENT_SIGN, None)
        claim.traits |= traits.IN_A_TRACE
    if what.kind is not _CALL and not _place(claim, layout, what):
        return None
    if what.amend:
        what.amend(claim, Attributes(span, keys, codec))
    if layout.has_error_type or (span.status.code not in UNSET_OR_OK and span.status.is_error):
        _read_failure(claim, Attributes(span, keys, codec))
    return claim


def _with_accounts(
    reading: Reading, attributes: Attributes, layout: Layout, what: Description, values: list[Any]
) -> tuple[Reading, _More]:
    """Add what the span's usage objects and its recorded reply say."""
    whole = None
    for position, reader in layout.payloads:
        whole = _joined(whole, reader(values[position]))
    if what.more_usage:
        whole = _joined(whole, what.more_usage(attributes))
    if whole:
        reading = _with(reading, whole)
    reply = None
    for key in what.replies:
        text = value if type(value := attributes.get(key)) is str else as_text(value)
        if reply := read_reply(f"usage={text}" if key in layout.usage_objects else text, reading[0], (key,)):
            break
    if layout.may_be_flattened and not reply and reading is NOTHING:
        reply = read_reply(flattened(attributes), NO_COUNTS, layout.may_be_flattened)
    if reply:
        reading = _with(reading, reply.metered, traits.QUOTED if what.kind is not _CALL and reading is NOTHING else 0)
        whole = _joined(whole, reply.metered)
    if not whole:
        return reading, _NO_MORE
    return reading, (_TIERS[whole.tier] if whole.tier else None, whole.cost, whole.settles, whole.unread, reply)


def _joined(earlier: Metered | None, later: Metered | None) -> Metered | None:
    return combined(later, earlier) if earlier and later else earlier or later


def _with(reading: Reading, metered: Metered, found: int = 0) -> Reading:
    given = metered.usage, metered.traits | found
    return given if reading is NOTHING else larger(reading, given)


def _with_what_counts_show(found: int, usage: Usage, layout: Layout, values: list[Any]) -> int:
    """A span's own figures settle some doubts."""
    found &= ~traits.OMITS_THOUGHTS if usage.reasoning else -1
    if not usage.cache_read and not usage.cache_write:
        return found
    for common, _ in layout.vocabularies:
        if as_count(common(values)[0]) == usage.input:
            return found
    # The cache was added to the input, or came with a usage object.
    settled = traits.CACHE_UNPLACED | traits.CONVENTION_UNKNOWN
    if not found & _HALF_COUNTED:
        settled |= traits.OMITS_CACHE | traits.OMITS_INPUT | (traits.OMITS_WRITES if usage.cache_write else 0)
    return found & ~settled | (traits.SHOWS_CACHE_APART if found & traits.CONVENTION_UNKNOWN else 0)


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
        if count or isinstance(parse(value), dict):
            yield key


def _requested_model(attributes: Attributes) -> str:
    request = parse(attributes.get(*names.REQUEST_BODY))
    model = request.get("model") if isinstance(request, dict) else None
    return model if isinstance(model, str) else ""
