"""Which calls a report covers, and how it groups them."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import NamedTuple

import msgspec

from otelcost.core.doubts import Doubt
from otelcost.core.errors import OtelcostError
from otelcost.core.memo import Memo
from otelcost.core.model_names import canonical, stems, undecorations
from otelcost.core.observations import Call
from otelcost.core.times import HOUR, SECOND, is_dated
from otelcost.pricing.pricer import Tariff

Getter = Callable[[Call, Tariff], str | None]  # None when the call has no such value


def _period(pattern: str) -> Callable[[int], str]:
    hours: Memo[int, str] = Memo(lambda hour: datetime.fromtimestamp(hour * 3600, UTC).strftime(pattern))
    return lambda time: hours[time // HOUR]


_hour = _period("%Y-%m-%dT%H")


def _instant(time: int) -> str:
    seconds = time % HOUR // SECOND
    return f"{_hour(time)}:{seconds // 60:02}:{seconds % 60:02}.{time // 10**6 % 1000:03}Z"


# The finest first. Their values sort as the times do.
TIME_KEYS = {
    "time": _instant,
    "hour": _period("%Y-%m-%dT%H:00Z"),
    "day": _period("%Y-%m-%d"),
    "week": _period("%G-W%V"),
    "month": _period("%Y-%m"),
}


def _of_start(name: Callable[[int], str]) -> Getter:
    return lambda call, _: name(call.start) if is_dated(call.start) else None


SPAN_NAME = "span.name"
CALL_KEYS = frozenset(("trace", "call", "response_id", "time"))  # their values differ from call to call
TARIFF_KEYS = frozenset(("model", "provider", "class"))
_BUILT_IN: dict[str, Getter] = {
    "model": lambda _, tariff: tariff.model or None,
    "provider": lambda _, tariff: tariff.provider or None,
    "class": lambda _, tariff: tariff.cost_class.value,
    "trace": lambda call, _: call.trace_id or None,
    "call": lambda call, _: f"{call.trace_id}/{call.span_id}",
    "response_id": lambda call, _: call.claim.response_id or None,
    SPAN_NAME: lambda call, _: call.name or None,
    **{key: _of_start(name) for key, name in TIME_KEYS.items()},
}


class Condition(NamedTuple):
    key: str
    values: tuple[str, ...]  # any of them; the empty one stands for no value
    is_negated: bool = False

    def __str__(self) -> str:
        return f"{self.key}{'!=' if self.is_negated else '='}{' or '.join(self.values)}"

    def test(self) -> Callable[[str | None], bool]:
        wanted = set(self.values)
        names = set(map(canonical, wanted))

        def matches(value: str | None) -> bool:
            if self.key == "model":  # a name selects what it would price: gpt-4o covers openai/gpt-4o-2024-08-06
                return any(stem in names for form in undecorations(canonical(value or "")) for stem in stems(form))
            return (value or "") in wanted or not wanted.isdisjoint(_items(value or ""))

        return Memo[str | None, bool](lambda value: matches(value) != self.is_negated).__getitem__


def _items(value: str) -> list[str]:
    """The items of a list, which a label holds as JSON."""
    if value.startswith("["):
        with suppress(ValueError, RecursionError):
            items = msgspec.json.decode(value)
            return [each if isinstance(each, str) else msgspec.json.encode(each).decode() for each in items or [""]]
    return []


def conditions(where: Mapping[str, Iterable[str]]) -> tuple[Condition, ...]:
    """A key that ends in `!` is negated, as it does when `team!=cx` is split at its equals sign."""
    found = []
    for written, given in where.items():
        key, values = written.removesuffix("="), tuple(given)
        if key.endswith(("<", ">", "~")) or not key.rstrip("! "):
            raise OtelcostError(f"a filter is KEY=VALUE or KEY!=VALUE, not {key}={''.join(values[:1])}")
        found.append(Condition(key.removesuffix("!").strip(), values, key.endswith("!")))
    return tuple(found)


@dataclass(frozen=True)
class Query:
    by: tuple[str, ...] = ()
    where: tuple[Condition, ...] = ()  # all must hold
    since: int | None = None  # nanoseconds since 1970, included
    until: int | None = None  # not included

    @property
    def keys(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys((*self.by, *(condition.key for condition in self.where))))

    @property
    def labels(self) -> tuple[str, ...]:
        """The keys whose values must be read from the spans."""
        return tuple(key for key in self.keys if key not in _BUILT_IN)

    @property
    def is_timed(self) -> bool:
        return self.since is not None or self.until is not None or any(each.key in TIME_KEYS for each in self.where)

    def covers(self, start: int, end: int) -> bool:
        """Whether the range has any time from `start` to `end`, both included."""
        return (self.since is None or end >= self.since) and (self.until is None or start < self.until)

    def reaches(self, doubts: Iterable[Doubt]) -> list[Doubt]:
        """The doubts whose missing calls could be among those that the query covers."""
        found = [doubt for doubt in doubts if self.covers(doubt.start, doubt.end)]
        for condition in self.where:
            test = condition.test()
            found = [doubt for doubt in found if _may_hold(condition, test, doubt)]
        return found


EVERYTHING = Query()


def getter(key: str) -> Getter:
    return _BUILT_IN.get(key) or (lambda call, _: call.labels.get(key) if call.labels else None)


def known_value(doubt: Doubt, key: str) -> str | None:
    """The value that the missing calls have for a key. None if it could be any."""
    return doubt.trace_id or None if key == "trace" else dict(doubt.labels).get(key)


def _may_hold(condition: Condition, test: Callable[[str | None], bool], doubt: Doubt) -> bool:
    if name := TIME_KEYS.get(condition.key):
        first, last = name(doubt.start), name(doubt.end)
        return (
            test(first)
            or test(last)
            or any(first < value < last for value in condition.values)
            or (condition.is_negated and first != last)
        )
    value = known_value(doubt, condition.key)
    return value is None or test(value)
