"""Worker processes that were started outside a run. It cannot reach them, and they may be doing its work."""

import multiprocessing
import os
import threading
from collections.abc import Sequence
from contextlib import suppress
from multiprocessing.process import BaseProcess
from weakref import WeakKeyDictionary

from otelcost.core.errors import Problem
from otelcost.instrumentation.news import Address
from otelcost.instrumentation.scope import Payer

FOLLOWED: WeakKeyDictionary[BaseProcess, list[Address]] = WeakKeyDictionary()  # with the runs that started them


def any_is_followed() -> bool:
    return any(map(_is_followed, list(FOLLOWED)))


def _is_followed(process: BaseProcess) -> bool:
    return any(os.path.isdir(run.folder) for run in FOLLOWED.get(process, ()))


def _is_anothers(process: BaseProcess, outer: Sequence[Payer]) -> bool:
    """Whether an open run beside this one has started it. One around this one may have done so for it."""
    if not _is_followed(process):
        return False
    around = [run.address() for run in outer]
    return any(run not in around and os.path.isdir(run.folder) for run in FOLLOWED[process])


class Bystanders:
    """Those that are there now. Pools are not among them, since each of their tasks brings its own ticket."""

    def __init__(self, outer: Sequence[Payer]) -> None:
        self._outer = outer
        self._effort = {
            (process.name, process.pid): _effort(process.pid)
            for process in multiprocessing.active_children()
            if not _is_anothers(process, outer) and not _only_serves(process)
        }

    def notice(self, process: BaseProcess, started_by: Sequence[Payer]) -> None:
        """One that has just been started outside the run. Starting is work already."""
        if all(run in self._outer for run in started_by) and not _only_serves(process):
            self._effort[process.name, process.pid] = "none yet"

    def problems(self) -> list[Problem]:
        return [
            Problem(
                "a worker process",
                f"the process {name} was started outside the run and has been at work during it, so calls may be "
                "missing: start it inside the run, or use a Pool or a ProcessPoolExecutor",
            )
            for (name, pid), before in self._effort.copy().items()
            if _effort(pid) != before
        ]


def _only_serves(process: BaseProcess) -> bool:
    if any(kind in process.name for kind in ("PoolWorker-", "LokyProcess-", "Manager-")):
        return True
    managers = (each for each in threading.enumerate() if type(each).__module__ == "concurrent.futures.process")
    return any(process.pid in (getattr(each, "processes", None) or ()) for each in managers)


def _effort(pid: int | None) -> object:
    """It changes whenever the process runs."""
    import psutil

    with suppress(psutil.Error):
        process = psutil.Process(pid)
        return process.cpu_times()[:2], process.num_ctx_switches()
    return None
