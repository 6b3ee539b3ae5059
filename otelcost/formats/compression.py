"""gzip, zstd, xz and bzip2 as streams, refusing output that no real trace expands to."""

import io
import re
import zlib
from collections.abc import Callable, Iterator
from typing import IO, Any

from otelcost.formats import limits
from otelcost.formats.limits import UnreadableError

GZIP_MAGIC = b"\x1f\x8b"
ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"

_BZIP2 = re.compile(rb"BZh[1-9](?:1AY&SY|\x17rE8P\x90)")
_XZ_MAGICS = (b"\xfd7zXZ\0", b"]\0\0")  # and that of the older .lzma
_SUFFIXES = re.compile(r"(?:\.(?:gz|zst|xz|lzma|bz2))+$")

_BLOCK = 1 << 20
_ZSTD_STEP = 4096  # zstd expands by up to 32,768 times, so this bounds the output of one step


def is_compressed(head: bytes) -> bool:
    return head.startswith((GZIP_MAGIC, ZSTD_MAGIC, *_XZ_MAGICS)) or _BZIP2.match(head) is not None


def without_compression(name: str) -> str:
    return _SUFFIXES.sub("", name)


class _ExpansionError(UnreadableError):
    """Unlike damage, this leaves no last record that is worth salvaging."""


class Blocks(io.RawIOBase):
    """A stream made of blocks. If they fail, it ends there and keeps the failure, so that no data is lost."""

    def __init__(self, blocks: Iterator[bytes]) -> None:
        self._blocks = blocks
        self._rest = memoryview(b"")
        self.position = 0
        self.failure: UnreadableError | None = None

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        try:
            while not self._rest:
                self._rest = memoryview(next(self._blocks))
        except StopIteration:
            return 0
        except _ExpansionError:
            raise
        except UnreadableError as error:
            self.failure = error
            return 0
        size = min(len(buffer), len(self._rest))
        buffer[:size], self._rest = self._rest[:size], self._rest[size:]
        self.position += size
        return size


def blocks_of(stream: IO[bytes], head: bytes = b"") -> Iterator[bytes]:
    yield head
    yield from iter(lambda: stream.read(_BLOCK), b"")


def decompress(head: bytes, stream: IO[bytes]) -> Iterator[bytes]:
    """The output of a compressed stream, whose first bytes have been read as `head`."""
    source = Blocks(blocks_of(stream, head))
    if head.startswith((GZIP_MAGIC, ZSTD_MAGIC)):
        blocks = _gunzip(source) if head.startswith(GZIP_MAGIC) else _unzstd(source)
    else:
        blocks = _streams("xz" if head.startswith(_XZ_MAGICS) else "bzip2", source)
    return limited(blocks, lambda: source.position)


def limited(blocks: Iterator[bytes], packed: Callable[[], int], unpacked: list[int] | None = None) -> Iterator[bytes]:
    """`packed` gives the size that the blocks came from. The files of an archive share one count in `unpacked`."""
    size = unpacked or [0]
    for block in blocks:
        size[0] += len(block)
        if size[0] > limits.DECOMPRESSED_BYTES and size[0] > packed() * limits.COMPRESSION_RATIO:
            raise _ExpansionError(
                f"it expands past {limits.DECOMPRESSED_BYTES >> 20:,} MiB at over {limits.COMPRESSION_RATIO} to 1, "
                "which is the limit: if it is a real trace, decompress it first"
            )
        yield block


def decompress_message(message: bytes) -> bytes:
    output = bytearray()
    for block in decompress(message, io.BytesIO()):
        output += block
        if len(output) > limits.RECORD_BYTES:
            raise limits.too_large("the decompressed message")
    return bytes(output)


def _gunzip(source: Blocks) -> Iterator[bytes]:
    import gzip

    try:
        with gzip.open(source) as file:
            yield from iter(lambda: file.read1(_BLOCK), b"")
    except (EOFError, OSError, zlib.error) as error:
        raise _damaged("gzip", error) from None


def _streams(kind: str, source: Blocks) -> Iterator[bytes]:
    """The file readers of lzma and bz2 end quietly at a later stream that is damaged, so streams are followed here."""
    import bz2
    import lzma

    stream: Any = None
    data = b""
    try:
        while (stream and not stream.needs_input) or (data := data or source.read(_BLOCK)):
            if stream is None:
                if not (data := data.lstrip(b"\0")):  # padding
                    continue
                stream = lzma.LZMADecompressor() if kind == "xz" else bz2.BZ2Decompressor()
            yield stream.decompress(data, _BLOCK)
            data, stream = (stream.unused_data, None) if stream.eof else (b"", stream)
    except (OSError, lzma.LZMAError) as error:
        raise _damaged(kind, error) from None
    if stream:
        raise _damaged(kind, "it ends early")


def _unzstd(source: Blocks) -> Iterator[bytes]:
    import zstandard  # only needed for such files

    # zstandard's stream reader ends quietly on a cut-off frame, so frames are followed here.
    context = zstandard.ZstdDecompressor(max_window_size=1 << 31)
    frame, begun = context.decompressobj(), False
    try:
        while data := source.read(_ZSTD_STEP):
            while data:
                yield frame.decompress(data)
                data, begun = frame.unused_data, not frame.eof
                if frame.eof:
                    frame = context.decompressobj()
    except zstandard.ZstdError as error:
        raise _damaged("zstd", error) from None
    if begun:
        raise _damaged("zstd", "it ends early")


def _damaged(kind: str, cause: object) -> UnreadableError:
    return UnreadableError(f"the {kind} data is corrupt or cut off ({cause}): copy or export the file again")
