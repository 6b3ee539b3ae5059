"""The `otelcost` command."""

import atexit
import gc
from importlib import import_module
from typing import Any

import click

from otelcost.cli import commands
from otelcost.cli.memory import collector_paused
from otelcost.cli.output import complain
from otelcost.core.errors import OtelcostError
from otelcost.core.version import VERSION

# As a new user meets them.
_COMMANDS = ["analyze", "explain", "rates", "diff", "exec", "eval", "serve", "ledger", "export"]


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return _COMMANDS

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        is_known = cmd_name in self.list_commands(ctx)
        with collector_paused():
            return import_module(f"{commands.__name__}.{cmd_name}").command if is_known else None

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except OtelcostError as error:
            for line in str(error).split("\n"):
                complain(f"error: {line}")
            ctx.exit(2)
        except MemoryError:
            complain("error: out of memory: export JSON lines in smaller batches, or lower OTELCOST_WORKERS")
            ctx.exit(2)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(VERSION, prog_name="otelcost")
def main() -> None:
    """Turn OpenTelemetry traces into an LLM bill.

    Exit codes: 0 done, and every gate held; 1 a gate failed or could not be verified;
    2 bad usage, config or input.
    """
    atexit.register(gc.freeze)  # else Python searches every module for cycles on its way out
