"""`otelcost ledger`."""

import json
from collections.abc import Callable
from pathlib import Path
from textwrap import fill
from typing import Any

import click

from otelcost.cli import options
from otelcost.cli.memory import collector_paused
from otelcost.cli.output import complain, list_problems, progress_bar, write
from otelcost.config.settings import load_config
from otelcost.core.times import instant
from otelcost.ledger import upkeep
from otelcost.reports.words import count, printable

_FILE = click.Path(dir_okay=False, path_type=Path)
_DEFAULT = "otelcost.db"


def _named[F: Callable[..., Any]](command: F) -> F:
    """The ledger, as an argument or as the option that `serve` and `import` have."""
    option = click.option("--ledger", "also", type=_FILE, default=_DEFAULT, hidden=True)
    return click.argument("ledger", type=_FILE, required=False)(option(command))


@click.group("ledger", short_help="Import traces into a ledger, and look after it.")
def command() -> None:
    """A ledger is one file that holds the calls of any number of traces, and answers at once."""


@command.command("import", short_help="Add trace files to a ledger. Only what is new is read.")
@click.argument("paths", metavar="PATH...", nargs=-1, required=True)
@click.option("--ledger", type=_FILE, default=_DEFAULT, show_default=True, help="Created if it is missing.")
@click.option("--keep", metavar="KEY,...", multiple=True, help="Also keep these attributes, to group by later.")
@options.config
@click.pass_context
def import_(
    context: click.Context, paths: tuple[str, ...], ledger: Path, keep: tuple[str, ...], config: Path | None
) -> None:
    """Add to a ledger anything that `analyze` reads. Run it again as the files grow: nothing counts twice.

    \b
    Example:
      otelcost ledger import archive/ --ledger history.db
      otelcost analyze history.db --by team,month
    """
    from otelcost.engine.importing import import_into

    context.with_resource(collector_paused())
    settings = load_config(config)
    asked = load_config({"ledger": {"keep": [key.strip() for each in keep for key in each.split(",") if key.strip()]}})
    with progress_bar() as progress:
        labels = (*settings.kept_labels(), *asked.kept_labels())
        done = import_into(ledger, paths, labels, settings.rates(False).teachings, progress)
    unchanged = f" {count(done.unchanged, 'file')} had not changed." if done.unchanged else ""
    write(
        printable(f"Added {count(done.spans, 'span')} from {count(done.files, 'file')} to {ledger}.{unchanged}") + "\n",
        None,
    )
    for note in sorted(done.notes):
        complain(f"note: {note}")
    list_problems(done)
    context.exit(2 if done.problems else 0)


@command.command("info", short_help="Show a ledger's range, size, keys and losses.")
@_named
@options.config
@options.output_format(("table", "json"))
def info(ledger: Path | None, also: Path, config: Path | None, form: str) -> None:
    """Show what a ledger holds, and what it knows that it lacks."""
    from otelcost.engine.extent import extent_of

    teachings = load_config(config).rates(False).teachings
    contents = upkeep.contents_of(ledger := ledger or also, teachings)
    calls, first, last = extent_of(ledger, teachings)
    since, until, deleted = (instant(time) if time else None for time in (first, last, contents.deleted_until))
    if form == "json":
        facts = {"schema": "otelcost.ledger-info.v1", "calls": calls, "first_call": since, "last_call": until}
        write(json.dumps(facts | contents._asdict() | {"deleted_until": deleted}, indent=2) + "\n", None)
        return
    lines = [
        ("Calls", f"{calls:,}" + (f", from {since} to {until}" if since else "")),
        ("Size", f"{contents.bytes / 1e6:,.1f} MB, with {count(contents.spans, 'span')}, in format {contents.format}"),
        (
            "Table",
            "up to date" if contents.table_is_current else "out of date: `otelcost ledger rebuild` speeds up reports",
        ),
        ("Damage", "some pages cannot be read: import it into a new ledger" * contents.is_damaged),
        ("Kept keys", ", ".join(contents.kept_keys)),
        ("Partly kept", ", ".join(contents.partly_kept_keys)),
        ("Seen, not kept", ", ".join(contents.other_keys)),
        ("Retention", f"has deleted spans up to {deleted}" if deleted else ""),
        *(("Losses", loss) for loss in contents.losses or ["none"]),
    ]
    wrapped = (
        fill(printable(text), 80, initial_indent=f"{name:16}", subsequent_indent=" " * 16, break_on_hyphens=False)
        for name, text in lines
        if text
    )
    write("\n".join(wrapped) + "\n", None)


@command.command("clear-losses", short_help="Forget the spans that were refused or unreadable.")
@_named
def clear_losses(ledger: Path | None, also: Path) -> None:
    """Clear the record of lost spans, once they have been sent again or you know that they held no calls."""
    write(f"Cleared {count(upkeep.clear_losses(ledger or also), 'record')} of lost spans.\n", None)


@command.command("rebuild", short_help="Make the table of calls again, after an upgrade.")
@_named
@options.config
def rebuild(ledger: Path | None, also: Path, config: Path | None) -> None:
    """Resolve every stored span again. `serve` and `import` do this themselves when it is needed."""
    from otelcost.engine.rebuild import rebuild_file

    with collector_paused(), progress_bar() as progress:
        spans = rebuild_file(ledger or also, load_config(config).rates(False).teachings, progress)
    write(f"Rebuilt the table of calls from {count(spans, 'span')}.\n", None)
