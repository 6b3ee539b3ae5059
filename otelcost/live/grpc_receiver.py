"""OTLP over gRPC."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Any

import grpc

from otelcost.core.errors import OtelcostError
from otelcost.live import access, replies
from otelcost.live.access import Address, Tls
from otelcost.live.exports import METRICS, MOST_BYTES, SIGNALS, Export
from otelcost.live.glimpse import HEAD_BYTES, UNSEEN, Glimpse
from otelcost.live.intake import MOST_REQUESTS, Intake, Place
from otelcost.live.refusals import Cause, RefusedError

_LAST_SECONDS = 0.5  # a sender's clock runs out a little before ours
_OPTIONS = [
    ("grpc.max_receive_message_length", MOST_BYTES),
    ("grpc.so_reuseport", 0),  # else a second server would silently take half of the spans
]


@asynccontextmanager
async def grpc_receiver(
    intake: Intake, address: Address, token: str | None = None, tls: Tls | None = None
) -> AsyncIterator[Address]:
    """Serve the three signals. Gives the address that was bound."""
    loop = asyncio.get_running_loop()

    # On the wire a unary call is a stream of one. Read as a stream, it can be refused before it is in memory.
    def export(signal: str, messages: Iterator[bytes], context: grpc.ServicerContext) -> bytes:
        glimpse = None
        try:
            access.check_token(token, str(dict(context.invocation_metadata()).get("authorization", "")))
            with intake.place(context.cancel) as place:
                body = _message(messages, context, place)
                glimpse = Glimpse(body[:HEAD_BYTES], len(body))
                intake.reserve(place, len(body))
                with intake.admit(place):
                    accepting = intake.accept(Export(body, signal=signal, glimpse=glimpse))
                    receipt = asyncio.run_coroutine_threadsafe(accepting, loop).result()
        except RefusedError as error:
            error.glimpse = None if signal == METRICS else UNSEEN if error.cause is Cause.TOO_LARGE else glimpse
            refusal = asyncio.run_coroutine_threadsafe(intake.refuse(error), loop).result()
            status = replies.status(refusal)
            # The Collector reads the hint from the status, and the Python exporter from a key of its own.
            hints = [("google.rpc.retryinfo-bin", each.value) for each in status.details]
            context.set_trailing_metadata((("grpc-status-details-bin", status.SerializeToString()), *hints))
            context.abort(grpc.StatusCode[refusal.cause.grpc], status.message)
        return replies.acceptance(receipt).SerializeToString()

    methods: dict[str, Any] = {
        replies.GRPC_SERVICES[each]: grpc.stream_unary_rpc_method_handler(partial(export, each)) for each in SIGNALS
    }
    handlers = [grpc.method_handlers_generic_handler(name, {"Export": method}) for name, method in methods.items()]
    # The spare threads are there to refuse, and to wait for slow senders.
    server = grpc.server(ThreadPoolExecutor(4 * MOST_REQUESTS, "otelcost-grpc"), handlers, options=_OPTIONS)
    try:
        if tls:
            credentials = grpc.ssl_server_credentials([(tls.key.read_bytes(), tls.certificate.read_bytes())])
            port = server.add_secure_port(str(address), credentials)
        else:
            port = server.add_insecure_port(str(address))
    except RuntimeError:
        raise OtelcostError(f"cannot listen on {address}: it may be in use. Choose another with --grpc") from None
    server.start()
    try:
        yield Address(address.host, port)
    finally:
        await asyncio.to_thread(server.stop(grace=1).wait)


def _message(messages: Iterator[bytes], context: grpc.ServicerContext, place: Place) -> bytes:
    """gRPC refuses some messages itself, and here that looks just like a sender that has gone. Both lose spans."""
    with suppress(StopIteration, grpc.RpcError):
        return next(messages)
    if place.is_dropped or context.time_remaining() < _LAST_SECONDS:
        raise RefusedError(Cause.UNAVAILABLE, "the message did not arrive in time: try again")
    raise RefusedError(
        Cause.TOO_LARGE, f"a gRPC message was over {MOST_BYTES >> 20} MiB, compressed with other than gzip, or cut off"
    )
