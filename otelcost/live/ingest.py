"""One request's way through the server: into the ledger, then downstream, and only then acknowledged."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

from google.protobuf.message import DecodeError

from otelcost.config.settings import Config
from otelcost.core.observations import Traces
from otelcost.dialects.observer import Observer
from otelcost.ledger import rows
from otelcost.live import exports, stamp_attributes
from otelcost.live.downstream import Send
from otelcost.live.exports import Export, Receipt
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
        self._observing = (labels, Observer(labels, rates.teachings))
        self._stamper.pricer = Pricer(rates)

    def close(self) -> None:
        self._thread.shutdown()
        self._stamper.close()

    async def accept(self, export: Export) -> Receipt:
        loop = asyncio.get_running_loop()
        body, traces, row, spans, receipt = await loop.run_in_executor(self._thread, self._read, export)
        if receipt.rejected:
            await self._store.note_loss(LOSSES[Cause.UNDECODABLE])
        batch = await self._store.append(row) if row.spans else None
        if self._send and export.signal != exports.TRACES:
            receipt = await self._send(body, export.signal)
        elif self._send and batch is not None:
            body = await loop.run_in_executor(self._thread, self._stamp, body, traces, batch)
            receipt = await self._send(body, export.signal)
        self._metrics.acknowledged(spans, receipt)
        return receipt

    async def refused(self, refusal: RefusedError) -> None:
        self._metrics.refused(refusal)
        if refusal.cause in LOSSES:
            await self._store.note_loss(LOSSES[refusal.cause])

    def _read(self, export: Export) -> tuple[bytes, Traces, rows.Row, int, Receipt]:
        if self._send:
            export = Export(as_protobuf(export), signal=export.signal)
        labels, observer = self._observing
        batches, receipt = exports.decode(export)
        traces = observer.observe(batches)
        row = rows.pack(traces, labels)
        row = row._replace(replies=rows.reply_keys(traces)) if self._send else row
        spans = sum(len(batch.spans) for batch in batches) if export.signal == exports.TRACES else 0
        return export.body, traces, row, spans, receipt

    def _stamp(self, body: bytes, traces: Traces, batch: int) -> bytes:
        try:
            return stamp_attributes.apply(self._stamper.stamps(traces, batch), body)
        except DecodeError:  # in a field that the bill does not read
            raise RefusedError(Cause.UNDECODABLE, "not valid OTLP, so it cannot be forwarded") from None
