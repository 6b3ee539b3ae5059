"""`otelcost.pipeline` and `otelcost.judge`: say whether the calls inside answer or grade."""

import copy
import inspect
from collections.abc import AsyncIterator, Callable, Generator, Hashable
from contextvars import ContextVar
from functools import cache, wraps
from numbers import Real
from types import TracebackType
from typing import Any, Self, overload

from opentelemetry import trace

from otelcost.config.runs import RunSettings
from otelcost.config.settings import load_config
from otelcost.dialects import names
from otelcost.instrumentation import attributes, providers
from otelcost.instrumentation.budget import BudgetExceeded
from otelcost.instrumentation.calls import end_span
from otelcost.instrumentation.faults import contained
from otelcost.instrumentation.scope import CURRENT, HELD, Position, Scope, check_budgets
from otelcost.instrumentation.threads import THREADS

PIPELINE, JUDGE = "pipeline", "judge"

# The latest pipeline block of this task or thread, which is what the next judge grades.
_ANSWERED: ContextVar[Scope | None] = ContextVar("otelcost.answered", default=None)


@cache
def _cost_center_without_run() -> str:
    with contained("read the config"):
        return load_config().cost_center_of("default")
    return RunSettings().cost_center_of("default")


def _held() -> object:
    return HELD.get() or THREADS.hold()


class _Role:
    """A context manager, and a decorator that enters a copy of it for each call."""

    _name: str

    def __init__(self, cost_center: str | None) -> None:
        self._cost_center = cost_center

    def _begin(self) -> Position:
        check_budgets()
        self._outer = outer = CURRENT.get()
        if not outer:  # a run has done this already
            with contained("join the tracer provider"):
                providers.join()
        cost_center = self._cost_center or (outer.cost_center if outer else _cost_center_without_run())
        self._scope = Scope(outer.runs if outer else (), cost_center, self._name, outer.labels if outer else None)
        return Position(self._scope, None, _held())

    def _end(self, error: BaseException | None) -> None:
        raise NotImplementedError

    def _returned(self, value: Any) -> Any:
        return value

    def __enter__(self) -> Self:
        self._leave = self._begin().enter()
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        self._leave()
        self._end(error)

    async def __aenter__(self) -> Self:
        return self.__enter__()

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        self.__exit__(kind, error, traceback)

    def __call__[Function: Callable[..., Any]](self, function: Function) -> Function:
        def plain(*args: Any, **kwargs: Any) -> Any:
            with copy.copy(self) as role:
                return role._returned(function(*args, **kwargs))

        async def coroutine(*args: Any, **kwargs: Any) -> Any:
            with copy.copy(self) as role:
                return role._returned(await function(*args, **kwargs))

        def generator(*args: Any, **kwargs: Any) -> Any:
            return (yield from copy.copy(self)._steps(function(*args, **kwargs)))

        async def async_generator(*args: Any, **kwargs: Any) -> AsyncIterator[Any]:
            role, items = copy.copy(self), function(*args, **kwargs)
            position = role._begin()
            with _Ending(role):
                try:
                    while True:
                        leave = position.enter()
                        try:
                            item = await anext(items)
                        except StopAsyncIteration:
                            return
                        finally:
                            leave()
                        yield item
                finally:
                    await items.aclose()

        kinds: dict[Callable[[Any], bool], Any] = {
            inspect.iscoroutinefunction: coroutine,
            inspect.isgeneratorfunction: generator,
            inspect.isasyncgenfunction: async_generator,
        }
        wrapper = next((wrapper for is_kind, wrapper in kinds.items() if is_kind(function)), plain)
        return wraps(function)(wrapper)  # type: ignore[return-value]

    def _steps(self, items: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
        """The role holds while the generator runs, and not while its consumer does."""
        position, sent = self._begin(), None
        with _Ending(self):
            try:
                while True:
                    sent = yield position.call(items.send, sent)
            except StopIteration as stop:
                return stop.value
            finally:
                position.call(items.close)


class _Ending:
    def __init__(self, role: _Role) -> None:
        self._role = role

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        self._role._end(None if isinstance(error, GeneratorExit) else error)


class Pipeline(_Role):
    _name = PIPELINE

    def __init__(self, row: Hashable | None, cost_center: str | None) -> None:
        super().__init__(cost_center)
        self._row = row

    def _end(self, error: BaseException | None) -> None:
        outer = self._outer
        if outer and outer.role:  # a step of a larger execution
            outer.last_span = self._scope.last_span or outer.last_span
            return
        _ANSWERED.set(self._scope)
        if not error:
            for run in self._scope.runs:
                run.count(self._row)


class Verdict(_Role):
    """What `with otelcost.judge(...)` gives."""

    _name = JUDGE

    def __init__(self, name: str, cost_center: str | None) -> None:
        super().__init__(cost_center)
        self.name = name
        self._scored = False

    def _begin(self) -> Position:
        known = {attributes.EVALUATION_NAME: self.name}
        self.span: trace.Span = (
            super()._begin().call(providers.TRACER.start_span, f"judge {self.name}", attributes=known)
        )
        answered = self._outer if self._outer and self._outer.role == PIPELINE else _ANSWERED.get()
        self._evaluated = answered.last_span if answered and answered.runs == self._scope.runs else None
        return Position(self._scope, trace.set_span_in_context(self.span), _held())

    def score(
        self,
        value: float | None = None,
        *,
        label: str | None = None,
        explanation: str | None = None,
        response_id: str | None = None,
    ) -> None:
        """Emit `gen_ai.evaluation.result`. True and False are 1 and 0, labelled pass and fail."""
        with contained("record a score"):
            if isinstance(value, bool):
                label = label or ("pass" if value else "fail")
            result = {
                attributes.SCORE: None if value is None else float(value),
                attributes.SCORE_LABEL: label,
                attributes.EXPLANATION: explanation,
            }
            # The span carries the score too, since a trace file holds no events.
            self.span.set_attributes({name: each for name, each in result.items() if each is not None})
            self._emit(result | {attributes.RESPONSE_ID: response_id}, linked=not response_id)

    def _emit(self, result: dict[str, Any], linked: bool = True) -> None:
        self._scored = True
        parent = trace.NonRecordingSpan(self._evaluated) if linked and self._evaluated else self.span
        event = {attributes.EVALUATION_NAME: self.name, names.COST_CENTER: self._scope.cost_center, **result}
        providers.emit(attributes.EVALUATION_EVENT, event, trace.set_span_in_context(parent))

    def _returned(self, value: Any) -> Any:
        if isinstance(value, Real):
            self.score(value)  # type: ignore[arg-type]
        return value

    def _end(self, error: BaseException | None) -> None:
        if isinstance(error, Exception) and not self._scored and not isinstance(error, BudgetExceeded):
            self._emit({names.ERROR_TYPE: type(error).__qualname__})
        end_span(self.span, error)


@overload
def pipeline[Function: Callable[..., Any]](function: Function, /) -> Function: ...
@overload
def pipeline(*, row: Hashable | None = None, cost_center: str | None = None) -> Pipeline: ...
def pipeline(function: Any = None, /, *, row: Hashable | None = None, cost_center: str | None = None) -> Any:
    """Mark the calls inside as the system under test. Each block is one execution, of its own row unless named."""
    role = Pipeline(row, cost_center)
    if function is not None and not callable(function):
        raise TypeError(f"pipeline() takes no name: to name its row, write pipeline(row={function!r})")
    return role(function) if function else role


@overload
def judge[Function: Callable[..., Any]](name: Function, /) -> Function: ...
@overload
def judge(name: str = JUDGE, *, cost_center: str | None = None) -> Verdict: ...
def judge(name: Any = JUDGE, *, cost_center: str | None = None) -> Any:
    """Mark the calls inside as grading. A decorated function's score is the number or bool that it returns."""
    return Verdict(name.__name__, cost_center)(name) if callable(name) else Verdict(name, cost_center)
