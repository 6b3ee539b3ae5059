"""A chat stream has no counts unless the request asks. We ask, and hide the extra chunk from the caller."""

from collections.abc import AsyncGenerator, AsyncIterator, Generator, Iterator
from contextlib import aclosing, closing
from typing import Any


def ask_for_usage(options: Any, body: dict[str, Any]) -> bool:
    """False for a request that says either way, which is left alone."""
    own = body.get("stream_options") or {}
    if "include_usage" in own or "stream_options" in (options.extra_json or ()):
        return False
    options.json_data = {**body, "stream_options": {**own, "include_usage": True}}
    return True


class _Sieve:
    """Many callers stop reading at the finish reason, so that chunk is held until the one after it has been read."""

    def __init__(self) -> None:
        self.held: list[Any] = []

    def passing(self, chunk: Any) -> list[Any]:
        ready, self.held = self.held, []
        choices = getattr(chunk, "choices", None)
        if choices or not getattr(chunk, "usage", None):
            is_last = isinstance(choices, list) and any(getattr(each, "finish_reason", None) for each in choices)
            (self.held if is_last else ready).append(chunk)
        return ready


def without_usage(chunks: Generator[Any]) -> Iterator[Any]:
    sieve = _Sieve()
    with closing(chunks):
        try:
            for chunk in chunks:
                yield from sieve.passing(chunk)
        except Exception:
            yield from sieve.held
            raise
        yield from sieve.held


async def async_without_usage(chunks: AsyncGenerator[Any]) -> AsyncIterator[Any]:
    sieve = _Sieve()
    async with aclosing(chunks):
        try:
            async for chunk in chunks:
                for each in sieve.passing(chunk):
                    yield each
        except Exception:
            for each in sieve.held:
                yield each
            raise
        for each in sieve.held:
            yield each
