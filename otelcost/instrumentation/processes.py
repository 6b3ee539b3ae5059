"""A run follows its work into other processes: each task, process and command is given a ticket to it."""

import atexit
import multiprocessing
import os
import re
import shlex
import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cache, partial, wraps
from multiprocessing.pool import Pool, ThreadPool
from multiprocessing.process import BaseProcess
from typing import Any

import msgspec

from otelcost.instrumentation import bystanders, clients, forks, providers
from otelcost.instrumentation.faults import contained
from otelcost.instrumentation.news import VARIABLE, Ticket
from otelcost.instrumentation.patches import Hooks, Method, Patches
from otelcost.instrumentation.remote import RemoteRun, scope_of, ticket_here, trace_of
from otelcost.instrumentation.scope import CURRENT, Position, Scope
from otelcost.instrumentation.threads import POOL_METHODS, THREADS, dispatch_from_here

_ENVIRONMENT_AT = 10  # among Popen's arguments
_POOLS = re.compile(r"multiprocessing\.pool|concurrent\.futures\.|.*loky")
_LOKY = ("loky.process_executor", "joblib.externals.loky.process_executor")
_STAY = ExitStack()
_kept: list[object] = []


def _install(patches: Patches) -> None:
    patches.wrap(BaseProcess, "start", _starting)
    patches.wrap(ProcessPoolExecutor, "submit", _dispatching)
    for name in POOL_METHODS:
        patches.wrap(Pool, name, _dispatching)
    patches.wrap(subprocess.Popen, "__init__", _opening)
    patches.wrap(os, "system", _in_a_shell)
    for kind in (BaseProcess, subprocess.Popen):
        patches.wrap(kind, "terminate", _dismissing)
    for module in _LOKY:
        PROCESSES.when_imported(module, partial(_follow_loky, module))


def _follow_loky(module: str, patches: Patches) -> None:
    with contained(f"hook {module}", vital=True):
        patches.wrap(sys.modules[module].ProcessPoolExecutor, "submit", _dispatching)


PROCESSES = Hooks(_install)


def hold_for_a_run() -> object:
    held = THREADS.hold(), PROCESSES.hold(), providers.SAMPLING.hold(), clients.CLIENTS.hold()
    with contained("join the tracer provider", vital=True):
        providers.join()
    return held


def _ticket() -> Ticket:
    with contained("let other processes reach the run", vital=True):
        return ticket_here()
    return Ticket()


def _as_text(ticket: Ticket) -> str:
    return msgspec.json.encode(ticket).decode()


def ticket_as_text() -> str:
    return _as_text(_ticket())


# In the process that has the run


def _starting(start: Method) -> Method:
    @wraps(start)
    def start_with_a_ticket(process: Any) -> None:
        # A pool ends its idle workers with a signal, which loses nothing.
        is_pooled = bool(_POOLS.match(getattr(getattr(process, "_target", None), "__module__", None) or ""))
        if (ticket := _ticket()).runs:
            process.run = partial(_visit, _as_text(ticket), not is_pooled, process.run)
            try:
                start(process)
            finally:
                del process.run
            bystanders.FOLLOWED[process] = ticket.runs
        else:
            start(process)
        for run in () if is_pooled else list(forks.OPEN):
            run.notice(process)

    return start_with_a_ticket


def _dispatching(method: Method) -> Method:
    @wraps(method)
    def dispatch(pool: object, /, *args: Any, **kwargs: Any) -> Any:
        # The pool's workers may belong to a run, so a task from outside brings an empty ticket.
        if isinstance(pool, ThreadPool) or not (CURRENT.runs() or bystanders.any_is_followed()):
            return method(pool, *args, **kwargs)
        task, *rest = args or [kwargs.pop("func")]
        return dispatch_from_here(method, pool, partial(_visit, ticket_as_text(), True, task), *rest, **kwargs)

    return dispatch


def _dismissing(terminate: Method) -> Method:
    @wraps(terminate)
    def on_purpose(process: Any) -> None:
        for run in CURRENT.runs():
            run.dismiss(process.pid or 0)
        terminate(process)

    return on_purpose


def _opening(initialise: Method) -> Method:
    @wraps(initialise)
    def with_a_ticket(process: object, /, *args: Any, **kwargs: Any) -> None:
        is_positional = len(args) > _ENVIRONMENT_AT
        given = args[_ENVIRONMENT_AT] if is_positional else kwargs.get("env")
        # The variable is set to nothing for a program that must stay out of the run.
        is_left_out = (given or {}).get(VARIABLE) == "" != os.environ.get(VARIABLE)
        if CURRENT.runs() and not is_left_out:
            environment = {**(os.environ if given is None else given), VARIABLE: ticket_as_text()}
            if is_positional:
                args = (*args[:_ENVIRONMENT_AT], environment, *args[_ENVIRONMENT_AT + 1 :])
            else:
                kwargs["env"] = environment
        initialise(process, *args, **kwargs)

    return with_a_ticket


def _in_a_shell(system: Method) -> Method:
    @wraps(system)
    def with_a_ticket(command: Any) -> Any:
        if CURRENT.runs() and os.name == "posix":
            command = f"export {VARIABLE}={shlex.quote(ticket_as_text())}; {os.fsdecode(command)}"
        return system(command)

    return with_a_ticket


# In the other process


@contextmanager
def _visiting(scope: Scope | None) -> Iterator[None]:
    with ExitStack() as stack:
        for run in scope.runs if scope else ():
            if isinstance(run, RemoteRun):
                stack.enter_context(run.visit())
        yield


def _visit(text: str, must_finish: bool, work: Method, /, *args: Any, **kwargs: Any) -> Any:
    ticket = msgspec.json.decode(text, type=Ticket)
    if (scope := scope_of(ticket)) and not _kept:
        _kept.append(hold_for_a_run())  # for the next task too
    CURRENT.of_the_process = None  # a fork has copied it
    with _visiting(scope if must_finish else None):
        return Position(scope, trace_of(ticket)).call(work, *args, **kwargs)


@cache
def join_the_parent() -> None:
    """If a run has started this program, all that it does is that run's."""
    if (text := os.environ.get(VARIABLE)) and not multiprocessing.parent_process() and not CURRENT.of_the_process:
        with contained(f"read {VARIABLE}", vital=True):
            join(text)


def join(ticket: str) -> bool:
    """Until `leave`, or the end of the program. False if there is no such run on this machine."""
    if scope := scope_of(msgspec.json.decode(ticket, type=Ticket)):
        _kept.append(hold_for_a_run())
        CURRENT.of_the_process = scope
        _STAY.enter_context(_visiting(scope))
        atexit.register(leave)
    return bool(scope)


def leave() -> None:
    _STAY.close()
