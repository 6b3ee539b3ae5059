"""Python starts a thread with an empty context, so its calls would escape the budget.

The official threading instrumentation would also re-parent every span of the application, and
does not cover ThreadPool. Outside a scope, these hooks leave the trace context alone.
"""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from functools import partial, wraps
from multiprocessing.pool import ThreadPool
from typing import Any

from otelcost.instrumentation.patches import Hooks, Method, Patches
from otelcost.instrumentation.scope import AWAITED, CURRENT, NOWHERE, Position

POOL_METHODS = ("apply_async", "map", "map_async", "starmap", "starmap_async", "imap", "imap_unordered")


def _install(patches: Patches) -> None:
    patches.wrap(threading.Thread, "start", _starting)
    patches.wrap(ThreadPoolExecutor, "submit", _submitting)
    for name in POOL_METHODS:
        patches.wrap(ThreadPool, name, _dispatching)


THREADS = Hooks(_install)


def _starting(start: Method) -> Method:
    @wraps(start)
    def start_here(thread: Any) -> None:
        if CURRENT.own.get():
            thread.run = partial(_run_once, thread, Position.here(), thread.run)
        start(thread)

    return start_here


def _run_once(thread: Any, position: Position, run: Method) -> None:
    del thread.run  # so that a finished thread does not hold the hooks
    position.call(run)


def _submitting(submit: Method) -> Method:
    """A worker outlives the scope that started it, so each task brings its own, even an empty one."""

    @wraps(submit)
    def submit_here(pool: ThreadPoolExecutor, task: Method, /, *args: Any, **kwargs: Any) -> Any:
        here = Position.here()
        if AWAITED.get():  # the SDK's concurrent span processor starts spans in a pool
            task = partial(copy_context().run, task)
        return NOWHERE.call(submit, pool, partial(here.call, task), *args, **kwargs)

    return submit_here


def _dispatching(method: Method) -> Method:
    @wraps(method)
    def dispatch(pool: ThreadPool, func: Method, *args: Any, **kwargs: Any) -> Any:
        return method(pool, partial(Position.here().call, func), *args, **kwargs)

    return dispatch
