"""`otelcost serve`: start the parts, keep them configured, and stop them in order."""

import asyncio
import gc
import logging
import signal
import sqlite3
import sys
import time
from collections.abc import Coroutine
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, aclosing, closing, suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from aiohttp import web
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from otelcost.config.settings import Config, config_path, load_config
from otelcost.core.errors import OtelcostError
from otelcost.ledger.reader import Damage, LedgerReader
from otelcost.live import downstream
from otelcost.live.access import Address, Tls, is_loopback
from otelcost.live.accountant import finish_accounts, keep_accounts
from otelcost.live.alerts import Alerter, webhook_of
from otelcost.live.background import BackgroundError, in_background
from otelcost.live.http_receiver import HEALTH, http_receiver
from otelcost.live.ingest import Ingest
from otelcost.live.intake import Intake
from otelcost.live.metrics import Metrics
from otelcost.live.store import Store
from otelcost.live.views import Views
from otelcost.reports.words import count, printable

_DRAIN_SECONDS = 25  # within the 30 that Kubernetes allows
_CONFIG_POLL_SECONDS = 0.5
_FIRST_CHECK_SECONDS = 0.2
_CHECK_SECONDS = 5
_SHARE_FOR_CHECKS = 1 / 200  # of the time
_SPANS_LEFT_OVER = 2000  # which each reader resolves for itself
_DAY = 86400
_log = logging.getLogger(__name__)


class ServerOptions(NamedTuple):
    ledger: Path
    http: Address
    grpc: Address | None
    token: str | None
    tls: Tls | None
    forward: downstream.Downstream | None
    config: Path | None
    catalog: bool


def serve(options: ServerOptions) -> None:
    """Run until SIGTERM or SIGINT."""
    for address in filter(None, (options.http, options.grpc)):
        if options.token is None and not is_loopback(address.host):
            raise OtelcostError(
                f"{address} can be reached from other machines, so it needs a token: "
                "put one in a variable, and name that with --token-env"
            )
        if (
            options.forward
            and options.forward.address.port == address.port
            and is_loopback(options.forward.address.host)
        ):
            raise OtelcostError(f"--forward {options.forward} is this server itself: one of the two needs another port")
    config = load_config(options.config)
    # Decoding makes many objects and no cycles, and the other threads need the interpreter only briefly.
    gc.set_threshold(50_000)
    sys.setswitchinterval(0.001)
    asyncio.run(_serve(options, config))


async def _serve(options: ServerOptions, config: Config) -> None:
    stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, partial(_request_stop, asyncio.get_running_loop(), stop))
    async with AsyncExitStack() as stack:
        store = stack.enter_context(closing(Store(options.ledger)))
        send = await stack.enter_async_context(downstream.connect(options.forward)) if options.forward else None
        metrics = Metrics()
        ingest = stack.enter_context(closing(Ingest(store, send, metrics)))
        server = _Server(options, store, ingest, metrics)
        stack.push_async_callback(server.close)
        await server.configure(config)
        with suppress(TimeoutError):  # a large ledger is checked while it is in use
            await asyncio.wait_for(server.is_checked.wait(), _FIRST_CHECK_SECONDS)

        intake = Intake(ingest.accept, ingest.refused)
        metrics.in_flight.set_function(lambda: intake.requests)
        bound = await stack.enter_async_context(
            http_receiver(intake, options.http, server.routes(), options.token, options.tls)
        )
        _log.info("OTLP/HTTP on %s://%s", "https" if options.tls else "http", bound)
        if options.grpc:
            from otelcost.live.grpc_receiver import grpc_receiver  # slow to import

            bound = await stack.enter_async_context(grpc_receiver(intake, options.grpc, options.token, options.tls))
            _log.info("OTLP/gRPC on %s", bound)
        if options.forward:
            _log.info("forwarding to %s", options.forward)
        if not config.models and not options.catalog:
            _log.warning("no rates are declared, so most calls will be unpriced: see --config and --catalog")
        _log.info("ready: writing to %s. Open the HTTP address in a browser to see the costs", options.ledger)

        await stop.wait()
        _log.info("stopping, after %s in hand", count(intake.requests, "request"))
        server.deadline = asyncio.get_running_loop().time() + _DRAIN_SECONDS
        await intake.drain(_DRAIN_SECONDS)


def _request_stop(loop: asyncio.AbstractEventLoop, stop: asyncio.Event, *_: object) -> None:
    if not loop.is_closed():
        loop.call_soon_threadsafe(stop.set)


class _Server:
    """All that depends on the config, and is renewed when that changes."""

    def __init__(self, options: ServerOptions, store: Store, ingest: Ingest, metrics: Metrics) -> None:
        self._options, self._store, self._ingest, self._metrics = options, store, ingest, metrics
        self._alerter = Alerter(store, metrics)
        self._views = Views(store, metrics, options.catalog)
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._checker = ThreadPoolExecutor(1, "otelcost-check")
        self.is_checked = asyncio.Event()
        self.deadline = 0.0  # for stopping, on the loop's clock
        metrics.writable.set_function(lambda: not store.failure and not store.health.fault)
        metrics.lag.set_function(lambda: store.writer.last_id - (metrics.snapshot.position if metrics.snapshot else 0))

    def routes(self) -> list[web.RouteDef]:
        return [web.get(HEALTH, self._health), web.get("/metrics", self._scrape), *self._views.routes()]

    async def configure(self, config: Config) -> None:
        rates, webhook = config.rates(self._options.catalog), webhook_of(config.alerts)
        self._config = config
        self._ingest.configure(config, rates)
        self._views.configure(config)
        self._metrics.config_valid.set(1)
        await self._cancel("retention", "accounts", "alerts")
        self._alerter.configure(webhook)
        self._start("alerts", self._alerter.deliver())
        self._start("accounts", self._keep_accounts())
        if config.ledger.retention_days:
            self._start("retention", self._prune(config.ledger.retention_days))
        if "config" not in self._tasks:
            self._start("config", self._watch_config())
            self._start("pages", self._check_pages())
            self._start("ledger", self._watch_ledger())

    async def close(self) -> None:
        await self._cancel(*self._tasks)
        await self._views.close()
        await self._store.tidy()
        if not self._store.health.fault and self._is_behind():
            _log.info("bringing the table of calls up to date")
            with suppress(TimeoutError, BackgroundError, OtelcostError):
                async with asyncio.timeout_at(self.deadline):
                    async for _ in in_background(partial(finish_accounts, self._store.path, self._config)):
                        pass

    def _is_behind(self) -> bool:
        with suppress(sqlite3.Error), LedgerReader(self._store.path) as ledger:
            state = ledger.table.state()
            return ledger.spans_after(state.position if state else 0) > _SPANS_LEFT_OVER
        return False

    def _start(self, name: str, work: Coroutine[Any, Any, None]) -> None:
        self._tasks[name] = task = asyncio.create_task(work)
        task.add_done_callback(lambda _: task.cancelled() or task.result())  # so that a fault is logged at once

    async def _cancel(self, *names: str) -> None:
        for name in names:
            if task := self._tasks.get(name):
                task.cancel()
                await asyncio.wait([task])

    async def _health(self, _: web.Request) -> web.Response:
        if fault := self._store.why_failing():
            return web.Response(status=503, text=f"{fault}\n")
        return web.Response(text="ok\n")

    async def _scrape(self, _: web.Request) -> web.Response:
        return web.Response(body=self._metrics.render(), headers={"Content-Type": CONTENT_TYPE_PLAIN_0_0_4})

    async def _keep_accounts(self) -> None:
        wait, health = 1, self._store.health
        while True:
            work = partial(keep_accounts, self._store.path, self._config, self._options.catalog, health.is_damaged)
            try:
                async with aclosing(in_background(work)) as snapshots:
                    async for snapshot in snapshots:
                        self._metrics.snapshot = snapshot
                        if snapshot.is_damaged:
                            health.note_damage()
                        await self._alerter.take(snapshot.alerts)
            except (BackgroundError, OtelcostError, OSError) as error:
                self._metrics.snapshot = None
                _log.error("metrics and budgets have stopped (%s): counting again in %d s", error, wait)
            await asyncio.sleep(wait)
            wait = min(2 * wait, 300)

    async def _prune(self, days: int) -> None:
        while True:
            try:
                if expired := await self._store.run(self._store.writer.expired, time.time() - days * _DAY):
                    await self._cancel("accounts")  # it writes the table of calls too
                    steps = self._store.writer.prune(expired)
                    while await self._store.run(next, steps, None) is not None:
                        pass
                    _log.info("deleted %s older than %s", count(len(expired), "request"), count(days, "day"))
                    self._views.configure(self._config)
            except Damage as error:
                _log.error("old spans could not be deleted: %s", error)
            if self._tasks["accounts"].done():
                self._start("accounts", self._keep_accounts())
            await asyncio.sleep(_DAY)

    async def _check_pages(self) -> None:
        try:
            while True:
                began = time.monotonic()
                await asyncio.wrap_future(self._checker.submit(self._store.health.check_pages))
                self.is_checked.set()
                await asyncio.sleep(max(_CHECK_SECONDS, (time.monotonic() - began) / _SHARE_FOR_CHECKS))
        finally:
            self._store.health.stop_checking()
            self._checker.shutdown()

    async def _watch_ledger(self) -> None:
        known = ""
        while True:
            await self._store.tidy()
            if (fault := self._store.health.fault) != known:
                known = fault
                if fault:
                    _log.error("%s, so spans are refused until the server is started on a sound one", fault)
                if self._store.health.is_damaged and not self._tasks["accounts"].done():
                    await self._cancel("accounts")
                    self._start("accounts", self._keep_accounts())
            await asyncio.sleep(1)

    async def _watch_config(self) -> None:
        """A file is read only once it has held still, since half of one can be valid too."""
        applied = seen = None
        while True:
            await asyncio.sleep(_CONFIG_POLL_SECONDS)
            path = config_path(self._options.config)
            seen, before = _version(path), seen
            if seen != before or seen == applied:
                continue
            is_first, applied = applied is None, seen
            try:
                if path is None and not is_first:
                    raise OtelcostError("the file has gone")
                config = await asyncio.to_thread(load_config, path)
                if is_first and config == self._config:
                    continue
                await self.configure(config)
                _log.info("reloaded %s", path)
            except OtelcostError as error:
                self._metrics.config_valid.set(0)
                _log.error("the config is broken, so the one before stays in use: %s", printable(str(error)))


def _version(path: Path | None) -> tuple[int, ...]:
    try:
        status = path.stat() if path else None
    except OSError:
        status = None
    return (status.st_ino, status.st_mtime_ns, status.st_size) if status else ()
