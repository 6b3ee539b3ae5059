"""Stored calls added up by DuckDB, into bundles of calls that any rates price alike. The pricer does the rest."""

import tempfile
import weakref
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from otelcost.accounting.query import CALL_KEYS, SPAN_NAME, TIME_KEYS, Query
from otelcost.core import traits
from otelcost.core.money import DOLLAR, PICODOLLAR
from otelcost.core.observations import Bundle, Call, Claim
from otelcost.core.times import DAY, HOUR, LATEST
from otelcost.core.units import UNIT
from otelcost.core.usage import Usage
from otelcost.formats import columnar
from otelcost.ledger.chunks import Outline, label_column
from otelcost.pricing.pricer import Pricer, Steps

_MARK = "bundle "  # starts the trace id of one, which goes on with its number
_BUNDLES_AT_ONCE = 50_000
_decode_outline = msgspec.msgpack.Decoder(Outline).decode


class DamagedColumns(Exception):
    pass


def can_answer(query: Query) -> bool:
    return CALL_KEYS.isdisjoint(query.keys)


class Columns:
    """The columns of some chunks, as files for DuckDB."""

    def __init__(self, threads: int) -> None:
        self._threads = threads
        self._files = 0
        self._names: set[str] = set()
        self._kinds: dict[int, Claim] = {}
        self._rows = self._groups = ""

    @property
    def is_empty(self) -> bool:
        return not self._files

    @cached_property
    def _folder(self) -> tempfile.TemporaryDirectory[str]:
        folder = tempfile.TemporaryDirectory(prefix="otelcost-")
        weakref.finalize(self, folder.cleanup)
        return folder

    def add(self, outline: bytes, parquet: bytes, having: str = "") -> None:
        known = _decode_outline(outline)
        if not having or label_column(having) in known.columns:
            self._names.update(known.columns)
            self._kinds |= known.kinds
            self._files += 1
            Path(self._folder.name, f"{self._files}.parquet").write_bytes(parquet)

    def bundles(self, query: Query, pricers: Sequence[Pricer], having: str = "") -> Iterator[list[Call]]:
        """Each has one value for every key of the query. `having` is a label that they must have."""
        if self.is_empty:
            return
        labels = [key for key in dict.fromkeys((*query.labels, having)) if label_column(key) in self._names]
        units = [unit for unit in UNIT if unit in self._names]
        cost = "coalesce(cost, 0)" if "cost" in self._names else "0"
        described = [
            "kind",
            "coalesce(threshold, 0)" if "threshold" in self._names else "0::BIGINT",
            label_column(SPAN_NAME) if SPAN_NAME in query.keys else "NULL::VARCHAR",
            *map(label_column, labels),
        ]
        groups = [*described, *self._steps(pricers), *self._alone(units, cost)]
        if not TIME_KEYS.keys().isdisjoint(query.keys):
            groups.append(f"start // {HOUR if 'hour' in query.keys else DAY}")
        since, until = (
            min(max(each, 0), LATEST) for each in (query.since or 0, LATEST if query.until is None else query.until)
        )
        self._groups = ", ".join(groups)
        self._rows = (
            f"read_parquet({columnar.quoted(Path(self._folder.name, '*.parquet'))}, union_by_name = true, "
            f"hive_partitioning = false) WHERE start >= {since} AND start < {until}"
        ) + (f" AND {label_column(having)} IS NOT NULL" if having else "")
        size = "coalesce(min(input), 0)" if "input" in units else "0"
        sums = ", ".join(f'coalesce(sum("{unit}"), 0)' if unit in units else "0" for unit in UNIT)
        found = self._run(
            f"SELECT hash({self._groups}), count(*), min(start), {size}, sum({cost})::HUGEINT, "
            f"{', '.join(described)}, {sums} FROM {self._rows} GROUP BY {self._groups}"
        )
        yield from ([self._bundle(row, labels) for row in some] for some in found)

    def count_traces(self, trace_ids: Collection[str]) -> int:
        """How many traces these are, where the id of a bundle stands for all of its calls'."""
        numbers = [int(each.removeprefix(_MARK)) for each in trace_ids if each.startswith(_MARK)]
        others = [each for each in trace_ids if not each.startswith(_MARK)]
        if not numbers:
            return len(others)
        ((found,),) = self._run(
            f"SELECT count(DISTINCT trace) FROM (SELECT trace FROM {self._rows} "
            f"AND hash({self._groups}) IN (SELECT unnest(from_json($1, '[\"UBIGINT\"]'))) "
            "UNION ALL SELECT md5_number_lower(unnest(from_json($2, '[\"VARCHAR\"]'))))",
            [msgspec.json.encode(each).decode() for each in (numbers, others)],
        )
        return int(found[0])

    def _run(self, statement: str, parameters: Iterable[str] = ()) -> Iterator[list[Any]]:
        from duckdb import Error

        try:
            with columnar.connect(self._threads) as connection:
                result = connection.execute(statement, list(parameters))
                yield from iter(lambda: result.fetchmany(_BUNDLES_AT_ONCE), [])
        except Error as error:
            raise DamagedColumns(str(error)) from None

    def _steps(self, pricers: Sequence[Pricer]) -> list[str]:
        """Calls of one kind still differ in price by their size and their time."""
        alike: dict[Steps, list[int]] = defaultdict(list)
        for kind, claim in self._kinds.items():
            steps = [pricer.steps(claim) for pricer in pricers]
            alike[Steps(*(tuple(sorted(set().union(*each))) for each in zip(*steps, strict=True)))].append(kind)
        tests = ("start >= {}", f"start % {DAY} >= {{}}", "input > {}" if "input" in self._names else "0 > {}")
        expressions = []
        for at, test in enumerate(tests):
            cases = [
                f"WHEN kind IN ({', '.join(map(str, kinds))}) "
                f"THEN {' + '.join(f'({test.format(step)})::INT' for step in steps[at])}"
                for steps, kinds in alike.items()
                if steps[at]
            ]
            expressions += [f"CASE {' '.join(cases)} END"] if cases else []
        return expressions

    def _alone(self, units: list[str], cost: str) -> list[str]:
        """A cost that is held against the rates can be above them for one call and below for the next."""
        kinds = ", ".join(str(kind) for kind, claim in self._kinds.items() if claim.traits & traits.COST_UNPROVEN)
        counts = ", ".join(f'coalesce("{unit}", 0)' for unit in units)
        return [f"CASE WHEN kind IN ({kinds}) THEN hash({cost}, {counts}) END"] if kinds else []

    def _bundle(self, row: Sequence[Any], labels: list[str]) -> Call:
        number, calls, start, size, cost, kind, threshold, name = row[:8]
        claim, usage = self._kinds[kind], Usage(*row[8 + len(labels) :])
        if claim.traits & traits.COST_UNPROVEN:
            one = Usage(*(count // calls for count in row[8 + len(labels) :]))
            claim = replace(claim, usage=one, cost=cost // calls * PICODOLLAR / DOLLAR)
        else:
            claim = replace(claim, usage=replace(claim.usage, input=size))
        values = {key: value for key, value in zip(labels, row[8:], strict=False) if value} or None
        bundle = Bundle(calls, usage, cost * PICODOLLAR)
        return Call(f"{_MARK}{number}", "", start, start, claim, values, threshold, [], name or "", bundle)
