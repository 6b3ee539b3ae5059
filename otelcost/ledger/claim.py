"""A small file beside a ledger, which its one writer holds. It has room for a note when the disk is full."""

import fcntl
import os
import struct
from contextlib import suppress
from pathlib import Path

from otelcost.core.errors import OtelcostError
from otelcost.ledger.schema import CLAIM_FILE

Unwritten = dict[int, tuple[int, int]]  # awaited requests that the ledger could not take, with their times

_ENTRY = struct.Struct(">3Q")
_MOST_ENTRIES = 1024
_THE_REST = 1 << 62  # no request has this key


def _beside(ledger: Path) -> str:
    return os.path.realpath(ledger) + CLAIM_FILE


def unwritten(ledger: Path) -> Unwritten:
    with suppress(OSError, struct.error), open(_beside(ledger), "rb") as file:
        return {request: (first, last) for request, first, last in _ENTRY.iter_unpack(file.read()) if request}
    return {}


class Claim:
    def __init__(self, ledger: Path) -> None:
        self._path = _beside(ledger)
        try:
            self._file = self._locked()
            self.inherited = unwritten(ledger)  # from a writer that could not hand them on
            self.note(self.inherited)
        except BlockingIOError:
            raise InUseError(
                f"{ledger} is in use by a server or an import: stop that, or name another ledger and analyze both"
            ) from None
        except OSError as error:
            raise OtelcostError(
                f"cannot use {ledger} as a ledger ({error.strerror}): check the path, or name another"
            ) from None

    def note(self, requests: Unwritten) -> None:
        """In place, which needs no more of the disk."""
        entries = [(request, *times) for request, times in requests.items()]
        if rest := entries[_MOST_ENTRIES - 1 :]:
            entries[_MOST_ENTRIES - 1 :] = [(_THE_REST, min(each[1] for each in rest), max(each[2] for each in rest))]
        os.pwrite(
            self._file, b"".join(_ENTRY.pack(*each) for each in entries).ljust(_MOST_ENTRIES * _ENTRY.size, b"\0"), 0
        )
        self._is_empty = not requests

    def close(self) -> None:
        with suppress(OSError):
            if self._is_empty and os.path.samestat(os.fstat(self._file), os.stat(self._path)):
                os.remove(self._path)
        os.close(self._file)

    def _locked(self) -> int:
        while True:
            file = os.open(self._path, os.O_RDWR | os.O_CREAT, 0o666)
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except OSError:
                os.close(file)
                raise
            if os.fstat(file).st_nlink:  # else its last holder has just removed it
                return file
            os.close(file)


class InUseError(OtelcostError):
    pass
