"""Run a generator in a process of its own, at a lower priority than ingest. The process ends when its parent does."""

import asyncio
import os
import pickle
import sys
import threading
from collections.abc import AsyncGenerator, Callable, Iterator
from contextlib import suppress

from otelcost.core.errors import OtelcostError

_NICENESS = 5
_LENGTH_BYTES = 8


class BackgroundError(Exception):
    """The process died."""


async def in_background[T](work: Callable[[], Iterator[T]]) -> AsyncGenerator[T]:
    """What `work` yields. Both must pickle. Its OtelcostError is raised here."""
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-P", "-m", __name__),
        stdin=asyncio.subprocess.PIPE,
        stdout=asyncio.subprocess.PIPE,
        env=os.environ | {"OTELCOST_WORKERS": "1"},
        start_new_session=True,  # Ctrl-C is for the server, which stops this in its turn
    )
    assert process.stdin and process.stdout
    try:
        process.stdin.write(pickle.dumps(work))
        with suppress(asyncio.IncompleteReadError):
            while True:
                size = int.from_bytes(await process.stdout.readexactly(_LENGTH_BYTES))
                item = pickle.loads(await process.stdout.readexactly(size))
                if isinstance(item, OtelcostError):
                    raise item
                yield item
        if code := await process.wait():
            raise BackgroundError(f"its process ended with status {code}")
    finally:
        process.stdin.close()
        await process.communicate()


def _send(item: object) -> None:
    data = pickle.dumps(item)
    try:
        sys.stdout.buffer.write(len(data).to_bytes(_LENGTH_BYTES) + data)
        sys.stdout.buffer.flush()
    except BrokenPipeError:
        os._exit(0)


def _exit_with_parent() -> None:
    os.read(0, 1)
    os._exit(0)


def _main() -> None:
    with suppress(EOFError):
        work = pickle.load(sys.stdin.buffer)
        threading.Thread(target=_exit_with_parent, daemon=True).start()
        if sys.platform != "win32":
            os.nice(_NICENESS)
        try:
            for item in work():
                _send(item)
        except OtelcostError as error:
            _send(error)


if __name__ == "__main__":
    _main()
