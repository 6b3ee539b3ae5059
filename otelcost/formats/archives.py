"""The files in a zip or tar archive, one after another."""

import zlib
from collections.abc import Iterator
from contextlib import ExitStack
from typing import IO, NamedTuple

from otelcost.formats.compression import Blocks, blocks_of, limited
from otelcost.formats.limits import UnreadableError

_ZIP = (b"PK\x03\x04", b"PK\x05\x06")


class Member(NamedTuple):
    """It can be read only until the next one is asked for."""

    name: str
    blocks: Iterator[bytes]


def is_archive(head: bytes) -> bool:
    return head.startswith(_ZIP) or head[257:265] in (b"ustar\x0000", b"ustar  \0")


def members(head: bytes, stream: IO[bytes]) -> Iterator[Member]:
    """As in a folder, hidden entries are left out."""
    for name, blocks in (_of_zip if head.startswith(_ZIP) else _of_tar)(head, stream):
        if not any(part.startswith((".", "__MACOSX")) and part.strip(".") for part in name.split("/")):
            yield Member(name, blocks)


def _of_tar(head: bytes, stream: IO[bytes]) -> Iterator[Member]:
    import tarfile

    def read(file: IO[bytes]) -> Iterator[bytes]:
        try:
            yield from blocks_of(file)
        except tarfile.TarError as error:
            raise _damaged("tar", error) from None

    source = Blocks(blocks_of(stream, head))
    try:
        with tarfile.open(fileobj=source, mode="r|") as archive:
            for entry in archive:
                if entry.isfile() and (file := archive.extractfile(entry)):
                    yield Member(entry.name, limited(read(file), lambda: source.position))
            # tarfile ends quietly at a header that is cut off or corrupt. A whole archive ends in empty blocks.
            end = archive.fileobj.read(tarfile.BLOCKSIZE)
            has_more = any(block.strip(b"\0") for block in iter(lambda: archive.fileobj.read(1 << 16), b""))
    except tarfile.TarError as error:
        raise _damaged("tar", error) from None
    if end != bytes(tarfile.BLOCKSIZE) or has_more:
        raise _damaged("tar", "it does not end as it should")


def _of_zip(head: bytes, stream: IO[bytes]) -> Iterator[Member]:
    import lzma
    import shutil
    import tempfile
    import zipfile

    # RuntimeError is for a password, and NotImplementedError for a method of compression.
    faults = (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, OSError, RuntimeError, ValueError)

    def read(archive: zipfile.ZipFile, entry: zipfile.ZipInfo) -> Iterator[bytes]:
        try:
            with archive.open(entry) as file:
                yield from blocks_of(file)
        except faults as error:
            raise _damaged("zip", "it needs a password" if entry.flag_bits & 1 else error) from None

    with ExitStack() as stack:
        if not stream.seekable():  # its index is at its end
            held = stack.enter_context(tempfile.TemporaryFile())
            held.write(head)
            shutil.copyfileobj(stream, held)
            stream = held
        try:
            archive = stack.enter_context(zipfile.ZipFile(stream))
        except faults as error:
            raise _damaged("zip", error) from None
        packed = sum(entry.compress_size for entry in archive.infolist())
        unpacked = [0]
        for entry in archive.infolist():
            if not entry.is_dir():
                yield Member(entry.filename, limited(read(archive, entry), lambda: packed, unpacked))
        if min((entry.header_offset for entry in archive.infolist()), default=0):
            raise _damaged("zip", "it starts with data that its index does not list")


def _damaged(kind: str, cause: object) -> UnreadableError:
    return UnreadableError(f"the {kind} archive cannot be read ({cause}): copy it again, or unpack it first")
