"""Stored calls added up by DuckDB, into bundles of calls that any rates price alike. The pricer does the rest."""

import tempfile
import weakref
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec
from msgspec.structs import replace

from otelcost.accounting.query import CALL_KEYS, SPAN_NAME, TARIFF_KEYS, TIME_KEYS, Query
from otelcost.accounting.tally import Selection, Tally, tally_of
from otelcost.core import traits
from otelcost.core.errors import OtelcostError
from otelcost.core.money import DOLLAR, PICODOLLAR
from otelcost.core.observations import Bundle, Call, Claim
from otelcost.core.times import DAY, EARLIEST, HOUR, LATEST
from otelcost.core.units import UNIT
from otelcost.core.usage import Usage
from otelcost.formats import columnar
from otelcost.ledger.call_table import CallTable
from otelcost.ledger.chunks import Outline, label_column
from otelcost.ledger.weights import sums_in, usage_sums, weighing
from otelcost.pricing.pricer import Pricer, Steps

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

_MARK = "bundle "  # starts the trace id of one, which goes on with its number
_PERIODS = {  # each gives a time within the period
    "hour": f"start // {HOUR} * {HOUR}",
    "day": f"start // {DAY} * {DAY}",
    "week": f"(start // {DAY} + 3) // 7 * {7 * DAY}",  # 1970 began on a Thursday
    "month": f"epoch_ns(date_trunc('month', DATE '1970-01-01' + (start // {DAY})::INT))",
}
_BUNDLES_AT_ONCE = 50_000
_decode_outline = msgspec.msgpack.Decoder(Outline).decode


class DamagedColumns(Exception):
    pass


def _column_of(key: str) -> str:
    return f"key_{label_column(key)}"


def can_answer(query: Query) -> bool:
    return CALL_KEYS.isdisjoint(query.keys)


class Columns:
    """The columns of some chunks, as files for DuckDB. One pass over them makes the table `parts`."""

    def __init__(self, threads: int) -> None:
        self._threads = threads
        self._files = 0
        self._names: set[str] = set()
        self._kinds: dict[int, Claim] = {}
        self._rows = self._bundle_id = ""

    @property
    def is_empty(self) -> bool:
        return not self._files

    @cached_property
    def _folder(self) -> str:
        folder = tempfile.TemporaryDirectory(prefix="otelcost-")
        weakref.finalize(self, folder.cleanup)
        return folder.name

    @cached_property
    def _database(self) -> DuckDBPyConnection:
        return columnar.connect(self._threads, spill_to=self._folder)

    @cached_property
    def _units(self) -> list[str]:
        return [unit for unit in UNIT if unit in self._names]

    def add(self, table: CallTable, chunk: int, having: str = "") -> None:
        known = _decode_outline(table.outline(chunk))
        if not having or label_column(having) in known.columns:
            self._names.update(known.columns)
            self._kinds |= known.kinds
            self._files += 1
            try:
                Path(self._folder, f"{self._files}.parquet").write_bytes(table.parquet(chunk))
            except OSError as error:
                raise OtelcostError(f"cannot write a temporary file ({error.strerror}): set TMPDIR") from None

    def bundles(
        self, query: Query, pricers: Sequence[Pricer], having: str = "", is_coarse: bool = False
    ) -> Iterator[list[Call]]:
        """Each has one value for every key of the query, or if `is_coarse` for those of its filters.

        `having` is a label that they must have.
        """
        if self.is_empty:
            return
        own = Query(where=query.where) if is_coarse else query
        labels = [key for key in (SPAN_NAME, *own.labels) if key in own.keys]
        self._make_parts(query, own, pricers, having)
        found = self._run(
            f"SELECT bundle, sum(calls), min(start), min(size), sum(cost), min(kind), min(threshold), "
            f"{''.join(f'min({_column_of(key)}), ' for key in labels)}{usage_sums(self._units)} FROM parts GROUP BY 1"
        )
        yield from ([self._bundle(row, labels) for row in some] for some in found)

    def tally_of(self, selection: Selection, by: Sequence[str]) -> Tally:
        """For coarse bundles. Its groups have only what a row of a report shows."""
        if TARIFF_KEYS.issuperset(by) or not selection.by_tariff:
            return tally_of(selection, by)
        result = tally_of(selection, ())
        chosen = {
            int(call.trace_id.removeprefix(_MARK)): (call, tariff)
            for tariff, calls in selection.by_tariff.items()
            for call in calls
        }
        keys = [key if key in TARIFF_KEYS else _column_of(key) for key in by]
        for rows in self._run(*weighing(chosen, keys, self._units)):
            columns: list[Iterable[Any]] = list(zip(*rows, strict=True))
            values = [
                map(TIME_KEYS[key], each) if key in _PERIODS else each for key, each in zip(by, columns, strict=False)
            ]
            result.groups.update(zip(zip(*values, strict=True), sums_in(columns[len(by) :]), strict=True))
        return result

    def count_traces(self, trace_ids: Collection[str]) -> int:
        """How many traces these are, where the id of a bundle stands for all of its calls'."""
        numbers = [int(each.removeprefix(_MARK)) for each in trace_ids if each.startswith(_MARK)]
        others = [each for each in trace_ids if not each.startswith(_MARK)]
        if not numbers:
            return len(others)
        ((found,),) = self._run(
            f"SELECT count(DISTINCT trace) FROM (SELECT trace FROM {self._rows} "
            f"AND {self._bundle_id} IN (SELECT unnest(from_json($1, '[\"UBIGINT\"]'))) "
            "UNION ALL SELECT md5_number_lower(unnest(from_json($2, '[\"VARCHAR\"]'))))",
            [msgspec.json.encode(each).decode() for each in (numbers, others)],
        )
        return int(found[0])

    def _run(self, statement: str, parameters: Iterable[str] = ()) -> Iterator[list[Any]]:
        from duckdb import Error

        try:
            result = self._database.cursor().execute(statement, list(parameters))
            yield from iter(lambda: result.fetchmany(_BUNDLES_AT_ONCE), [])
        except Error as error:
            raise DamagedColumns(str(error)) from None

    def _make_parts(self, query: Query, own: Query, pricers: Sequence[Pricer], having: str) -> None:
        def number(name: str) -> str:
            return f'coalesce("{name}", 0)' if name in self._names else "0::BIGINT"

        values = {
            key: _PERIODS.get(key) or (label_column(key) if label_column(key) in self._names else "NULL::VARCHAR")
            for key in query.keys
            if key not in TARIFF_KEYS
        }
        alike = ["kind", number("threshold"), *self._steps(pricers), *self._alone(self._units, number("cost"))]
        self._bundle_id = f"hash({', '.join([*alike, *(values[key] for key in values if key in own.keys)])})"
        tests = [f"start >= {min(query.since, LATEST)}"] if query.since and query.since > 0 else []
        tests += [f"start < {min(max(query.until, 0), LATEST)}"] if query.until is not None else []
        tests += [f"{label_column(having)} IS NOT NULL"] if having else []
        self._rows = (
            f"read_parquet({columnar.quoted(Path(self._folder, '*.parquet'))}, union_by_name = true, "
            f"hive_partitioning = false) WHERE {' AND '.join(tests) or 'true'}"
        )
        # The times are the largest column, so they are read only where they matter.
        is_timed = query.is_timed or any("start" in each for each in (*alike, *values.values()))
        listed = [
            f"{self._bundle_id} AS bundle, kind, {number('threshold')} AS threshold",
            *(f"{value} AS {_column_of(key)}" for key, value in values.items()),
            f"count(*) AS calls, {'min(start)' if is_timed else EARLIEST} AS start, min({number('input')}) AS size",
            f"sum({number('cost')})::HUGEINT AS cost",
            *(f'coalesce(sum("{unit}"), 0) AS "{unit}"' for unit in self._units),
        ]
        grouped = ", ".join([*alike, *values.values()])
        list(self._run(f"CREATE TABLE parts AS SELECT {', '.join(listed)} FROM {self._rows} GROUP BY {grouped}"))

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
        number, calls, start, size, cost, kind, threshold = row[:7]
        claim, counts = self._kinds[kind], row[7 + len(labels) :]
        if claim.traits & traits.COST_UNPROVEN:
            one = Usage(*(count // calls for count in counts))
            claim = replace(claim, usage=one, cost=cost // calls * PICODOLLAR / DOLLAR)
        else:
            claim = replace(claim, usage=replace(claim.usage, input=size))
        values = {key: value for key, value in zip(labels, row[7:], strict=False) if value}
        name, bundle = values.pop(SPAN_NAME, ""), Bundle(calls, Usage(*counts), cost * PICODOLLAR)
        return Call(f"{_MARK}{number}", "", start, start, claim, values or None, threshold, [], name, bundle)
