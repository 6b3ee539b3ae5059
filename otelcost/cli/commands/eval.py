"""`otelcost eval`."""

import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from otelcost.cli import options
from otelcost.cli.output import complain, screen, write
from otelcost.core.errors import OtelcostError

if TYPE_CHECKING:
    from otelcost.evals.plan import Plan
    from otelcost.evals.reports.model import EvalReport

_FILE = click.Path(dir_okay=False, path_type=Path)


@click.command("eval", short_help="Grade what an agent did and what it cost, within a budget.")
@click.argument("suite", type=_FILE, default="evals.yaml")
@options.config
@options.catalog
@options.output_format(("table", "json", "markdown", "junit", "html"))
@options.output
@click.option("--target", metavar="NAME", help="Run this target, where the suite has several.")
@click.option("--matrix", metavar="A,B", help="Run and compare these targets, each with a budget of its own.")
@click.option(
    "--tag", "tags", metavar="TAG", multiple=True, help="Run only the cases with this tag. Repeat it for more."
)
@click.option("--outputs", type=_FILE, help='Grade saved answers instead: a {"id", "output"} on each line.')
@options.budget("Start nothing once N dollars are spent, and exit 1. Replaces run.budget_usd.")
@options.allow_unpriced
@click.option("--early-exit", is_flag=True, help="Stop a case's trials at its first pass. Implies require: any.")
@click.option(
    "--cache",
    type=click.Choice(("off", "auto", "replay", "live")),
    default="off",
    show_default=True,
    help="auto: replay what is recorded, and record the rest. replay: call nothing. live: record all again.",
)
@click.option(
    "--recordings",
    type=click.Path(file_okay=False, path_type=Path),
    help="Where --cache keeps them. [default: .otelcost/recordings beside the suite]",
)
@click.option("--resume", type=_FILE, help="Carry forward the finished attempts in this JSON report.")
@click.option("--dry", is_flag=True, help="List the attempts and paid calls, with a forecast, and call nothing.")
@click.option("--trace-output", type=_FILE, help="Keep the run's spans in this file, as OTLP JSON lines.")
@click.pass_context
def command(
    context: click.Context,
    /,
    suite: Path,
    form: str,
    output: Path | None,
    target: str | None,
    matrix: str | None,
    dry: bool,
    **chosen: Any,
) -> None:
    """Run the cases in SUITE (default evals.yaml), and count every dollar that they cost.

    Exits 1 if a case or a gate fails, or the run is over budget or halted. Under a pass_rate gate with
    `decides: true`, some cases may fail.

    \b
    Examples:
      otelcost eval evals.yaml
      otelcost eval evals.yaml --tag smoke
      otelcost eval evals.yaml --cache replay --format junit -o results.xml
      otelcost eval evals.yaml --matrix small,large --budget-usd 2
    """
    from otelcost.evals.plan import Options, make_plan  # keeps `otelcost --help` quick

    if target is not None and matrix is not None:
        raise click.UsageError("give --target or --matrix, not both")
    names = [name.strip() for name in matrix.split(",")] if matrix is not None else [target] if target else []
    plan = make_plan(suite, Options(targets=names, **chosen))
    _check_destinations(plan, output)
    if dry:
        write(_forecast(plan, form, output), output)
        return

    report = _run(plan)
    _leave_resumable(report, suite, is_saved=form == "json" and output is not None, output=output)
    write(_rendered(report, form, output), output)
    if output or form != "table":
        from otelcost.evals.reports.wording import last_line

        for line in (*(f"gate failed: {failure}" for failure in report.failures), last_line(report)):
            complain(line)
    context.exit(0 if report.passed else 1)


def _check_destinations(plan: Plan, output: Path | None) -> None:
    """Before anything is spent on a report that could not be kept."""
    from otelcost.config.settings import config_path

    spans, config = plan.options.trace_output, plan.options.config
    if output and spans and output.resolve() == spans.resolve():
        raise OtelcostError("--output and --trace-output name the same file: choose another")
    for path in filter(None, (output, spans)):
        options.protect_inputs(path, (*plan.inputs(), config_path(config if isinstance(config, Path) else None)))
    options.protect_inputs(spans, (plan.options.resume,))
    if output and not os.access(output if output.exists() else output.parent, os.W_OK):
        raise OtelcostError(f"cannot write {output}: check that its folder exists and is writable")


def _run(plan: Plan) -> EvalReport:
    from otelcost.evals.evaluation import evaluate

    attempts = sum(len(arm.attempts) for arm in plan.arms)
    is_slow = any(payer.waits for arm in plan.arms for payer in plan.payers(arm))
    if not (is_slow and sys.stderr.isatty()):
        return evaluate(plan, complain)
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress

    with Progress("Attempts", BarColumn(), MofNCompleteColumn(), console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task("", total=attempts)
        return evaluate(plan, complain, lambda: bar.advance(task))


def _leave_resumable(report: EvalReport, suite: Path, *, is_saved: bool, output: Path | None) -> None:
    from otelcost.evals.interrupts import INTERRUPTED

    if all(target.halted != INTERRUPTED for target in report.targets):
        return
    path = output if is_saved else suite.with_suffix(".resume.json")
    try:
        if not is_saved:
            write(report.to_json(), path)
        complain(f"to go on from here, run again with --resume {path}")
    except OtelcostError as error:
        complain(f"warning: {error}")


def _rendered(report: EvalReport, form: str, output: Path | None) -> str:
    if form == "json":
        return report.to_json()
    if form == "table":
        from otelcost.evals.reports import terminal

        return terminal.render(report, *screen(output))
    if form == "html":
        from otelcost.evals.reports import page

        return page.render(report)
    from otelcost.evals.reports import junit, markdown

    return junit.render(report) if form == "junit" else markdown.render(report)


def _forecast(plan: Plan, form: str, output: Path | None) -> str:
    from otelcost.evals.forecast import forecast
    from otelcost.evals.reports import markdown, terminal

    if form in ("junit", "html"):
        raise OtelcostError(f"--dry has no results to give as {form}: use table, json or markdown")
    found = forecast(plan)
    if form == "table":
        return terminal.render_forecast(found, *screen(output))
    return found.to_json() if form == "json" else markdown.render_forecast(found)
