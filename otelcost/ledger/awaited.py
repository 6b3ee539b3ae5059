"""The requests that a server has asked to be sent again. Each is a doubt until it comes."""

import sqlite3
import threading
from contextlib import suppress

from otelcost.ledger.claim import Claim
from otelcost.ledger.losses import Times
from otelcost.ledger.writer import LedgerWriter


class Awaited:
    """`add` and `remove` are for any thread, and `save` for the writer's."""

    def __init__(self, writer: LedgerWriter, claim: Claim) -> None:
        self._writer, self._claim = writer, claim
        self._unsaved: dict[int, Times | None] = dict(claim.inherited)
        self._requests = set(claim.inherited)
        with suppress(sqlite3.Error):
            self._requests |= writer.awaited()
        self._lock = threading.Lock()

    def add(self, request: int, times: Times) -> None:
        with self._lock:
            self._requests.add(request)
            self._unsaved[request] = times

    def remove(self, request: int) -> bool:
        with self._lock:
            if is_known := request in self._requests:
                self._requests.remove(request)
                self._unsaved[request] = None
        return is_known

    def save(self, is_lost: bool = False) -> None:
        """What the ledger cannot take goes into the claim, as does everything while the ledger itself `is_lost`."""
        with self._lock:
            taken = dict(self._unsaved)
        if not taken:
            return
        with suppress(sqlite3.Error):
            self._writer.set_awaited(taken)
            with self._lock:
                for request, times in () if is_lost else taken.items():
                    if self._unsaved[request] == times:
                        del self._unsaved[request]
        with self._lock:
            left = {request: times for request, times in self._unsaved.items() if times}
        with suppress(OSError):
            self._claim.note(left)
