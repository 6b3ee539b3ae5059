"""Turn batches of spans into observations."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from msgspec.structs import astuple

from otelcost.core import traits
from otelcost.core.memo import Memo
from otelcost.core.observations import UNNAMED, Claim, Labels, Observation, Residue, Traces
from otelcost.core.records import WORD, Record, as_batches, has_usage, tells_of_a_call
from otelcost.core.spans import DECODED, NO_STATUS, STATUS_ERROR, Attributes, Batch, Keys, Resource, Scope, Span, Status
from otelcost.core.teaching import Teachings, teaching_for
from otelcost.core.times import QUICKEST_REQUEST, SECOND, is_dated
from otelcost.dialects import names, other_keys, signs
from otelcost.dialects.claims import UNSET_OR_OK, read_claim
from otelcost.dialects.counts import MAX_COUNT, as_number
from otelcost.dialects.description import Kind, as_text
from otelcost.dialects.layout import RECENT, Layout, Layouts
from otelcost.dialects.replies import has_a_reply

_TOOL, _FREE, _CALL, _UNKNOWN = Kind.TOOL, Kind.FREE, Kind.CALL, Kind.UNKNOWN
_OF_A_STREAM = re.compile(r"chunk|delta", re.IGNORECASE)  # their counts run, so the last one has the call's
_NO_RESOURCE = Resource({}, 0)
_MINUTE = 60 * SECOND


class Observer:
    """Reads spans, keeping the values of `labels`: dimensions such as `user`, or attribute names.

    Keep one for many batches: it remembers how each kind of span is laid out.
    """

    def __init__(self, labels: Sequence[str] = (), teachings: Teachings = (), *, to_store: bool = False) -> None:
        self.teachings = teachings
        self.other_keys: set[str] = set()  # short attributes that are not among the labels
        self._to_store = to_store
        self._dimensions: Mapping[str, Keys] = {key: names.DIMENSIONS.get(key, (key,)) for key in labels}
        self._layouts: Memo[Scope, Layouts] = Memo(
            lambda scope: Layouts(scope, self._dimensions, teaching_for(scope.name, teachings)), limit=256
        )
        self._resource_labels = Memo(self._labels_of, limit=256)

    def observe(self, batches: Iterable[Batch], traces: Traces | None = None) -> Traces:
        """Add to `traces` an observation for each span, in their order, and then one for each event with usage."""
        traces = {} if traces is None else traces
        of_events: list[Batch] = []
        for batch in batches:
            self._observe(batch, traces)
            if self._dimensions and (new_keys := self._layouts[batch.scope].new_keys):
                self._note_keys(batch, new_keys)
            if eventful := batch.codec.with_events(batch.spans, WORD):
                of_events += as_batches(_records(eventful, batch), batch.resource, batch.scope, "event")
        for batch in of_events:
            self._observe(batch, traces)
        return traces

    def _observe(self, batch: Batch, traces: Traces) -> None:
        layouts = self._layouts[batch.scope]
        recent = layouts.recent
        codec, resource = batch.codec, batch.resource.digest
        decode = codec.values
        resource_labels = self._resource_labels[batch.resource] if self._dimensions else None
        trace_id = None
        trace: list[Observation] = []
        for span, keys in zip(batch.spans, batch.keys, strict=True):
            if span.trace_id != trace_id:
                trace_id = span.trace_id
                trace = traces.setdefault(trace_id, [])
            seen = Observation(span.span_id, span.parent_id, span.name, span.start, span.end)
            trace.append(seen)
            if span.trace_state:
                seen.threshold = _THRESHOLDS[span.trace_state]
            known_keys, layout, pick = recent[len(keys) % RECENT]
            if known_keys != keys:
                _, layout, pick = layouts.locate(keys)
            if layout.is_plain and _CLIENTS[span.name] and layout.may_sign and not span.status.is_error:
                seen.claim = signs.sign(batch.scope.name, resource, traits.AGENT_SIGN, resource_labels)
            if pick:
                values = decode(span, pick)
                if layout.labels:
                    seen.labels = _labels(layout, values)
                if layout.sampling:
                    seen.threshold = seen.threshold or signs.threshold_in_attributes(layout.sampling, values)
                if layout.is_plain:
                    is_to_a_model = layout.url >= 0 and _ENDPOINTS[str(values[layout.url])]
                    if is_to_a_model and signs.was_served(Attributes(span, keys, codec)):
                        seen.claim = signs.sign(batch.scope.name, resource, traits.ENDPOINT_SIGN, resource_labels)
                    continue
            elif layout.is_plain:
                continue
            else:
                values = []
            values += span.name, None
            try:
                what = layout.descriptions[layout.look(values)]
            except TypeError:  # a list or a map where text belongs
                what = layout.describe(layout.look(values))
            if what.may_claim:
                seen.claim = claim = read_claim(span, keys, codec, layout, what, values, resource)
                if claim:
                    claim.resource_labels = resource_labels
                    if self._to_store and layout.is_teachable:
                        self._keep_residue(seen, Attributes(span, keys, codec), layout, batch.scope)
                    if what.kind is _TOOL:
                        seen.is_tool = True
                    elif what.kind is _UNKNOWN and 0 < span.end - span.start < QUICKEST_REQUEST:
                        _as_a_record(seen, claim)
                    continue
            if what.kind is _TOOL:
                seen.is_tool = True
            elif what.sign and what.kind is not _FREE and (span.status.code in UNSET_OR_OK or not span.status.is_error):
                seen.claim = signs.sign(what.scope, resource, what.sign, resource_labels)
                seen.idle_model = UNNAMED
            if what.model:
                seen.idle_model, seen.is_free = what.model, what.kind is _FREE or what.kind is _CALL

    def read_again(self, seen: Observation) -> Claim | None:
        """The claim of a span that has a residue, by this observer's teachings."""
        assert seen.residue
        scope, version, attributes, is_error = astuple(seen.residue)
        status = Status(STATUS_ERROR) if is_error else NO_STATUS
        span = Span(
            "", seen.span_id, seen.parent_id, seen.name, seen.start, seen.end, "", status, list(attributes.values())
        )
        batch = Batch(_NO_RESOURCE, Scope(scope, version), [span], [list(attributes)], DECODED)
        is_to_store, self._to_store = self._to_store, False
        traces: Traces = {}
        self._observe(batch, traces)
        self._to_store = is_to_store
        if (claim := traces[""][0].claim) and seen.claim:
            claim.resource, claim.resource_labels = seen.claim.resource, seen.claim.resource_labels
        return claim

    def _keep_residue(self, seen: Observation, attributes: Attributes, layout: Layout, scope: Scope) -> None:
        """Only if it gives the same claim, which it does not where a reply or an event had a say."""
        kept = dict.fromkeys(sorted(layout.keys)) | {
            key: as_number(attributes.get(key), MAX_COUNT) for key in layout.unread
        }
        kept |= {
            key: value
            for key in layout.wanted
            if type(value := attributes.get(key)) in (str, int, float, bool) and "url" not in key
        }
        seen.residue = Residue(scope.name, scope.version, kept, attributes.span.status.is_error)
        if self.read_again(seen) != seen.claim:
            seen.residue = None

    def _note_keys(self, batch: Batch, new_keys: list[Keys]) -> None:
        wanted = set(new_keys)
        new_keys.clear()
        for span, keys in zip(batch.spans, map(tuple, batch.keys), strict=True):
            if keys in wanted and len(self.other_keys) < other_keys.MOST_KEYS:
                wanted.remove(keys)
                get = Attributes(span, keys, batch.codec).get
                other_keys.note_short(
                    self.other_keys,
                    {key: get(key) for key in keys if other_keys.may_be_of_use(key) and key not in self.other_keys},
                )

    def _labels_of(self, resource: Resource) -> Labels | None:
        other_keys.note_short(self.other_keys, resource.attributes)
        return {
            name: text
            for name, candidates in self._dimensions.items()
            for key in reversed(candidates)
            if (text := as_text(resource.attributes.get(key)))
        } or None


def _as_a_record(seen: Observation, claim: Claim) -> None:
    """A span that is too short for a request only notes the usage of one, which has just ended."""
    if is_dated(seen.start) and not claim.traits & (traits.SUM | traits.UNSURE):
        claim.scope += " (record)"
        seen.start = max(seen.start - SECOND, seen.start - seen.start % _MINUTE)  # never into another period


def _records(spans: Sequence[Span], batch: Batch) -> Iterator[Record]:
    """Events with usage, on spans that have none of their own."""
    wanted = set(map(id, spans))
    for span, keys in zip(batch.spans, batch.keys, strict=True):
        if id(span) in wanted and not has_usage(keys):
            telling = {
                event.name if _OF_A_STREAM.search(event.name) else number: (number, event)
                for number, event in enumerate(batch.codec.events(span))
                if tells_of_a_call(event.attributes) or has_a_reply(event.attributes)
            }
            for number, event in telling.values():
                time = span.end and span.end + number  # so that two like events stay two
                yield Record(event.name, time, span.trace_id, span.span_id, event.attributes)


def _labels(layout: Layout, values: list[Any]) -> Labels | None:
    labels = {}
    for name, position in layout.labels:
        value = values[position]
        if text := value if type(value) is str and value[:1] != '"' else as_text(value):
            labels[name] = text
    return labels or None


_CLIENTS: Memo[str, bool] = Memo(signs.names_a_client)
_ENDPOINTS: Memo[str, bool] = Memo(signs.is_model_endpoint, limit=1024)
_THRESHOLDS: Memo[str, int] = Memo(signs.threshold_in_state)
