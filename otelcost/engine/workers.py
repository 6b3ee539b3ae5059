"""Where tasks run: in this process for small input, else in one process for each core."""

import gc
import os
import signal
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any, Protocol

from otelcost.core.errors import OtelcostError

if TYPE_CHECKING:
    from concurrent.futures import Executor, Future


_MOST_WORKERS = 16
_PIPE_BYTES = 1 << 20


class Map(Protocol):
    """Like `map`: lazy, and in order."""

    def __call__[A, T](self, task: Callable[[A], T], inputs: Iterable[A], /) -> Iterator[T]: ...


def worker_count() -> int:
    if chosen := os.environ.get("OTELCOST_WORKERS"):
        if not chosen.isdecimal() or not int(chosen):
            raise OtelcostError(f"OTELCOST_WORKERS is {chosen!r}: use a whole number from 1")
        return int(chosen)
    if "multiprocessing" in sys.modules and sys.modules["multiprocessing"].current_process().daemon:
        return 1  # a daemon process may not have children
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, _MOST_WORKERS)


@contextmanager
def workers(count: int) -> Iterator[Map]:
    if count == 1:
        yield map
        return
    from concurrent.futures import BrokenExecutor

    pool = _pool(count)
    _widen_pipes(pool)

    def in_pool[A, T](task: Callable[[A], T], inputs: Iterable[A], /) -> Iterator[T]:
        # Executor.map would read all of the input before it gave the first result.
        running: deque[Future[T]] = deque()
        for each in inputs:
            running.append(pool.submit(task, each))
            if len(running) > 2 * count:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()

    try:
        yield in_pool
    except BrokenExecutor:
        raise OtelcostError("a worker process died, likely out of memory: set OTELCOST_WORKERS lower") from None
    finally:
        pool.shutdown()


def _pool(count: int) -> Executor:
    import multiprocessing
    from concurrent.futures import ProcessPoolExecutor

    if sys.platform == "linux" and _is_one_thread():
        # Forking saves the imports, and is safe while there is only one thread.
        return ProcessPoolExecutor(count, multiprocessing.get_context("fork"), initializer=_start_worker)
    # Unlike multiprocessing's spawn, loky never runs the caller's script again, so it needs no main guard.
    import loky

    pool: Executor = loky.ProcessPoolExecutor(count, initializer=_start_worker)
    return pool


def _is_one_thread() -> bool:
    with suppress(OSError):
        return len(os.listdir("/proc/self/task")) == 1  # `threading` does not know those of Arrow or gRPC
    return False


def _widen_pipes(pool: Any) -> None:
    """Through a 64 KiB pipe, a worker waits for this process dozens of times a task. Only Linux can widen one."""
    with suppress(ImportError, AttributeError, OSError):
        import fcntl

        for queue in (pool._call_queue, pool._result_queue):
            fcntl.fcntl(queue._writer, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)


def _start_worker() -> None:
    gc.disable()  # tasks make no cycles
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent reports Ctrl-C, once
    threading.Thread(target=_end_with_the_parent, daemon=True).start()


def _end_with_the_parent() -> None:
    """An orphan would wait for ever, and hold on to the ledger that the parent had claimed."""
    from multiprocessing import parent_process

    if (parent := parent_process()) and parent.sentinel is not None:
        parent.join()
        os._exit(1)
