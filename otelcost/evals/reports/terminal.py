"""The eval report for a terminal or a pipe."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from click import style
from rich.console import RenderableType

from otelcost.evals.reports import wording
from otelcost.evals.reports.model import EvalReport
from otelcost.reports import outline, terminal
from otelcost.reports.words import printable

if TYPE_CHECKING:
    from otelcost.evals.forecast import Forecast

_COLOURS = {"passed": "green", "failed": "red", "not-dispatched": "yellow"}
_WIDEST_NAME = 60


def render(report: EvalReport, width: int = 80, colour: bool = False) -> str:
    parts: list[RenderableType] = list(terminal.explanations(report))
    if len(report.targets) > 1:
        parts += ["", terminal.table(wording.matrix_grid(report))]
    if (labels := wording.label_grid(report)).rows:
        parts += ["", terminal.table(labels)]
    parts.append("")
    if report.cost.calls and not report.cost.complete:
        parts.append(terminal.text("  ".join(outline.headline(report.cost)), "bold yellow"))
    parts += map(terminal.text, wording.spend_lines(report))
    parts += (terminal.text(line, "green") for line in wording.held(report))
    parts += (terminal.text(f"FAILED, {line}", "bold red") for line in report.failures)
    last = wording.last_line(report)
    if colour:
        last = style(last, fg="green" if report.passed else "red", bold=True)
    return "".join(_cases(report, colour)) + terminal.to_text(parts, width, colour) + last + "\n"


def render_forecast(forecast: Forecast, width: int = 80, colour: bool = False) -> str:
    lines = map(terminal.text, wording.forecast_lines(forecast))
    return terminal.to_text([terminal.table(wording.forecast_grid(forecast)), "", *lines], width, colour)


def _cases(report: EvalReport, colour: bool) -> Iterator[str]:
    """Laid out here, since rich needs about a millisecond for each row, and cannot put reasons between them."""
    grid = wording.case_grid(report)
    rows = [grid.headers, *([label, printable(name), *numbers] for label, name, *numbers in grid.rows)]
    widths = [min(max(map(len, column)), _WIDEST_NAME) for column in zip(*rows, strict=True)]
    for row, case in zip(rows, [None, *report.cases], strict=True):
        label, *cells = (
            cell.ljust(size) if at in grid.text_columns else cell.rjust(size)
            for at, (cell, size) in enumerate(zip(row, widths, strict=True))
        )
        yield "  ".join((style(label, fg=_COLOURS[case.status]) if colour and case else label, *cells)) + "\n"
        if case and case.status == "failed":
            yield from (f"  - {printable(reason)}\n" for reason in case.reasons)
