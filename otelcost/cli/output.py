"""Data goes to stdout or a file. Diagnostics and progress go to stderr."""

import os
import shutil
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING

import click

from otelcost.core.errors import OtelcostError
from otelcost.reports.words import printable

if TYPE_CHECKING:
    from otelcost.engine.importing import Imported
    from otelcost.rate_tools.survey import Survey
    from otelcost.reports.explain_model import Explanation
    from otelcost.reports.model import Report

FORMATS = ("table", "json", "markdown", "csv")

_MOST_LISTED = 20


def complain(message: str) -> None:
    click.echo(printable(message), err=True)


def write(text: str, output: Path | None) -> None:
    with _writing(output):
        data = text.encode(errors="replace")
        output.write_bytes(data) if output else _write_to_stdout(data)


def copy_out(file: Path, output: Path | None) -> None:
    with _writing(output), file.open("rb") as source, output.open("wb") if output else nullcontext() as target:
        for block in iter(lambda: source.read(1 << 20), b""):
            target.write(block) if target else _write_to_stdout(block)


@contextmanager
def _writing(output: Path | None) -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise  # click ends quietly, with exit code 1
    except OSError as error:
        raise OtelcostError(f"cannot write {output or 'to stdout'}: {error.strerror}") from None


def _write_to_stdout(data: bytes) -> None:
    if sys.stdout is None:
        raise OtelcostError("cannot write to stdout: it is closed")
    # Past the buffer, where a failed write would fail again at exit. A pipe or a full disk may take only a part.
    stream = getattr(sys.stdout.buffer, "raw", sys.stdout.buffer)
    rest = memoryview(data)
    while rest:
        rest = rest[stream.write(rest) :]
    stream.flush()


def screen(output: Path | None) -> tuple[int, bool]:
    """The width to lay a table out for, and whether to colour it. A pipe gets the same bytes everywhere."""
    if output is None and sys.stdout and sys.stdout.isatty():
        return max(shutil.get_terminal_size().columns, 60), not os.environ.get("NO_COLOR")
    return 80, False


def write_report(report: Report, form: str, output: Path | None, top: int | None = None) -> None:
    """Write the report, and say on stderr what was wrong with the input."""
    if form == "table":
        from otelcost.reports import terminal  # rich is slow to import

        width, colour = screen(output)
        write(terminal.render(report, top=top, width=width, colour=colour), output)
    else:
        from otelcost.reports import markdown, spreadsheet

        renderers: dict[str, Callable[[], str]] = {
            "json": report.to_json,
            "markdown": lambda: markdown.render(report, top=top),
            "csv": lambda: spreadsheet.render(report),
        }
        write(renderers[form](), output)
    list_problems(report)
    if output or form == "csv":
        _warn_of_a_floor(report)


def write_page(page: str, report: Report, output: Path | None) -> None:
    """Write the report's HTML page, and say on stderr what was wrong with the input."""
    write(page, output)
    list_problems(report)
    _warn_of_a_floor(report)


def list_problems(read: Report | Explanation | Survey | Imported) -> None:
    """Say on stderr what was skipped or could not be read."""
    from otelcost.reports.outline import skipped

    errors = [f"error: {each.where}: {each.message}" for each in read.problems]
    for label, lines in (("skipped", skipped(read.skipped)), ("error:", errors)):
        for line in lines[:_MOST_LISTED]:
            complain(line)
        if len(lines) > _MOST_LISTED:
            complain(f"{label} {len(lines) - _MOST_LISTED:,} more, listed by `analyze --format json`")


def _warn_of_a_floor(report: Report) -> None:
    """For output that nobody is reading yet, where an incomplete total could go unseen."""
    if report.gaps:
        from otelcost.reports.gates import why_incomplete

        complain(f"warning: {why_incomplete(1, report.cost)}. {report.gaps[0].message}")


@contextmanager
def progress_bar() -> Iterator[Callable[[int, int | None], None] | None]:
    """A bar on a terminal. It appears at the first update, so small input never shows it."""
    if not sys.stderr.isatty():
        yield None
        return
    from rich.console import Console
    from rich.progress import BarColumn, DownloadColumn, Progress, TimeRemainingColumn

    columns = ("Reading", BarColumn(), DownloadColumn(), TimeRemainingColumn())
    bar = Progress(*columns, console=Console(stderr=True), transient=True, auto_refresh=False)
    task = bar.add_task("")

    def update(done: int, total: int | None) -> None:
        bar.start()
        bar.update(task, completed=done, total=total, refresh=True)

    try:
        yield update
    finally:
        if bar.live.is_started:
            bar.stop()
