"""A fork copies the runs of its process. In the child, each copy stands for its original."""

import os
import threading
from multiprocessing.process import BaseProcess
from typing import Protocol
from weakref import WeakSet

from otelcost.instrumentation.faults import contained
from otelcost.instrumentation.news import Address
from otelcost.instrumentation.remote import RemoteRun, remote_run
from otelcost.instrumentation.router import ROUTER
from otelcost.instrumentation.scope import ENTERED, Payer


class Forkable(Payer, Protocol):
    def notice(self, process: BaseProcess) -> None: ...
    def stand_for(self, original: RemoteRun) -> None: ...


OPEN: WeakSet[Forkable] = WeakSet()  # the runs of this process that have started and not ended

STARTING = threading.Lock()  # a fork must not copy the imports that a host is in the middle of

_addresses: dict[Forkable, Address | None] = {}


def _before() -> None:
    STARTING.acquire()
    with contained("let a forked process reach the run", vital=True):
        _addresses.update({run: run.address() for run in list(OPEN)})


def _in_child() -> None:
    ROUTER.forget()
    ENTERED.clear()
    OPEN.clear()
    for run, address in _addresses.items():
        if address:
            run.stand_for(remote_run(address))
    _after()


def _after() -> None:
    _addresses.clear()
    STARTING.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before, after_in_parent=_after, after_in_child=_in_child)
