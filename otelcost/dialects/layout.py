"""Where the wanted values are among a span's attributes. Worked out once for each list of keys."""

import re
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from itertools import chain
from operator import itemgetter
from typing import Any

from otelcost.core import traits
from otelcost.core.memo import Memo
from otelcost.core.records import is_record_scope
from otelcost.core.spans import Keys, Pick, Scope
from otelcost.core.teaching import IGNORE, MODEL, Teaching
from otelcost.dialects import emitters, hosts, names, payloads, replies, scopes, signs
from otelcost.dialects.absences import mark_absences
from otelcost.dialects.description import Description, Kind, describe

RECENT = 64

_LIBRARY = re.compile(r"instrument|^@|^(?:braintrust|weave|langsmith|langtrace|sentry|agentops|opik|helicone|portkey)")

_COMMON = ("input", "output", "total", "cache_read", "cache_write", "reasoning")  # in the order of `read_counts`
_MODELS = frozenset((*names.RESPONSE_MODEL, *names.REQUEST_MODEL))
_FACTS = emitters.FACTS | {
    *_MODELS,
    *names.OPERATION,
    *names.PROVIDER,
    *names.TIER,
    *names.SPEED,
    *names.NOT_BILLED,
    hosts.ADDRESS,
    names.COST_SOURCE,
    names.COST_CURRENCY,
}
_SHARED_FACTS = _FACTS - emitters.FACTS
_COUNTS = {key: unit for vocabulary in names.VOCABULARIES for unit, field in vocabulary.items() for key in field}
_COSTS = frozenset((*names.COST, *names.ESTIMATED_COST, *(key for parts in names.COST_PARTS for key in parts)))
_USAGE = _COSTS.union(_COUNTS)
_KNOWN = _FACTS | _USAGE | emitters.MARKERS | scopes.KEYS | names.REPLY_SIGNS
_KNOWN |= {*names.TOOL_NAME, *names.AGENT_NAME, names.ERROR_TYPE, names.STOP_REASON, *signs.URL, *signs.SAMPLING}


@lru_cache(maxsize=4096)
def is_unread(key: str) -> bool:
    if key in _KNOWN or payloads.reader_for(key):
        return False
    return bool(names.USAGE_LIKE.search(key)) and not names.NOT_USAGE.search(key)


@lru_cache(maxsize=4096)
def _is_recorded(key: str) -> bool:
    is_count = key in _COUNTS or key == "gen_ai.client.token.usage"
    return bool(replies.KEY.search(key)) and not is_count and not payloads.reader_for(key)


def _is_raw(key: str, field: str) -> bool:
    return key.endswith(field) and (raw := payloads.LITELLM_RAW.fullmatch(key)) is not None and raw[2] == field


_MATTERS: Memo[str, bool] = Memo(
    lambda key: (
        bool(key in _KNOWN or payloads.reader_for(key) or payloads.LITELLM_RAW.fullmatch(key) or _is_recorded(key))
        or is_unread(key)
    ),
    limit=1 << 16,
)


class Layout:
    """A plan for reading spans. `wanted` lists the attributes to decode; every position refers to it.

    The reader appends the span's name, at -2, and None, at -1, which stands for an attribute that is not there.
    """

    def __init__(self, scope: Scope, keys: Keys, dimensions: Mapping[str, Keys], taught: Teaching) -> None:
        self._scope = scope
        self._taught = taught
        self.keys = present = frozenset(keys)
        self._emitters = emitters.emitters_of(scope.name, present)
        named = dict(chain(*(each.units for each in self._emitters), taught.units))
        units = {key: unit for key, unit in named.items() if key in present}
        self.ignored = frozenset(key for key, unit in named.items() if unit == IGNORE)
        self.unread = tuple(key for key in keys if is_unread(key) and key not in units)
        own = {unit: (key,) for key, unit in units.items() if unit != IGNORE}
        self.is_teachable = bool(self.unread or own)
        self._model = own.pop(MODEL, ())
        readers = [(key, reader) for key in keys if (reader := payloads.reader_for(key))]
        self.has_usage = bool(readers or self.unread or own) or not present.isdisjoint(_USAGE)

        own_facts = {key for emitter in self._emitters for key in emitter.facts} if scope.name else emitters.FACTS
        self._facts = [
            key
            for key in keys
            if key in own_facts or key in _SHARED_FACTS or key in self._model or _is_raw(key, "model")
        ]
        self.look = itemgetter(-2, -1, *range(len(self._facts)))  # what a description depends on
        self.wanted = list(self._facts)
        self.descriptions: Memo[tuple[Any, ...], Description] = Memo(self.describe)
        self._recorded = recorded = tuple(key for key in keys if _is_recorded(key))
        self.usage_objects = frozenset(key for key in recorded if replies.USAGE_KEY.search(key))
        # Nothing on such a span can make it a call or a tool.
        self.is_plain = not (
            self.has_usage
            or recorded
            or not present.isdisjoint((*_MODELS, *names.OPERATION, *names.TOOL_NAME, "request_data", "tool_name"))
            or any(emitter.sees_bare_spans for emitter in self._emitters)
            or (not scope.name and scopes.is_bare(present))
        )
        if self.is_plain:
            self.wanted.clear()

        spoken = [each for each in names.VOCABULARIES if not present.isdisjoint(each["input"] + each["output"])]
        if not spoken and self.has_usage:  # any other count alone still shows that something was used
            spoken = [each for each in names.VOCABULARIES if any(map(present.intersection, each.values()))][:1]
        if own:  # with the conventions' names, since an emitter may spell only some counts its own way
            spoken = [each for each in spoken if each is not names.GEN_AI] + [names.GEN_AI | own]
        self.vocabularies = list(map(self._count_positions, spoken))
        self._counted = frozenset((*own, *(_COUNTS[key] for key in keys if key in _COUNTS)))
        self.is_record = is_record_scope(scope.name)
        self.may_be_flattened = bool(self.unread) and bool(spoken or self.is_record)
        self.payloads = [(self._position((key,)), reader) for key, reader in readers]
        self.may_sign = taught.model_calls
        self.url = self._position(signs.URL) if self.is_plain and taught.model_calls else -1
        self.sampling = [(key, self._position((key,))) for key in keys if key in signs.SAMPLING]
        self.response_id = self._position((*names.RESPONSE_ID, *(key for key in keys if _is_raw(key, "id"))))
        self.cost, self.cost_is_estimate = self._cost_positions()
        self.has_error_type = names.ERROR_TYPE in present
        self.labels = [
            (dimension, self._position((key,)))
            for dimension, candidates in dimensions.items()
            for key in reversed(candidates)  # the preferred key is read last, so it wins
            if key in present
        ]

    def describe(self, look: Sequence[Any]) -> Description:
        name, _, *facts = look
        description = describe(name, self._scope, dict(zip(self._facts, facts, strict=True)), self.keys, self._counted)
        if model := description.text(*self._model):
            description.model = description.request_model = model
        known = self._emitters
        if not self._scope.name:
            description.scope = scopes.likely_scope(name, self.keys, description.provider)
            description.emitter = Scope(description.scope)
            known = emitters.emitters_of(description.scope, self.keys)
        for emitter in known:
            emitter.rules(description)
        hosts.place(description)
        if self._taught.costs_are_charges is not None:
            description.estimates_cost = not self._taught.costs_are_charges
        is_library = bool(self._scope.version or _LIBRARY.search(description.scope))
        description.cannot_know_charge = is_library and hosts.returns_no_charge(description)
        mark_absences(description, self._taught)
        kind = description.kind
        description.may_claim = kind in (Kind.CALL, Kind.UNKNOWN) or (self.has_usage and kind is not Kind.FREE)
        if kind in (Kind.CALL, Kind.UNKNOWN):
            description.replies = tuple(key for key in self._recorded if key not in description.reads)
        has_more = self.payloads or self.unread or self.cost or self.has_error_type or self.is_record
        has_rules = description.is_free or description.more_usage or description.amend or description.replies
        description.is_simple = (
            kind in (Kind.CALL, Kind.SUM) and bool(description.model) and not (has_more or has_rules)
        )
        if not self._taught.model_calls:
            description.sign = 0
            description.may_claim &= (self.has_usage or kind is Kind.CALL) and not description.traits & traits.METRIC
        return description

    def _position(self, candidates: Sequence[str]) -> int:
        if self.keys.isdisjoint(candidates):
            return -1
        key = next(filter(self.keys.__contains__, candidates))
        if key not in self.wanted:
            self.wanted.append(key)
        return self.wanted.index(key)

    def _count_positions(self, vocabulary: names.Vocabulary) -> tuple[Pick, list[tuple[str, int]]]:
        positions = {name: self._position(keys) for name, keys in vocabulary.items()}
        common = itemgetter(*(positions.pop(name) for name in _COMMON))
        return common, [(name, position) for name, position in positions.items() if position >= 0]

    def _cost_positions(self) -> tuple[list[int], bool]:
        for candidates, is_estimate in ((names.COST, False), (names.ESTIMATED_COST, True)):
            if (position := self._position(candidates)) >= 0:
                return [position], is_estimate
        for parts in names.COST_PARTS:
            if self.keys.issuperset(parts):
                return [self._position((key,)) for key in parts], False
        return [], False


# Keys, their layout, and the function that picks the wanted attributes.
Located = tuple[Sequence[str], Layout, Pick | None]


class Layouts:
    """The layouts of one scope's spans."""

    def __init__(self, scope: Scope, dimensions: Mapping[str, Keys], taught: Teaching) -> None:
        self._labelled = {key for candidates in dimensions.values() for key in candidates} | dict(taught.units).keys()
        # Flattened messages give every length of conversation its own keys, but those share one layout.
        self._shared: Memo[Keys, Layout] = Memo(lambda keys: Layout(scope, keys, dimensions, taught))
        self._known = Memo(self._work_out, limit=1024)
        self.new_keys: list[Keys] = []  # for whoever wants a look at a span of each layout
        # By the number of keys. Comparing with the last span that had as many is cheaper than hashing them all.
        self.recent: list[Located] = [((), *self._known[()])] * RECENT

    def locate(self, keys: Sequence[str]) -> Located:
        located = self.recent[len(keys) % RECENT] = (keys, *self._known[tuple(keys)])
        return located

    def _work_out(self, keys: Keys) -> tuple[Layout, Pick | None]:
        positions = {key: at for at, key in enumerate(keys) if _MATTERS[key] or key in self._labelled}
        layout = self._shared[tuple(sorted(positions))]
        self.new_keys[:] = [*self.new_keys[-RECENT:], keys]
        return layout, _picker([positions[key] for key in layout.wanted])


def _picker(positions: list[int]) -> Callable[[Any], Sequence[Any]] | None:
    if len(positions) == 1:  # itemgetter would return the bare item
        return itemgetter(slice(positions[0], positions[0] + 1))
    return itemgetter(*positions) if positions else None
