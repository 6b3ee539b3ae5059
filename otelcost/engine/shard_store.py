"""Where shards wait between the steps of a run."""

import tempfile
import weakref
from collections.abc import Iterator
from typing import IO

from otelcost.core.errors import OtelcostError
from otelcost.engine.shards import Shards


class ShardStore:
    """Holds `room` bytes in memory, and the rest in a temporary file."""

    def __init__(self, shards: int, room: int) -> None:
        self._parts: list[list[bytes | tuple[int, int]]] = [[] for _ in range(shards)]
        self._room = room
        self._file: IO[bytes] | None = None

    def __len__(self) -> int:
        return len(self._parts)

    def __getitem__(self, shard: int) -> list[bytes]:
        return [part if isinstance(part, bytes) else self._read(*part) for part in self._parts[shard]]

    def __iter__(self) -> Iterator[list[bytes]]:
        return (self[shard] for shard in range(len(self)))

    def add(self, parts: Shards) -> None:
        for shard, part in enumerate(parts):
            if part:
                self.put(shard, part)

    def append(self, part: bytes) -> int:
        """As a new shard, whose number it gives."""
        self._parts.append([])
        self.put(len(self) - 1, part)
        return len(self) - 1

    def put(self, shard: int, part: bytes) -> None:
        self._room -= len(part)
        self._parts[shard].append(part if self._room >= 0 else self._write(part))

    def drain(self, keep: bool = False) -> Iterator[list[bytes]]:
        """Each shard that is not empty, letting go of it on the way."""
        for shard in range(len(self)):
            if parts := self[shard]:
                if not keep:
                    self._parts[shard] = []
                yield parts

    def _write(self, part: bytes) -> tuple[int, int]:
        try:
            if self._file is None:
                self._file = tempfile.TemporaryFile()  # noqa: SIM115
                weakref.finalize(self, self._file.close)
            offset = self._file.seek(0, 2)
            self._file.write(part)
            self._file.flush()
        except OSError as error:
            raise OtelcostError(f"cannot write a temporary file ({error.strerror}): set TMPDIR") from None
        return offset, len(part)

    def _read(self, offset: int, size: int) -> bytes:
        assert self._file
        self._file.seek(offset)
        return self._file.read(size)
