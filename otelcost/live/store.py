"""The ledger as the event loop uses it. Requests that arrive during one sync to disk share the next."""

import asyncio
import logging
import sqlite3
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from pathlib import Path

from otelcost.core.times import SECOND
from otelcost.ledger import schema
from otelcost.ledger.awaited import Awaited
from otelcost.ledger.claim import Claim
from otelcost.ledger.health import Health
from otelcost.ledger.losses import LONGEST_WAIT, STRANGERS, Times
from otelcost.ledger.rows import Row
from otelcost.ledger.writer import LedgerWriter
from otelcost.live.refusals import Cause, RefusedError

_RETRY_SECONDS = 5
_UNHEALTHY_SECONDS = 60
_log = logging.getLogger(__name__)


class Store:
    def __init__(self, path: Path) -> None:
        self.path = path
        with ExitStack() as stack:
            claim = stack.enter_context(closing(Claim(path)))
            self.writer = stack.enter_context(closing(LedgerWriter(path)))
            self.health = stack.enter_context(closing(Health(path)))
            self._parts = stack.pop_all()
        self._awaited = Awaited(self.writer, claim)
        self.failure = ""  # why the last write failed, if it did
        self.notes = 0  # how many things besides rows have been put on record
        self._strangers = 0  # not yet on record
        self._strangers_noted_at = 0.0
        self._written_at = 0.0
        self._thread = ThreadPoolExecutor(1, "otelcost-ledger")
        self._waiting: list[tuple[Row, asyncio.Future[int]]] = []
        self._flushing: asyncio.Task[None] | None = None

    async def run[T](self, work: Callable[..., T], *args: object) -> T:
        """Call a method of `writer` on its thread."""
        return await asyncio.get_running_loop().run_in_executor(self._thread, work, *args)

    async def append(self, row: Row) -> int:
        """The row's id, once it is durable."""
        done: asyncio.Future[int] = asyncio.get_running_loop().create_future()
        self._waiting.append((row, done))
        if self._flushing is None or self._flushing.done():
            self._flushing = asyncio.create_task(self._flush())
        if batch := await asyncio.shield(done):
            return batch
        raise _unwritable(self.health.fault or self.failure)

    async def note_loss(self, cause: str, times: Times) -> None:
        try:
            await self.run(self.writer.note_loss, cause, times)
        except sqlite3.Error as error:
            raise _unwritable(error) from None
        self.notes += 1

    async def expect_again(self, request: int, times: Times) -> None:
        self._awaited.add(request, times)
        await self.run(self._awaited.save, bool(self.health.fault))
        self.notes += 1

    async def has_come(self, request: int) -> None:
        if self._awaited.remove(request):
            await self.run(self._awaited.save, bool(self.health.fault))
            self.notes += 1

    async def note_stranger(self) -> None:
        """At most one write a second, so that strangers cannot keep the disk busy."""
        self._strangers += 1
        if time.monotonic() - self._strangers_noted_at >= 1:
            await self.tidy()

    async def tidy(self) -> None:
        """Put on record what has been left for later."""
        self._strangers_noted_at = time.monotonic()
        await self.run(self._awaited.save, bool(self.health.check_place()))
        if requests := self._strangers:
            now, self._strangers = time.time_ns(), 0
            with suppress(sqlite3.Error):
                await self.run(self.writer.note_loss, STRANGERS, (now - LONGEST_WAIT - SECOND, now), requests)
            self.notes += 1

    def why_failing(self) -> str:
        """A failed write counts only for a while: senders stay away meanwhile, and only a write shows the recovery."""
        is_recent = time.monotonic() - self._written_at < _UNHEALTHY_SECONDS
        return self.health.check_place() or ("the ledger cannot be written" if self.failure and is_recent else "")

    def close(self) -> None:
        self._thread.shutdown()
        self._parts.close()

    def _append(self, rows: list[Row]) -> list[int]:
        """A row that has gone into a file that nobody can find is not acknowledged."""
        ids = [] if self.health.check_place() else self.writer.append(rows)
        return [0] * len(rows) if self.health.check_place() else ids

    async def _flush(self) -> None:
        while self._waiting:
            taken, self._waiting = self._waiting, []
            ids, failure = [0] * len(taken), ""
            try:
                ids = await self.run(self._append, [row for row, _ in taken])
            except (sqlite3.Error, MemoryError) as error:
                failure = str(error) or "out of memory"
                if schema.is_corruption(error):
                    self.health.note_damage()
            if self.failure and not failure:
                _log.info("%s can be written again", self.path)
            self.failure, self._written_at = failure, time.monotonic()
            for (_, done), batch in zip(taken, ids, strict=True):
                done.set_result(batch)


def _unwritable(cause: object) -> RefusedError:
    return RefusedError(Cause.UNAVAILABLE, f"the ledger cannot be written: {cause}", _RETRY_SECONDS)
