"""Files behind URLs, through fsspec. Every failure comes out as an OSError, as a local file's would."""

import io
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import IO, Any

from otelcost.core.errors import OtelcostError

_URL = re.compile(r"(?:\w+::)*[a-z][a-z0-9+.-]+://", re.IGNORECASE)
_SECRETS = re.compile(r"(?<=://)[^/@\s]*:[^/@\s]*@|\?[^/=\s]+=\S*")  # a password, or a signed query
_WEB = ("http://", "https://")
_VERSIONS = ("ETag", "etag", "generation", "LastModified", "last_modified", "mtime")
_EXTRAS = {"s3": "s3", "s3a": "s3", "gs": "gcs", "gcs": "gcs"}


def is_url(path: str) -> bool:
    return "://" in path and _URL.match(path) is not None


def without_secrets(text: str) -> str:
    return _SECRETS.sub("", text)


def list_files(url: str) -> list[tuple[str, int | None, bool, str]]:
    """For each file at, under or matching a URL: its URL, its size, whether it was searched for, and its version."""
    files, path = _locate(url)
    with _as_os_errors():
        files.invalidate_cache()  # fsspec keeps listings for the life of the process
        if url.startswith(_WEB):  # a web server has no folders, and may not honour ranges
            return [(url, None, False, "")]
        is_pattern = bool(re.search(r"[*?\[]", path)) and not files.exists(path)
        found: dict[str, Any] = files.glob(path, detail=True) if is_pattern else {path: files.info(path)}
        if not found:
            raise FileNotFoundError
        listed = []
        for name, details in sorted(found.items()):
            inside = files.find(name, detail=True) if details["type"] == "directory" else {name: details}
            for each, about in sorted(inside.items()):
                if "/." not in each.removeprefix(name.rstrip("/")) and not each.endswith("/"):
                    stamps = [str(about[key]) for key in _VERSIONS if about.get(key)]
                    version = " ".join([str(about["size"]), *stamps]) if stamps else ""
                    listed.append((_beside(url, path, each, files), about["size"], is_pattern or each != path, version))
        return listed


def fetch(urls: Iterable[str]) -> dict[str, bytes]:
    """Small files, all asked for at once. One that fails is left out, so that opening it says why."""
    by_store: dict[Any, dict[str, str]] = defaultdict(dict)
    fetched: dict[str, bytes] = {}
    with suppress(OSError), _as_os_errors():
        for url in urls:
            files, path = _locate(url)
            by_store[files][path] = url
        for files, paths in by_store.items():
            whole = [None] * len(paths)
            contents = files.cat_ranges(list(paths), whole, whole, on_error="return")
            fetched |= {url: data for url, data in zip(paths.values(), contents, strict=True) if type(data) is bytes}
    return fetched


def open_url(url: str, block_size: int) -> IO[bytes]:
    files, path = _locate(url)
    with _as_os_errors():
        file = files.open(path, "rb", block_size=0 if url.startswith(_WEB) else block_size)
    return io.BufferedReader(_File(file))


def _beside(url: str, path: str, name: str, files: Any) -> str:
    """The URL of another file in the same store, keeping any host, login or outer archive that `url` has."""
    before, found, after = url.rpartition(path.rstrip("/") or "://")
    if not found:
        return str(files.unstrip_protocol(name))
    return before + ("://" if found == "://" else "") + name + after.lstrip("/")


def _locate(url: str) -> tuple[Any, str]:
    scheme = url.partition("://")[0].lower()
    try:
        import fsspec

        files, path = fsspec.url_to_fs(url)
    except ImportError as error:
        extra = _EXTRAS.get(scheme, "remote")
        need = f"otelcost's `{extra}` extra" if extra != "remote" or error.name == "fsspec" else f"more: {error}"
        raise OtelcostError(f"{without_secrets(url)}: reading {scheme}:// needs {need}") from None
    except Exception as error:  # some stores connect at once
        raise OSError(without_secrets(str(error))) from None
    return files, path


@contextmanager
def _as_os_errors() -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise FileNotFoundError(2, "No such file or folder") from None
    except Exception as error:  # each store has its own errors
        raise OSError(without_secrets(str(error) or type(error).__name__)) from None


class _File(io.RawIOBase):
    def __init__(self, file: Any) -> None:
        self._file = file

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return bool(self._file.seekable())

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        return int(self._file.seek(offset, whence))

    def tell(self) -> int:
        return int(self._file.tell())

    def readinto(self, buffer: Any) -> int:
        with _as_os_errors():
            data = self._file.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def close(self) -> None:
        self._file.close()
        super().close()
