"""`otelcost export`."""

import tempfile
from pathlib import Path

import click

from otelcost.cli import options
from otelcost.cli.memory import collector_paused
from otelcost.cli.output import complain, copy_out, list_problems, progress_bar
from otelcost.config.settings import config_path
from otelcost.core.errors import OtelcostError
from otelcost.export import FORMS, export
from otelcost.reports.words import count

_MOST_DOUBTS = 10
_SUFFIXES = {".parquet": "parquet", ".pq": "parquet", ".csv": "csv", ".jsonl": "jsonl", ".ndjson": "jsonl"}


@click.command("export", short_help="Write one row for each call, as Parquet, CSV or JSON lines.")
@click.argument("paths", metavar="PATH...", nargs=-1, required=True)
@options.output
@click.option("--format", "form", type=click.Choice(FORMS), help="[default: by the name of the output, else csv]")
@options.config
@options.catalog
@click.option("--by", metavar="KEY,...", multiple=True, help="Further attributes to give a column each.")
@options.where
@options.since
@options.until
@click.pass_context
def command(
    context: click.Context,
    paths: tuple[str, ...],
    output: Path | None,
    form: str | None,
    config: Path | None,
    catalog: bool,
    by: tuple[str, ...],
    where: tuple[str, ...],
    since: str | None,
    until: str | None,
) -> None:
    """Write each model call as a row, with its quantities, its cost and its labels.

    PATH is anything that `analyze` reads.

    \b
    Examples:
      otelcost export traces/ -o calls.parquet
      otelcost export otelcost.db --since 2026-03 --until 2026-04 -o march.csv
    """
    context.with_resource(collector_paused())
    options.protect_inputs(output, (*paths, config_path(config)))
    form = form or (_SUFFIXES.get(output.suffix.lower()) if output else "csv")
    if not form:
        raise OtelcostError(
            f"cannot tell the format of {output}: end its name in .parquet, .csv or .jsonl, or use --format"
        )
    with progress_bar() as progress:
        filters = {"where": options.conditions(where), "since": since, "until": until}
        table = export(paths, form, progress, config=config, catalog=catalog, by=by, **filters)
    report = table.report
    if len(table) or not report.problems:  # else a mistyped path would empty yesterday's file
        with tempfile.TemporaryDirectory(prefix="otelcost-") as folder:
            table.write(whole := Path(folder, "calls"))
            copy_out(whole, output)
        if output:
            complain(f"Wrote {count(len(table), 'call')} to {output}.")
    list_problems(report)
    for doubt in sorted(report.gaps, key=lambda doubt: doubt.scope == "calls")[:_MOST_DOUBTS]:
        complain(f"warning: {doubt.message} {doubt.fix}")
    if len(report.gaps) > _MOST_DOUBTS:
        complain(f"warning: {len(report.gaps) - _MOST_DOUBTS:,} more, listed by `analyze`")
    for note in report.notes:
        complain(f"note: {note}")
    context.exit(2 if report.problems else 0)
