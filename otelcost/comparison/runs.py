"""One side of a comparison: traces, a ledger, or a report that was saved as JSON."""

import json
import os
import re
import shutil
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from decimal import Decimal
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import click
from pydantic import Field, ValidationError

from otelcost.accounting.tally import GroupKey
from otelcost.analysis import Analysis
from otelcost.core.errors import OtelcostError
from otelcost.engine.outcome import Progress
from otelcost.reports.build import NO_MODEL
from otelcost.reports.model import Gap, ModelCost, Part, Report, Row
from otelcost.reports.words import count

CASE_KEYS = {"case": "id", "target": "target"}  # the keys that eval cases are grouped by, and their fields

_SCHEMA = re.compile(rb'"schema"\s*:\s*"otelcost\.')
_AMOUNT = re.compile(r"-?\d{1,30}(\.\d{1,60})?([eE](-\d{1,3}|\+?[01]?\d))?")
_SAMPLE_BYTES = 1 << 16
_TOLERANCE = Decimal("1e-9")  # a tool such as jq rewrites dollars as floats


class Attempt(Part):
    status: str
    output: str | None = None


class Case(Row):
    id: str
    status: str
    target: str = ""
    attempts: list[Attempt] = Field(default_factory=list)

    @property
    def is_unanswered(self) -> bool:
        return any(each.status == "error" and each.output is None for each in self.attempts)


class Saved(Report):
    """What a comparison reads of the report of `analyze`, `exec` or `eval`."""

    version: str = Field(alias="schema", pattern=r"^otelcost\.\w+\.v1$")  # type: ignore[assignment]
    cases: list[Case] | None = None
    halted: bool = False


class Compared(NamedTuple):
    name: str
    report: Report
    cases: list[Case] | None = None

    @property
    def unfinished(self) -> list[Gap]:
        """The work that it left undone, which would look like a saving."""
        report, gaps = self.report, []
        if (isinstance(report, Saved) and report.halted) or (report.budget and report.budget.halted):
            gaps.append(
                Gap(
                    kind="halted",
                    scope="input",
                    message="The run was halted before its end.",
                    fix="Let the run finish.",
                )
            )
        if number := sum(case.is_unanswered for case in self.cases or ()):
            message = f"{count(number, 'case')} ended in an error, with no answer."
            gaps.append(Gap(kind="unanswered", scope="input", message=message, fix="Run it again with --resume."))
        return gaps

    def rows(self, by: Sequence[str]) -> dict[GroupKey, list[Row]]:
        """Its rows under these keys. A saved report can only be regrouped by keys that it has."""
        report = self.report
        keyed: Sequence[tuple[GroupKey, Row]]
        if self.cases is not None and set(by) <= CASE_KEYS.keys():
            keyed = [(tuple(getattr(case, CASE_KEYS[key]) for key in by), case) for case in self.cases]
        elif tuple(by) == ("model",):
            keyed = [((None if each.model == NO_MODEL else each.model,), each) for each in report.cost.models]
        elif self.cases is not None and not set(by) <= set(report.by):
            raise OtelcostError(f"{self.name} is an eval report: compare it by case, target, both, or model")
        elif missing := [key for key in by if key not in report.by]:
            raise OtelcostError(
                f"{self.name} is not grouped by {', '.join(missing)}: "
                f"save the report with --by {','.join(by)}, or compare the traces"
            )
        elif report.folded_groups:
            raise OtelcostError(f"{self.name} lacks some of its groups: save the report without --top")
        else:
            keyed = [(tuple(map(group.key.get, by)), group) for group in report.groups]
        found: dict[GroupKey, list[Row]] = defaultdict(list)
        for key, row in keyed:
            found[key].append(row)
        return found


def load(path: str, analysis: Analysis, progress: Progress | None = None) -> Compared:
    name = "stdin" if path == "-" else path
    with _readable_twice(path) as source:
        if _is_saved_report(source):
            if analysis.query.where:
                raise OtelcostError(f"--where cannot filter {name}, a saved report: pass it when you save the report")
            saved = _read_report(source, name)
            return Compared(name, saved, saved.cases and list(map(_as_compared, saved.cases)))
        report = analysis.report(source, progress)
    problems = [each.model_copy(update={"where": each.where.replace(source, name)}) for each in report.problems]
    return Compared(name, report.model_copy(update={"problems": problems}))


def _as_compared(case: Case) -> Case:
    return case.model_copy(update={"complete": False, "high_usd": None}) if case.is_unanswered else case


@contextmanager
def _readable_twice(path: str) -> Iterator[str]:
    """A pipe is held in a private temporary file, since what it carries is only known by reading it."""
    if path != "-" and not Path(path).is_fifo():
        yield path
        return
    with TemporaryDirectory() as folder:
        held = os.path.join(folder, "input")
        with click.open_file(path, "rb") as pipe, open(held, "wb") as file:
            shutil.copyfileobj(pipe, file)
        yield held


def _is_saved_report(path: str) -> bool:
    try:
        with open(path, "rb") as file:
            start = file.read(_SAMPLE_BYTES)
            file.seek(max(os.path.getsize(path) - _SAMPLE_BYTES, 0))  # sorted keys put the schema last
            sample = (start + file.read()).replace(b"\0", b"")
    except OSError:
        return False  # a folder, or a fault that reading it as traces will name
    return sample.lstrip(b"\xef\xbb\xbf\xff\xfe \t\r\n").startswith(b"{") and bool(_SCHEMA.search(sample))


def _read_report(path: str, name: str) -> Saved:
    fix = "Save it again with `analyze` or `eval` and --format json"
    try:
        saved = Saved.model_validate(json.loads(Path(path).read_bytes(), parse_float=_number, object_hook=_with_bounds))
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"]))
        raise OtelcostError(f"{name} is not a cost report: {place}: {first['msg']}. {fix}") from None
    except (ValueError, RecursionError) as error:
        raise OtelcostError(f"{name} is not valid JSON: {error}. {fix}") from None
    if not all(map(_is_possible, saved.cost.models)) or (saved.traces or 0) < 0:
        raise OtelcostError(f"{name} has impossible counts of calls, tokens or traces. {fix}")
    total = saved.cost.total_usd
    itemised = sum(item.usd for model in saved.cost.models for item in model.items)
    if abs(itemised - total) > _TOLERANCE * total:
        raise OtelcostError(f"{name}: its models add up to {itemised:f}, but its total is {total:f}. {fix}")
    return saved


def _with_bounds(fields: dict[str, Any]) -> dict[str, Any]:
    """A report that was saved without bounds had a total that was either exact or a floor."""
    if "complete" in fields and "low_usd" not in fields:
        usd = fields.get("cost_usd", fields.get("total_usd")) or 0
        return fields | {"low_usd": usd, "high_usd": usd if fields["complete"] is True else None}
    return fields


def _number(text: str) -> Decimal:
    """One that no bill could hold is refused as any other non-number is, with its place."""
    return Decimal(text if _AMOUNT.fullmatch(text) else "NaN")


def _is_possible(model: ModelCost) -> bool:
    derived_calls = model.calls - model.unpriced_calls - model.reported_calls
    return min(derived_calls, model.unpriced_calls, model.reported_calls, *(each.quantity for each in model.items)) >= 0
