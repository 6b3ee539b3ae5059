"""What both transports share: the bound on work in hand, and the account of what was refused."""

import asyncio
import logging
import threading
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from otelcost.live.exports import MOST_BYTES, Export, Receipt
from otelcost.live.refusals import Cause, RefusedError

MOST_REQUESTS = 64
MOST_HELD_BYTES = 2 * MOST_BYTES

_STALLED_SECONDS = 2
_log = logging.getLogger(__name__)


@dataclass(eq=False)
class Place:
    """One request's."""

    drop: Callable[[], object]  # stops waiting for the rest of it
    is_in_time: bool  # for a server that is stopping
    held: int = 0
    heard: float = field(default_factory=time.monotonic)
    is_dropped: bool = False


class Intake:
    """Admits requests while there is room. A sender that stalls gives way to the others. Safe in any thread."""

    def __init__(
        self, accept: Callable[[Export], Awaitable[Receipt]], on_refusal: Callable[[RefusedError], Awaitable[None]]
    ) -> None:
        self._accept = accept
        self._on_refusal = on_refusal
        self.requests = 0  # that have arrived whole
        self._arriving: set[Place] = set()
        self._bytes = 0
        self._is_open = True
        self._lock = threading.Lock()

    @contextmanager
    def place(self, drop: Callable[[], object]) -> Iterator[Place]:
        with self._lock:
            if len(self._arriving) >= MOST_REQUESTS:
                self._drop_the_stalled()
            self._arriving.add(place := Place(drop, self._is_open))
        try:
            yield place
        finally:
            with self._lock:
                self._arriving.discard(place)
                self._bytes -= place.held

    def reserve(self, place: Place, size: int) -> None:
        """Room for more of a request's bytes."""
        with self._lock:
            place.heard = time.monotonic()
            if self._bytes + size > MOST_HELD_BYTES:
                self._drop_the_stalled()
            if self._bytes + size > MOST_HELD_BYTES:
                raise RefusedError(Cause.UNAVAILABLE, "too much data is in hand: try again")
            self._bytes += size
            place.held += size

    @contextmanager
    def admit(self, place: Place) -> Iterator[None]:
        """For a request that has arrived whole."""
        with self._lock:
            self._arriving.discard(place)
            if not place.is_in_time:
                raise RefusedError(Cause.UNAVAILABLE, "the server is shutting down: try again")
            if self.requests >= MOST_REQUESTS:
                raise RefusedError(Cause.UNAVAILABLE, "too many requests are in hand: try again")
            self.requests += 1
        try:
            yield
        finally:
            with self._lock:
                self.requests -= 1

    async def accept(self, export: Export) -> Receipt:
        try:
            return await self._accept(export)
        except RefusedError:
            raise
        except Exception as error:
            # Senders drop their spans on a 500, and the fault is ours.
            _log.exception("a request could not be handled")
            raise RefusedError(Cause.UNAVAILABLE, f"internal error: {type(error).__name__}") from error

    async def refuse(self, refusal: RefusedError) -> RefusedError:
        """What to answer. A loss that cannot be put on record is not made final."""
        try:
            await self._on_refusal(refusal)
        except RefusedError as instead:
            return instead
        return refusal

    async def drain(self, seconds: float) -> None:
        """Admit nothing more, and wait for the requests in hand."""
        self._is_open = False
        deadline = time.monotonic() + seconds
        while self._is_busy() and time.monotonic() < deadline:
            await asyncio.sleep(0.01)

    def _is_busy(self) -> bool:
        with self._lock:
            self._drop_the_stalled()
            return bool(self.requests) or any(place.is_in_time for place in self._arriving)

    def _drop_the_stalled(self) -> None:
        for place in [each for each in self._arriving if time.monotonic() - each.heard > _STALLED_SECONDS]:
            self._arriving.remove(place)
            self._bytes -= place.held
            place.held, place.is_dropped = 0, True
            place.drop()
