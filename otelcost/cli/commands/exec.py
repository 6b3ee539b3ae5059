"""`otelcost exec`."""

import errno
import os
import sys
import tempfile
from contextlib import closing, redirect_stdout
from pathlib import Path

import click

from otelcost.analysis import Analysis
from otelcost.cli import options
from otelcost.cli.output import FORMATS, complain, write_page, write_report
from otelcost.config.settings import config_path
from otelcost.core.errors import OtelcostError
from otelcost.live.keeper import OWN_GROUP, SAME_GROUP
from otelcost.live.program import CannotRunError, Keeper
from otelcost.reports import gates
from otelcost.reports.words import count

_CANNOT_RUN, _NOT_FOUND = 126, 127  # as a shell has them


@click.command(
    "exec", short_help="Run a program and report what it spent.", context_settings={"allow_interspersed_args": False}
)
@click.argument("program", metavar="-- COMMAND...", nargs=-1, required=True, type=click.UNPROCESSED)
@options.config
@options.catalog
@options.output_format((*FORMATS, "html"))
@click.option(
    "--output", "-o", type=click.Path(dir_okay=False, path_type=Path), help="Write the report here instead of stderr."
)
@click.option("--by", metavar="KEY,...", multiple=True, help="Group the report, as `analyze` does.")
@options.budget("Stop the program and exit 1 once it has spent more than N dollars, or makes an unpriced call.")
@options.allow_unpriced
@click.pass_context
def command(
    context: click.Context,
    program: tuple[str, ...],
    config: Path | None,
    catalog: bool,
    form: str,
    output: Path | None,
    by: tuple[str, ...],
    budget_usd: str | None,
    allow_unpriced: bool,
) -> None:
    """Run COMMAND with the OTEL_* variables pointing at a private receiver, and report its model calls.

    The program's output and exit code pass through. As with `time`, the report goes to stderr.

    \b
    Examples:
      otelcost exec -- opentelemetry-instrument python agent.py
      otelcost exec --budget-usd 2 --format json -o cost.json -- npm test
    """
    options.protect_inputs(output, (config_path(config),))
    if output and not os.access(output if output.exists() else output.parent, os.W_OK):
        raise OtelcostError(f"cannot write {output}: check its folder")  # now, before any money is spent
    analysis = Analysis.of(config, catalog, by, budget_usd=budget_usd, allow_unpriced=allow_unpriced)

    try:
        # A program under a budget gets a process group of its own, so that one signal stops it at once.
        with (
            closing(Keeper(OWN_GROUP if analysis.limit is not None else SAME_GROUP)) as keeper,
            tempfile.TemporaryDirectory(prefix="otelcost-") as folder,
        ):
            from otelcost.live.metering import meter  # aiohttp is slow to import, and the keeper starts meanwhile

            run = meter(keeper, program, Path(folder), analysis, form == "html")
    except CannotRunError as error:
        complain(f"error: cannot run {program[0]}: {error.strerror}")
        context.exit(_NOT_FOUND if error.errno == errno.ENOENT else _CANNOT_RUN)

    report = run.report
    with redirect_stdout(sys.stderr):
        if run.page:
            write_page(run.page, report, output)
        elif report.cost.calls or not report.cost.complete or output or form != "table":
            write_report(report, form, output)
    if not report.cost.calls:
        hint = "check that it exports OpenTelemetry traces over OTLP, and flushes them before it exits"
        seen = f"only {count(run.spans, 'other span')}" if run.spans else f"and no spans at all: {hint}"
        complain(f"{program[0]} sent no model calls, {seen}")
    failure = report.budget.reason if report.budget else None
    if failure:
        complain(f"gate failed: {failure}")
    context.exit(run.exit_code or gates.exit_code(bad_input=bool(report.problems), failed=bool(failure)))
