"""One request's way through the server: into the ledger, then downstream, and only then acknowledged."""

import asyncio
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from google.protobuf.message import DecodeError

from otelcost.config.settings import Config
from otelcost.core.observations import Traces
from otelcost.core.times import is_dated
from otelcost.dialects.observer import Observer
from otelcost.ledger import rows
from otelcost.live import exports, stamp_attributes
from otelcost.live.downstream import Send
from otelcost.live.exports import Export, Receipt
from otelcost.live.glimpse import UNSEEN
from otelcost.live.metrics import Metrics
from otelcost.live.refusals import LOSSES, Cause, RefusedError
from otelcost.live.stamps import Stamper
from otelcost.live.store import Store
from otelcost.live.transcode import as_protobuf
from otelcost.pricing.pricer import Pricer
from otelcost.pricing.rates import RateTable


class Ingest:
    def __init__(self, store: Store, send: Send | None, metrics: Metrics) -> None:
        self._store = store
        self._send = send
        self._metrics = metrics
        self._stamper = Stamper(store.path, store.writer.last_id, Pricer(RateTable()))
        # Off the event loop, so that a large request does not hold up health checks. The caches are for one thread.
        self._thread = ThreadPoolExecutor(1, "otelcost-decode")

    def configure(self, config: Config, rates: RateTable) -> None:
        labels = config.kept_labels()
        self._observing = (labels, Observer(labels, rates.teachings, to_store=True))
        self._keys_noted = 0
        self._stamper.pricer = Pricer(rates)

    def close(self) -> None:
        self._thread.shutdown()
        self._stamper.close()

    async def accept(self, export: Export) -> Receipt:
        loop = asyncio.get_running_loop()
        body, traces, row, spans, receipt = await loop.run_in_executor(self._thread, self._read, export)
        glimpse = export.glimpse or UNSEEN
        try:
            if receipt.rejected:
                await self._store.note_loss(LOSSES[Cause.UNDECODABLE], glimpse.times(time.time_ns()))
            batch = await self._store.append(row._replace(request=glimpse.key)) if row.spans else None
        except RefusedError as refusal:
            starts = [seen.start for observations in traces.values() for seen in observations]
            if starts and all(map(is_dated, starts)) and not receipt.rejected:
                refusal.times = min(starts), max(starts)
            raise
        await self._store.has_come(glimpse.key)
        await self._note_keys()
        if self._send and export.signal != exports.TRACES:
            receipt = await self._send(body, export.signal)
        elif self._send and batch is not None:
            body = await loop.run_in_executor(self._thread, self._stamp, body, traces, batch)
            receipt = await self._send(body, export.signal)
        self._metrics.acknowledged(spans, receipt)
        return receipt

    async def refused(self, refusal: RefusedError) -> None:
        self._metrics.refused(refusal)
        if refusal.cause is Cause.UNAUTHENTICATED:
            await self._store.note_stranger()
        elif refusal.glimpse and (refusal.times or refusal.may_lose_calls):
            times = refusal.times or refusal.glimpse.times(time.time_ns())
            try:
                if refusal.cause in LOSSES:
                    await self._store.note_loss(LOSSES[refusal.cause], times)
                    await self._store.has_come(refusal.glimpse.key)
            except RefusedError:
                await self._store.expect_again(refusal.glimpse.key, times)
                raise
            if refusal.cause is Cause.UNAVAILABLE:
                await self._store.expect_again(refusal.glimpse.key, times)

    async def _note_keys(self) -> None:
        seen = self._observing[1].other_keys
        if len(seen) > self._keys_noted:
            self._keys_noted = len(keys := seen.copy())
            with suppress(sqlite3.Error):
                await self._store.run(self._store.writer.note_keys, keys)

    def _read(self, export: Export) -> tuple[bytes, Traces, rows.Row, int, Receipt]:
        if self._send:
            export = Export(as_protobuf(export), signal=export.signal)
        labels, observer = self._observing
        batches, receipt = exports.decode(export)
        traces = observer.observe(batches)
        row = rows.pack(traces, labels, observer.teachings)
        row = row._replace(replies=rows.reply_keys(traces)) if self._send else row
        spans = sum(len(batch.spans) for batch in batches) if export.signal == exports.TRACES else 0
        return export.body, traces, row, spans, receipt

    def _stamp(self, body: bytes, traces: Traces, batch: int) -> bytes:
        try:
            return stamp_attributes.apply(self._stamper.stamps(traces, batch), body)
        except DecodeError:  # in a field that the bill does not read
            raise RefusedError(Cause.UNDECODABLE, "not valid OTLP, so it cannot be forwarded") from None
