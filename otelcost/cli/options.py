"""Options that several commands share."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import click

from otelcost.core.errors import OtelcostError

config = click.option(
    "--config",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="Rates and settings. [default: $OTELCOST_CONFIG, else ./otelcost.yaml]",
)
catalog = click.option(
    "--catalog", is_flag=True, help="Use the list prices bundled with genai-prices for models with no declared rate."
)
output = click.option(
    "--output", "-o", type=click.Path(dir_okay=False, path_type=Path), help="Write to this file instead of stdout."
)
allow_unpriced = click.option(
    "--allow-unpriced", is_flag=True, help="Hold the budget against the total even when the bill may be higher."
)

where = click.option(
    "--where",
    metavar="KEY=VALUE",
    multiple=True,
    help="Keep only these calls; KEY!=VALUE keeps the others. Takes the keys of --by.",
)
since = click.option(
    "--since", metavar="TIME", help="Calls from this time: 2026-03-01, 2026-03-01T09:30 (UTC), or 7d ago."
)
until = click.option("--until", metavar="TIME", help="Calls before this time.")


def output_format[F: Callable[..., Any]](forms: Sequence[str]) -> Callable[[F], F]:
    return click.option(
        "--format", "form", type=click.Choice(forms), default=forms[0], show_default=True, help="The report's form."
    )


def budget[F: Callable[..., Any]](help_text: str) -> Callable[[F], F]:
    return click.option("--budget-usd", metavar="N", help=help_text)


def conditions(pairs: Iterable[str]) -> dict[str, list[str]]:
    """The values of `--where KEY=VALUE`, by key."""
    found: dict[str, list[str]] = {}
    for key, value in _split(pairs, "--where", "KEY=VALUE, as in service=support"):
        if value.startswith("="):
            raise click.BadParameter(f"write {key}{value}, with one equals sign", param_hint="--where")
        found.setdefault(key, []).append(value)
    return found


def swaps(pairs: Iterable[str]) -> dict[str, str]:
    """The values of `--what-if MODEL=OTHER`."""
    found: dict[str, str] = {}
    for model, instead in _split(pairs, "--what-if", "MODEL=OTHER, as in gpt-4.1=gpt-4o-mini"):
        if found.setdefault(model, instead) != instead:
            raise click.BadParameter(f"{model} is given twice: try one swap at a time", param_hint="--what-if")
    return found


def _split(pairs: Iterable[str], option: str, form: str) -> Iterator[tuple[str, str]]:
    for pair in pairs:
        key, equals, value = pair.partition("=")
        if not key.strip() or not equals:
            raise click.BadParameter(f"{pair!r} is not {form}", param_hint=option)
        yield key.strip(), value.strip()


def protect_inputs(target: Path | None, inputs: Iterable[str | Path | None]) -> None:
    """Refuse an --output that would overwrite what is being read."""
    if target and target.is_file():
        for each in filter(None, inputs):
            if os.path.exists(each) and target.samefile(each):
                raise OtelcostError(f"--output {target} is also an input: choose another file")
