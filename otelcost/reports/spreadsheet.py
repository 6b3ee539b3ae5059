"""The report as CSV: one row for each group, or for each model. There is no total row, so a column can be summed."""

import csv
import io
from collections.abc import Sequence
from operator import attrgetter

from otelcost.reports.model import Report, Row, Tokens
from otelcost.reports.words import printable

_NUMBERS = ("calls", "unpriced_calls", *Tokens.model_fields)
_MOST_GAPS = 3
_FLAGS = {True: "true", False: "false"}


def cell(words: str | None) -> str:
    """A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first."""
    if not words or (words[0].isalnum() and words.isprintable()):
        return words or ""
    shown = printable(words)
    return f"'{shown}" if shown.lstrip().startswith(("=", "+", "-", "@")) else shown


def render(report: Report) -> str:
    rows: Sequence[Row] = report.groups if report.by else report.cost.models
    names = [list(group.key.values()) for group in report.groups] or [[each.model] for each in report.cost.models]
    headers = [*map(cell, report.by or ["model"]), *_NUMBERS, "cost_usd", "complete"]
    later = ["failed_calls", "low_usd", "high_usd"]  # after the others, which scripts may read by position
    repriced: Sequence[Row] = []
    if report.what_if:
        headers += ["what_if_usd", "what_if_complete"]
        later += ["what_if_low_usd", "what_if_high_usd"]
        repriced = report.what_if.groups if report.by else report.what_if.models

    remark, total_complete = note(report), _FLAGS[report.cost.complete]
    numbers = attrgetter(*_NUMBERS)
    output = io.StringIO()
    writer = csv.writer(output, lineterminator="\n")
    writer.writerow([*headers, "total_complete", "note", *later])
    for at, (name, row) in enumerate(zip(names, rows, strict=True)):
        own, other = _cost(row), _cost(repriced[at]) if repriced else ()
        first = [*map(cell, name), *numbers(row), *own[:2], *other[:2]]
        writer.writerow([*first, total_complete, remark, row.failed_calls, *own[2:], *other[2:]])
        remark = ""
    if remark:
        first = [total_complete if each == "complete" else "" for each in headers]
        writer.writerow([*first, total_complete, remark, *[""] * len(later)])
    return output.getvalue()


def _cost(row: Row) -> tuple[str, ...]:
    usd = "" if row.cost_usd is None else f"{row.cost_usd:f}"
    if row.low_usd == row.cost_usd == row.high_usd:
        return usd, _FLAGS[row.complete], usd, usd
    return usd, _FLAGS[row.complete], f"{row.low_usd:f}", "" if row.high_usd is None else f"{row.high_usd:f}"


def note(report: Report) -> str:
    parts = [] if report.cost.high_usd is not None else ["The total is only a floor."]
    doubts = sorted(report.doubts, key=lambda doubt: doubt.direction == "down")
    parts += [f"{doubt.message} {doubt.fix}" for doubt in doubts[:_MOST_GAPS]]
    if len(doubts) > _MOST_GAPS:
        parts.append(f"{len(doubts) - _MOST_GAPS:,} more, in --format json.")
    return cell(" ".join(parts + (report.what_if.notes if report.what_if else [])))
