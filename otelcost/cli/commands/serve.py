"""`otelcost serve`."""

import logging
import os
import time
from pathlib import Path

import click

from otelcost.cli import options
from otelcost.core.errors import OtelcostError

_PEM = click.Path(exists=True, dir_okay=False, path_type=Path)


@click.command("serve", short_help="Receive live OTLP into a ledger, with metrics and budgets.")
@click.option(
    "--ledger",
    type=click.Path(dir_okay=False, path_type=Path),
    default="otelcost.db",
    show_default=True,
    help="Where usage is stored. `otelcost analyze` reads it.",
)
@click.option(
    "--http", metavar="HOST:PORT", default="127.0.0.1:4318", show_default=True, help="OTLP/HTTP, the page and /metrics."
)
@click.option("--grpc", metavar="HOST:PORT", default="127.0.0.1:4317", show_default=True, help="OTLP/gRPC, or off.")
@options.config
@options.catalog
@click.option("--token-env", metavar="NAME", help="The variable that holds the bearer token. Needed beyond loopback.")
@click.option("--tls-cert", type=_PEM, help="Serve both protocols over TLS, with this PEM certificate.")
@click.option("--tls-key", type=_PEM, help="The certificate's key.")
@click.option("--forward", metavar="URL", help="Send spans on with costs stamped: http(s)://... or grpc(s)://...")
@click.option(
    "--forward-header",
    metavar="NAME=VALUE",
    multiple=True,
    help="A header for the downstream. Put secret ones in $OTELCOST_FORWARD_HEADERS, with commas between.",
)
@click.option("--forward-gzip", is_flag=True, help="Compress what is forwarded.")
@click.option(
    "--forward-timeout",
    metavar="SECONDS",
    type=click.FloatRange(0, 3600, min_open=True),
    default=10,
    show_default=True,
    help="How long the downstream may take.",
)
def command(
    ledger: Path,
    http: str,
    grpc: str,
    config: Path | None,
    catalog: bool,
    token_env: str | None,
    tls_cert: Path | None,
    tls_key: Path | None,
    forward: str | None,
    forward_header: tuple[str, ...],
    forward_gzip: bool,
    forward_timeout: float,
) -> None:
    """Receive spans over OTLP, and acknowledge each request once it is safe in the ledger.

    \b
    Examples:
      otelcost serve
      otelcost serve --http :4319 --grpc off --forward http://127.0.0.1:4320
      otelcost analyze otelcost.db --by user --since 7d
    """
    from otelcost.live.access import Address, Tls  # aiohttp is slow to import
    from otelcost.live.downstream import Downstream
    from otelcost.live.server import ServerOptions, serve

    token = os.environ.get(token_env, "").strip() if token_env else None
    if token == "":
        raise OtelcostError("the variable that --token-env names is empty or not set: export a long random token in it")
    if bool(tls_cert) != bool(tls_key):
        raise OtelcostError("TLS needs both --tls-cert and --tls-key")
    if (forward_header or forward_gzip) and not forward:
        raise OtelcostError("--forward-header and --forward-gzip need --forward")
    headers = [*os.environ.get("OTELCOST_FORWARD_HEADERS", "").split(","), *forward_header]
    settings = ServerOptions(
        ledger,
        Address.parse(http),
        None if grpc == "off" else Address.parse(grpc),
        token,
        Tls(tls_cert, tls_key) if tls_cert and tls_key else None,
        Downstream.parse(forward, headers, forward_gzip, forward_timeout) if forward else None,
        config,
        catalog,
    )
    _log_to_stderr()
    serve(settings)


def _log_to_stderr() -> None:
    formatter = logging.Formatter("%(asctime)s %(levelname)s %(message)s", "%Y-%m-%dT%H:%M:%SZ")
    formatter.converter = time.gmtime
    handler = logging.StreamHandler()
    handler.setFormatter(formatter)
    logging.basicConfig(level=logging.INFO, handlers=[handler])
