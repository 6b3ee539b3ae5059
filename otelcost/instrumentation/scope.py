"""Which runs and role the running code belongs to, and how that follows it into other threads."""

import threading
from collections.abc import Callable, Hashable
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar, copy_context
from functools import cache, partial, wraps
from multiprocessing.pool import Pool, ThreadPool
from typing import Any, Protocol

from opentelemetry import context
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.trace import SpanContext

from otelcost.core.errors import Problem
from otelcost.dialects import names
from otelcost.instrumentation.faults import log
from otelcost.instrumentation.repeats import Counters


class Payer(Protocol):
    """A run, as the code inside it uses it."""

    dataset: str
    response_ids: Counters

    def check(self) -> None: ...
    def take(self, span: ReadableSpan) -> None: ...
    def lose(self, problem: Problem) -> None: ...
    def count(self, row: Hashable | None) -> None: ...


class Request(Protocol):
    """A paid request that has not been answered yet."""

    reply: Any

    def attempt(self) -> None: ...
    def retry(self, error: BaseException | None) -> None: ...


class Scope:
    __slots__ = ("cost_center", "labels", "last_span", "role", "runs")

    def __init__(self, runs: tuple[Payer, ...], cost_center: str, role: str = "") -> None:
        self.runs = runs  # outermost first: a call counts against them all
        self.cost_center = cost_center
        self.role = role
        self.labels = {names.COST_CENTER: cost_center, names.ROLE: role} if role else {names.COST_CENTER: cost_center}
        self.last_span: SpanContext | None = None  # the latest to end, which in a pipeline holds the answer


CURRENT: ContextVar[Scope | None] = ContextVar("otelcost.scope", default=None)
AWAITED: ContextVar[Request | None] = ContextVar("otelcost.exchange", default=None)
ENTERED: dict[Payer, int] = {}  # the runs whose block is open, each with its thread


def check_budgets() -> None:
    """Raise BudgetExceeded if a run around this code may spend no more."""
    if scope := CURRENT.get():
        for run in scope.runs:
            run.check()
    elif ENTERED:
        _warn_of_outsider()


def _warn_of_outsider() -> None:
    """Once a run. It may be another request of a server, or a worker that the run feeds through a queue."""
    for run, thread in ENTERED.copy().items():
        if thread != threading.get_ident() and ENTERED.pop(run, 0):
            log.warning(
                "otelcost run %r does not count the calls of thread %r, which began outside it: "
                "if they are the run's, make them inside `with run.active():`",
                run.dataset,
                threading.current_thread().name,
            )


class Position:
    """A scope together with its place in a trace, to be taken up in another thread or after a yield."""

    def __init__(self, scope: Scope | None, trace: context.Context | None) -> None:
        self._scope = scope
        self._trace = trace

    @classmethod
    def here(cls) -> Position:
        scope = CURRENT.get()
        return cls(scope, context.get_current() if scope else None)

    def enter(self) -> Callable[[], None]:
        """Returns the function that leaves again."""
        # Not ContextVar.reset, which refuses when an async generator is closed from another task.
        before = CURRENT.get()
        CURRENT.set(self._scope)
        token = None if self._trace is None else context.attach(self._trace)

        def leave() -> None:
            if token:
                context.detach(token)
            CURRENT.set(before)

        return leave

    def call(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        leave = self.enter()
        try:
            return function(*args, **kwargs)
        finally:
            leave()


@cache
def follow_threads() -> None:
    """Python starts a thread with an empty context, so its calls would escape the budget.

    The official threading instrumentation would also re-parent every span of the application, and
    does not cover ThreadPool. Outside a scope, these leave the trace context alone.
    """
    start = threading.Thread.start
    submit: Callable[..., Any] = ThreadPoolExecutor.submit

    @wraps(start)
    def start_here(thread: threading.Thread) -> None:
        if CURRENT.get():
            thread.run = partial(Position.here().call, thread.run)  # type: ignore[method-assign]
        start(thread)

    # A worker outlives the scope that started it, so each task brings its own, even an empty one.
    @wraps(submit)
    def submit_here(pool: ThreadPoolExecutor, task: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        here = Position.here()
        if AWAITED.get():  # the SDK's concurrent span processor starts spans in a pool
            task = partial(copy_context().run, task)
        return Position(None, None).call(submit, pool, partial(here.call, task), *args, **kwargs)

    threading.Thread.start = start_here  # type: ignore[method-assign, assignment]
    ThreadPoolExecutor.submit = submit_here  # type: ignore[method-assign, assignment]
    for name in ("apply_async", "map", "map_async", "starmap", "starmap_async", "imap", "imap_unordered"):
        setattr(ThreadPool, name, _bringing_scope(getattr(Pool, name)))


def _bringing_scope(method: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(method)
    def dispatch(pool: ThreadPool, func: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        return method(pool, partial(Position.here().call, func), *args, **kwargs)

    return dispatch
