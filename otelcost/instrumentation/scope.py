"""Which runs and role the running code belongs to."""

import threading
from collections.abc import Callable, Hashable, Mapping
from contextvars import ContextVar
from typing import Any, Protocol

from opentelemetry import context
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.trace import SpanContext

from otelcost.core.errors import Problem
from otelcost.dialects import names
from otelcost.instrumentation.faults import log
from otelcost.instrumentation.news import Address


class Payer(Protocol):
    """A run, as the code inside it uses it. It may be in another process."""

    dataset: str
    refusals: int

    def check(self) -> None: ...
    def begin(self, span: ReadableSpan) -> None: ...
    def take(self, span: ReadableSpan) -> None: ...
    def lose(self, problem: Problem) -> None: ...
    def count(self, row: Hashable | None) -> None: ...
    def times_seen(self, key: str, here: int) -> int: ...
    def dismiss(self, pid: int) -> None: ...
    def address(self) -> Address | None: ...


class Request(Protocol):
    """A paid request that has not been answered yet."""

    reply: Any

    def attempt(self) -> None: ...
    def retry(self, error: BaseException | None) -> None: ...


class Scope:
    __slots__ = ("cost_center", "labels", "last_span", "role", "runs")

    def __init__(
        self, runs: tuple[Payer, ...], cost_center: str, role: str = "", labels: Mapping[str, str] | None = None
    ) -> None:
        self.runs = runs  # outermost first: a call counts against them all
        self.cost_center = cost_center
        self.role = role
        self.labels = {**(labels or {}), names.COST_CENTER: cost_center, **({names.ROLE: role} if role else {})}
        self.last_span: SpanContext | None = None  # the latest to end, which in a pipeline holds the answer


class _Current:
    def __init__(self) -> None:
        self.own: ContextVar[Scope | None] = ContextVar("otelcost.scope", default=None)
        self.of_the_process: Scope | None = None  # for code that has none of its own
        self.is_instrumented = False

    def get(self) -> Scope | None:
        return self.own.get() or self.of_the_process

    def runs(self) -> tuple[Payer, ...]:
        scope = self.own.get() or self.of_the_process
        return scope.runs if scope else ()

    def is_watched(self) -> bool:
        """Where this is false, the program must behave as if otelcost were not there."""
        return self.is_instrumented or bool(self.runs())

    def sees_a_call(self) -> bool:
        """`is_watched`, for a paid request that is about to leave."""
        if not (is_watched := self.is_watched()) and ENTERED:
            _warn_of_outsider()
        return is_watched


CURRENT = _Current()
HELD: ContextVar[object] = ContextVar("otelcost.held", default=None)  # the hooks that the current scope needs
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

    def __init__(self, scope: Scope | None, trace: context.Context | None = None, held: object = None) -> None:
        self._scope = scope
        self._trace = trace
        self._held = held

    @classmethod
    def here(cls) -> Position:
        scope = CURRENT.own.get()
        return cls(scope, context.get_current() if scope else None, HELD.get())

    def enter(self) -> Callable[[], None]:
        """Returns the function that leaves again."""
        # Not ContextVar.reset, which refuses when an async generator is closed from another task.
        before, held = CURRENT.own.get(), HELD.get()
        CURRENT.own.set(self._scope)
        HELD.set(self._held)
        token = None if self._trace is None else context.attach(self._trace)

        def leave() -> None:
            nonlocal held
            if token:
                context.detach(token)
            CURRENT.own.set(before)
            HELD.set(held)
            held = None  # the caller may keep this function

        return leave

    def call(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        leave = self.enter()
        try:
            return function(*args, **kwargs)
        finally:
            leave()


NOWHERE = Position(None)
