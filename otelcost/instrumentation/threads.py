"""Python starts a thread with an empty context, so its calls would escape the budget.

The official threading instrumentation would also re-parent every span of the application, and
does not cover ThreadPool. Outside a scope, these hooks leave the trace context alone.
"""

import inspect
import threading
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import copy_context
from functools import lru_cache, partial, wraps
from multiprocessing.pool import ThreadPool
from typing import Any

from otelcost.instrumentation.patches import Hooks, Method, Patches
from otelcost.instrumentation.scope import AWAITED, CURRENT, NOWHERE, Position

POOL_METHODS = ("apply_async", "map", "map_async", "starmap", "starmap_async", "imap", "imap_unordered")

_signature = lru_cache(32)(inspect.signature)


def _install(patches: Patches) -> None:
    patches.wrap(threading.Thread, "start", _starting)
    patches.wrap(ThreadPoolExecutor, "submit", _submitting)
    patches.wrap(Future, "add_done_callback", _calling_back)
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


def _calling_back(add: Method) -> Method:
    @wraps(add)
    def add_here(future: Future[Any], fn: Method) -> None:
        add(future, partial(Position.here().call, fn) if CURRENT.own.get() else fn)

    return add_here


def _dispatching(method: Method) -> Method:
    @wraps(method)
    def dispatch(pool: ThreadPool, func: Method, *args: Any, **kwargs: Any) -> Any:
        return dispatch_from_here(method, pool, partial(Position.here().call, func), *args, **kwargs)

    return dispatch


def dispatch_from_here(method: Method, pool: object, /, *args: Any, **kwargs: Any) -> Any:
    """A pool's own threads run its callbacks, and draw on the iterable of an `imap`."""
    is_lazy = method.__name__.startswith("imap")
    if not CURRENT.own.get() or not (is_lazy or method.__name__.endswith("_async")):
        return method(pool, *args, **kwargs)
    here, given = Position.here(), _signature(method).bind(pool, *args, **kwargs)
    for name in ("callback", "error_callback"):
        if given.arguments.get(name):
            given.arguments[name] = partial(here.call, given.arguments[name])
    if is_lazy:
        given.arguments["iterable"] = _drawn(here, iter(given.arguments["iterable"]))
    return method(*given.args, **given.kwargs)


def _drawn(position: Position, items: Iterator[Any]) -> Iterator[Any]:
    while (item := position.call(next, items, position)) is not position:
        yield item
