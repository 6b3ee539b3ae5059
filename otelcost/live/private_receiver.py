"""A receiver for the spans of child processes."""

import asyncio
import os
import socket
import threading
from collections.abc import Callable, Coroutine, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, suppress
from functools import partial
from typing import Any, Self

from aiohttp import web

from otelcost.core.errors import Problem
from otelcost.core.spans import Batch
from otelcost.live import exports
from otelcost.live.access import LOOPBACK, Address
from otelcost.live.exports import Export, Receipt
from otelcost.live.http_receiver import http_receiver
from otelcost.live.intake import Intake
from otelcost.live.refusals import LOSSES, Cause, RefusedError

_ANY_PORT = Address(LOOPBACK, 0)
_HTTP2 = b"PRI "
_DRAIN_SECONDS = 10
_MOST_PROBLEMS = 20


class PrivateReceiver:
    """Takes OTLP over gRPC and HTTP on one free loopback port, for the length of a `with` block.

    `on_batches` is called on another thread, for one request at a time, and before the request is
    acknowledged: when a child has flushed its spans and exited, they have all been seen. Logs and
    metrics give only their usage. `problems` lists spans that were sent and could not be taken.

    `listening` is a socket to serve HTTP on too. Each of `answers` takes what is PUT to its name.
    """

    def __init__(
        self,
        on_batches: Callable[[list[Batch]], object] | None,
        listening: socket.socket | None = None,
        answers: Mapping[str, Callable[[bytes], bytes]] | None = None,
    ) -> None:
        self._on_batches = on_batches
        self._listening = listening
        self._routes = [web.put(f"/{name}", partial(_answer, each)) for name, each in (answers or {}).items()]
        self._problems: dict[str, None] = {}
        self._intake = Intake(self._accept, self._on_refusal)
        self._reader = ThreadPoolExecutor(1, "otelcost-read")
        self._stack = AsyncExitStack()
        self._connections: set[asyncio.Task[Any]] = set()
        self._grpc: Address | None = None
        self.endpoint = ""

    def __enter__(self) -> Self:
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="otelcost-receive", daemon=True)
        self._thread.start()
        self._run(self._start())
        return self

    def __exit__(self, *_: object) -> None:
        self._run(self._stop())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()
        self._reader.shutdown()

    @property
    def problems(self) -> list[Problem]:
        return [Problem("OTLP request", message) for message in list(self._problems)]

    def environment(self) -> dict[str, str]:
        """Variables to add to a child's environment, so that its SDK sends every span here, and soon."""
        variables = {
            "OTEL_EXPORTER_OTLP_ENDPOINT": self.endpoint,
            "OTEL_EXPORTER_OTLP_INSECURE": "true",
            "OTEL_SDK_DISABLED": "false",
            "OTEL_TRACES_EXPORTER": "otlp",
            "OTEL_TRACES_SAMPLER": "always_on",
            "OTEL_BSP_SCHEDULE_DELAY": "100",
            "OTEL_BSP_MAX_QUEUE_SIZE": "65536",
            "OTEL_BLRP_SCHEDULE_DELAY": "100",
        }
        # These outrank the general ones. They are set only if inherited, as HTTP needs a path that gRPC must not have.
        for signal in ("TRACES", "LOGS"):
            own = f"OTEL_EXPORTER_OTLP_{signal}_"
            protocol = os.environ.get(own + "PROTOCOL") or os.environ.get("OTEL_EXPORTER_OTLP_PROTOCOL")
            path = "" if protocol == "grpc" else f"/v1/{signal.lower()}"
            given = {own + "ENDPOINT": self.endpoint + path, own + "INSECURE": "true"}
            variables |= {name: value for name, value in given.items() if name in os.environ}
        if any(name.lower() in ("http_proxy", "https_proxy", "all_proxy", "grpc_proxy") for name in os.environ):
            direct = os.environ.get("no_proxy") or os.environ.get("NO_PROXY")
            if direct != "*":
                variables["no_proxy"] = variables["NO_PROXY"] = f"{direct},{LOOPBACK}" if direct else LOOPBACK
        return variables

    def _run(self, work: Coroutine[Any, Any, None]) -> None:
        asyncio.run_coroutine_threadsafe(work, self._loop).result()

    async def _start(self) -> None:
        self._starting_grpc = asyncio.Lock()
        self._http = await self._stack.enter_async_context(
            http_receiver(self._intake, self._listening or _ANY_PORT, self._routes)
        )
        self._door = await asyncio.start_server(self._connect, *_ANY_PORT)
        self.endpoint = f"http://{LOOPBACK}:{self._door.sockets[0].getsockname()[1]}"

    async def _stop(self) -> None:
        self._door.close()
        await self._intake.drain(_DRAIN_SECONDS)
        for connection in self._connections:
            connection.cancel()
        await asyncio.gather(*self._connections, return_exceptions=True)
        await self._stack.aclose()
        await self._loop.shutdown_default_executor()

    async def _connect(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        """A program picks its protocol in code and reads one variable for either, so one port must speak both."""
        self._connections.add(task := asyncio.current_task())  # type: ignore[arg-type]  # always within a task
        try:
            with suppress(OSError, EOFError, asyncio.CancelledError):
                head = await reader.readexactly(len(_HTTP2))
                address = await self._grpc_address() if head == _HTTP2 else self._http
                inner_reader, inner_writer = await asyncio.open_connection(*address)
                inner_writer.write(head)
                await asyncio.gather(_copy(reader, inner_writer), _copy(inner_reader, writer))
        finally:
            writer.close()
            self._connections.discard(task)

    async def _grpc_address(self) -> Address:
        async with self._starting_grpc:
            if self._grpc is None:
                from otelcost.live.grpc_receiver import grpc_receiver  # slow to import, and often not needed

                receiver = grpc_receiver(self._intake, _ANY_PORT)
                self._grpc = await self._stack.enter_async_context(receiver)
            return self._grpc

    async def _accept(self, export: Export) -> Receipt:
        return await self._loop.run_in_executor(self._reader, self._deliver, export)

    def _deliver(self, export: Export) -> Receipt:
        if not self._on_batches:
            raise RefusedError(Cause.FORBIDDEN, "this port takes no exports")
        batches, receipt = exports.decode(export)
        if receipt.rejected:
            self._note(receipt.message)
        try:
            self._on_batches(batches)
        except Exception as error:
            self._note(f"spans could not be recorded: {error}")
            raise
        return receipt

    async def _on_refusal(self, refusal: RefusedError) -> None:
        if refusal.cause in LOSSES or refusal.cause is Cause.UNAVAILABLE:  # a program that is ending may not try again
            self._note(str(refusal))

    def _note(self, message: str) -> None:
        if len(self._problems) < _MOST_PROBLEMS:
            self._problems[message] = None


async def _answer(answer: Callable[[bytes], bytes], request: web.Request) -> web.Response:
    return web.Response(body=answer(await request.content.read()))


async def _copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    try:
        with suppress(OSError):
            while data := await reader.read(1 << 20):
                writer.write(data)
                await writer.drain()
    finally:
        writer.close()
