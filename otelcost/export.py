"""`otelcost export` and `otelcost.calls`: the calls as a table."""

import json
import os
import shutil
import tempfile
import warnings
import weakref
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import zstandard

from otelcost.accounting.query import Query
from otelcost.accounting.tally import Tally, select
from otelcost.analysis import Analysis
from otelcost.analysis import Path as Input
from otelcost.config.serve import CHARGED_BY
from otelcost.config.settings import load_config
from otelcost.core.errors import OtelcostError
from otelcost.core.observations import Call
from otelcost.dialects.names import DIMENSIONS
from otelcost.engine.outcome import Progress, Question
from otelcost.engine.shards import Shards
from otelcost.engine.workers import worker_count
from otelcost.formats import columnar
from otelcost.pricing.pricer import pricer_for
from otelcost.reports import call_rows, spreadsheet
from otelcost.reports.call_rows import COLUMNS, MONEY, QUANTITIES, UNKNOWN
from otelcost.reports.model import Gap, Report
from otelcost.reports.what_if import SwappedPricer

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

FORMS = ("parquet", "csv", "jsonl")
SCHEMA = "otelcost.calls.v1"

_LABELS = (*DIMENSIONS, "service.version", "deployment.environment.name", *CHARGED_BY)
_OF_THE_WHOLE = ("schema", "total_complete", "note")


class Calls:
    """One row for each call, for anything that takes the Arrow stream interface. `report` is their total."""

    def __init__(
        self,
        analysis: Analysis,
        labels: Sequence[str],
        paths: Input | Iterable[Input],
        form: str,
        progress: Progress | None,
    ) -> None:
        """`form` says what the text must be safe for."""
        self._folder = Path(tempfile.mkdtemp(prefix="otelcost-"))
        weakref.finalize(self, _remove, self._folder, os.getpid())
        self._labels, self._form, self._has_what_if, self._parts = labels, form, bool(analysis.what_if), 0
        self._keep((None, None, [], zstandard.compress(b"")))
        question = Question(partial(_summarise, analysis, form == "csv"), labels=tuple(labels), collect=self._keep)
        with analysis.run(paths, question, progress) as outcome:
            traces = outcome.spans.count_traces([ids for _, _, ids in outcome.summaries]) if form == "arrow" else None
        self.report: Report = analysis.report_of(outcome, traces)

    @property
    def doubts(self) -> list[Gap]:
        """Why the bill may differ from the sum of `cost_usd`, those that belong to no row included."""
        return self.report.doubts

    def __len__(self) -> int:
        return self.report.cost.calls

    def __repr__(self) -> str:
        return f"<otelcost.Calls: {len(self):,} rows. {spreadsheet.note(self.report) or 'Complete.'}>"

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        if not (path := self._folder / "calls.parquet").exists():
            self.write(path)
        # The stream holds on to its connection.
        return columnar.connect().sql(f"SET TimeZone = 'UTC'; FROM {columnar.quoted(path)}").__arrow_c_stream__()

    def write(self, target: Path) -> None:
        is_text = self._form in ("csv", "jsonl")
        report = self.report
        about = {
            "schema": SCHEMA,
            "total_complete": json.dumps(report.cost.complete),
            "doubts": json.dumps([doubt.model_dump(mode="json") for doubt in report.doubts]),
            "problems": json.dumps([problem.model_dump() for problem in report.problems]),
        }
        metadata = ", ".join(f"{name}: {columnar.quoted(value)}" for name, value in about.items())
        options = {"csv": "FORMAT csv, HEADER", "jsonl": "FORMAT json"}.get(self._form)
        options = options or f"FORMAT parquet, COMPRESSION zstd, KV_METADATA {{{metadata}}}"
        with self._database() as database:
            database.execute(f"COPY ({self._selection(is_text)}) TO {columnar.quoted(target)} ({options})")

    def _keep(self, summary: tuple[Any, Any, Shards, bytes]) -> tuple[Any, Any, Shards]:
        self._parts += 1
        try:
            (self._folder / f"{self._parts}.jsonl.zst").write_bytes(summary[3])
        except OSError as error:
            raise OtelcostError(f"cannot write a temporary file ({error.strerror}): set TMPDIR") from None
        return summary[:3]

    @contextmanager
    def _database(self) -> Iterator[DuckDBPyConnection]:
        from duckdb import Error

        try:
            with columnar.connect(worker_count(), self._folder) as database:
                yield database
        except Error as error:
            raise OtelcostError(f"cannot write the calls: {str(error).splitlines()[0]}") from None

    def _selection(self, is_text: bool) -> str:
        shown = {name: self._column(name, f"c{at}", is_text) for at, name in enumerate(COLUMNS)}
        if not self._has_what_if:
            del shown["what_if_usd"]
        for key in self._labels:
            name = spreadsheet.cell(key) if self._form == "csv" else key
            while name.lower() in map(str.lower, (*shown, *_OF_THE_WHOLE)):
                name = f"label.{name}"
            shown[name] = f"c{len(COLUMNS)}[{columnar.quoted(key)}]"
        shown["total_complete"] = str(self.report.cost.complete)
        note = spreadsheet.note(self.report)
        shown["note"] = (
            f"CASE WHEN row_number() OVER () = 1 THEN {columnar.quoted(note)} END" if note else "NULL::VARCHAR"
        )
        if self._form == "jsonl":
            shown["schema"] = columnar.quoted(SCHEMA)
        types = {f"c{at}": kind for at, kind in enumerate((*COLUMNS.values(), "MAP(VARCHAR, VARCHAR)"))}
        rows = (
            f"FROM read_json({columnar.quoted(self._folder / '*.zst')}, format = 'newline_delimited', "
            f"columns = {types}, hive_partitioning = false) ORDER BY c3, c0, c1"
        )
        listed = ", ".join(f"""{value} AS "{name.replace('"', '""')}" """ for name, value in shown.items())
        return f"SELECT {listed} FROM ({rows})"

    def _column(self, name: str, stored: str, is_text: bool) -> str:
        if name == "start":
            return (
                f"strftime(make_timestamp({stored}), '%Y-%m-%dT%H:%M:%S.%fZ')"
                if is_text
                else f"make_timestamptz({stored})"
            )
        if name in QUANTITIES:
            return f"nullif(coalesce({stored}, 0), {UNKNOWN})"
        if name.endswith("_usd"):
            return {"csv": stored, "jsonl": f"{stored}::JSON"}.get(self._form, f"{stored}::{MONEY}")
        return stored


def calls(paths: Input | Iterable[Input], *, progress: Progress | None = None, **options: Any) -> Calls:
    """Every model call in these files, ledgers and folders, as a table for pandas, Polars or DuckDB.

    It takes the arguments of `analyze`. The keys of `by` become further columns.
    """
    table = export(paths, "arrow", progress, **options)
    if whole := [doubt.message for doubt in table.report.gaps if doubt.scope != "calls"]:
        warnings.warn(
            f"These rows may not be all of the calls. {' '.join(whole)} See .doubts and .report.", stacklevel=2
        )
    return table


def export(paths: Input | Iterable[Input], form: str, progress: Progress | None = None, **options: Any) -> Calls:
    config = load_config(options.pop("config", None))
    analysis = Analysis.of(config, **options)
    labels = list(dict.fromkeys((*_LABELS, *Query(config.ledger.keep).labels, *Query(analysis.query.by).labels)))
    return Calls(analysis, labels, paths, form, progress)


def _summarise(analysis: Analysis, is_for_a_spreadsheet: bool, calls: list[Call]) -> tuple[Tally, Tally, Shards, bytes]:
    chosen = select(calls, pricer_for(analysis.rates), analysis.query)
    summary, what_if = analysis.summary_of(chosen, count_traces=True), {}
    if analysis.what_if:
        swapped = SwappedPricer(analysis.rates, analysis.what_if)
        what_if = {call.key: swapped.cost(call) for some in chosen.billed().values() for call in some}
    lines = call_rows.lines_of(chosen, summary[0], what_if, spreadsheet.cell if is_for_a_spreadsheet else None)
    return *summary, zstandard.compress(lines, 1)


def _remove(folder: Path, owner: int) -> None:
    if os.getpid() == owner:  # and not a worker that was forked from it
        shutil.rmtree(folder, ignore_errors=True)
