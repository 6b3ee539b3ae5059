"""`otelcost analyze`."""

from pathlib import Path

import click

from otelcost.analysis import Analysis
from otelcost.cli import options
from otelcost.cli.memory import collector_paused
from otelcost.cli.output import FORMATS, complain, progress_bar, write_page, write_report
from otelcost.config.settings import config_path
from otelcost.reports import gates


@click.command("analyze", short_help="Count and price the model calls in trace files.")
@click.argument("paths", metavar="PATH...", nargs=-1, required=True)
@options.config
@options.catalog
@options.output_format((*FORMATS, "html"))
@options.output
@click.option(
    "--by",
    metavar="KEY,...",
    multiple=True,
    help="Group by model, provider, service, agent, user, session, trace, call, role, cost_center, class, "
    "hour, day, week, month, or any attribute name.",
)
@options.where
@options.since
@options.until
@click.option("--top", metavar="N", type=click.IntRange(min=1), help="Show the N costliest rows, and the rest as one.")
@click.option(
    "--what-if", metavar="MODEL=OTHER", multiple=True, help="Also price MODEL's tokens at the rates of OTHER."
)
@options.budget("Exit 1 unless the bill is sure to be within N dollars.")
@options.allow_unpriced
@click.option(
    "--require-complete", is_flag=True, help="Exit 1 if the bill may be above the total, or there are no calls."
)
@click.option(
    "--scheduler", metavar="ADDRESS", help="Run on the Dask cluster at this address, such as tcp://host:8786."
)
@click.pass_context
def command(
    context: click.Context,
    paths: tuple[str, ...],
    config: Path | None,
    catalog: bool,
    form: str,
    output: Path | None,
    by: tuple[str, ...],
    where: tuple[str, ...],
    since: str | None,
    until: str | None,
    top: int | None,
    what_if: tuple[str, ...],
    budget_usd: str | None,
    allow_unpriced: bool,
    require_complete: bool,
    scheduler: str | None,
) -> None:
    """Count each model call in the traces once, and price it at your rates.

    PATH is a trace file or ledger, a folder of them, a URL such as s3://bucket/prefix, or - for stdin.
    The format and compression are recognised by content.

    \b
    Examples:
      otelcost analyze trace.json
      otelcost analyze traces/ --by service,day --format csv
      otelcost analyze traces/ --budget-usd 5
      otelcost analyze traces/ --format html -o spend.html
      otelcost analyze traces/ --what-if gpt-4.1=gpt-4o-mini
    """
    context.with_resource(collector_paused())
    options.protect_inputs(output, (*paths, config_path(config)))
    analysis = Analysis.of(
        config=config,
        catalog=catalog,
        by=by or (["model"] if top and form == "csv" else []),
        where=options.conditions(where),
        since=since,
        until=until,
        top=top,
        what_if=options.swaps(what_if),
        budget_usd=budget_usd,
        allow_unpriced=allow_unpriced,
        scheduler=scheduler,
    ).shown_as(form)
    if form == "html":
        with progress_bar() as progress:
            report, page = analysis.page(paths, progress)
        write_page(page, report, output)
    else:
        with progress_bar() as progress:
            report = analysis.report(paths, progress, count_traces=form == "json")
        write_report(report, form, output, top)

    failures = [report.budget.reason] if report.budget and report.budget.reason else []
    if require_complete and (doubt := gates.why_incomplete(report.cost.calls, report.cost)):
        failures.append(f"--require-complete: {doubt}")
    for failure in failures:
        complain(f"gate failed: {failure}")
    context.exit(gates.exit_code(bad_input=bool(report.problems), failed=bool(failures)))
