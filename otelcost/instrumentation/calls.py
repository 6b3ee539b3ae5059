"""`otelcost.call`: a span for a request that no instrumentation sees."""

from collections.abc import Mapping
from decimal import Decimal
from types import TracebackType
from typing import Any, Self

from opentelemetry import context, trace
from opentelemetry.trace import Span, SpanKind, StatusCode

from otelcost.core import spans, traits
from otelcost.core.errors import Problem
from otelcost.core.units import UNIT
from otelcost.dialects import failures, names
from otelcost.dialects.counts import as_number
from otelcost.instrumentation import attributes
from otelcost.instrumentation.faults import contained, log
from otelcost.instrumentation.providers import TRACER
from otelcost.instrumentation.replies import Reply, as_data
from otelcost.instrumentation.router import ROUTER
from otelcost.instrumentation.scope import CURRENT, check_budgets

_NEVER_SENT = ("ConnectError", "ConnectTimeout", "PoolTimeout", "BudgetExceeded", "ConnectTimeoutError")
_MOST_CAUSES = 8
_UNRECORDED = Problem("the tracer provider", "a call is missing, since the tracer provider did not record its span")


def start_call(provider: str, model: str, operation: str, more: Mapping[str, Any] | None = None) -> Span:
    known = {attributes.OPERATION: operation, attributes.PROVIDER: provider, attributes.REQUEST_MODEL: model}
    if not attributes.is_model_call({**known, **(more or {})}):  # else the tracer does it
        check_budgets()
    known = {name: value for name, value in known.items() if value}
    span = TRACER.start_span(f"{operation} {model}".strip(), kind=SpanKind.CLIENT, attributes={**known, **(more or {})})
    if not ROUTER.sees(span):
        for run in CURRENT.runs():
            run.lose(_UNRECORDED)
    return span


def may_be_billed(error: BaseException | None) -> bool:
    """Whether the request was cut off rather than refused. Clients wrap the error that says so in a vaguer one."""
    for _ in range(_MOST_CAUSES):
        if error is None or type(error).__name__ in _NEVER_SENT:
            return False
        if error.__cause__ is None:
            break
        error = error.__cause__
    account = spans.Span(status=spans.Status(spans.STATUS_ERROR, f"{type(error).__name__} {error}"))
    return failures.classify(spans.Attributes(account, (), spans.DECODED)) == traits.INTERRUPTED


def end_span(span: Span, error: BaseException | None, *, lost: bool = False) -> None:
    with contained("end a span"):
        if error:
            # Never the error's message, which may quote the prompt.
            span.set_attribute(names.ERROR_TYPE, type(error).__qualname__)
            span.set_status(StatusCode.ERROR, attributes.INTERRUPTED if lost else None)
        span.end()


class ModelCall:
    """One request. If nothing is recorded, it is an unpriced call, or a failed one if the block raised."""

    def __init__(self, provider: str, model: str, operation: str, more: Mapping[str, Any] | None) -> None:
        self._start = provider, model, operation, more
        self._provider = provider

    def __enter__(self) -> Self:
        self.span = start_call(*self._start)
        self._reply = Reply(self.span, self._provider, alone=True, witness="call")
        self._token = context.attach(trace.set_span_in_context(self.span))
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        context.detach(self._token)
        if may_be_billed(error):  # a stream may have been cut off with running counts
            self._reply.may_be_billed, self._reply.is_counted = True, False
        end_span(self.span, error)

    async def __aenter__(self) -> Self:
        return self.__enter__()

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        self.__exit__(kind, error, traceback)

    def record[Response](
        self,
        response: Response = None,  # type: ignore[assignment]
        *,
        input_tokens: int | None = None,
        output_tokens: int | None = None,
        cache_read_tokens: int | None = None,
        cache_write_tokens: int | None = None,
        reasoning_tokens: int | None = None,
        cost_usd: Decimal | float | None = None,
        model: str | None = None,
        service_tier: str | None = None,
        **units: float,
    ) -> Response:
        """Read a response, or each event of a stream, and return it. Explicit values win over the response's.

        `input_tokens` includes the cache, and `output_tokens` includes reasoning. `units` are further counts,
        such as `images=2` or `seconds=31.5`.
        """
        if unknown := sorted(units.keys() - UNIT.keys()):
            raise TypeError(f"record() has no argument {unknown[0]!r}: the units are {', '.join(UNIT)}")
        self._reply.may_be_billed = True
        with contained("read a response"):
            if response is not None:
                self._reply.read(as_data(response))
        if output_tokens is not None:
            self._reply.lacks_output, self._reply.is_counted = False, True
        given = {
            attributes.INPUT: input_tokens,
            attributes.OUTPUT: output_tokens,
            names.GEN_AI["cache_read"][0]: cache_read_tokens,
            names.GEN_AI["cache_write"][0]: cache_write_tokens,
            names.GEN_AI["reasoning"][0]: reasoning_tokens,
            attributes.RESPONSE_MODEL: model,
            attributes.tier(self._provider): service_tier,
            **{names.GEN_AI[unit][0]: number for unit, number in units.items()},
        }
        if (usd := as_number(cost_usd)) is not None:
            given |= attributes.cost(usd)
        elif cost_usd is not None:
            log.warning("otelcost ignored cost_usd=%r: it must be a number of dollars, 0 or more", cost_usd)
        self.span.set_attributes({name: value for name, value in given.items() if value is not None})
        return response


def call(
    provider: str, model: str, *, operation: str = "chat", attributes: Mapping[str, Any] | None = None
) -> ModelCall:
    """Count one request made with any client. Entering raises BudgetExceeded if the run has halted.

    with otelcost.call(provider="gcp.gemini", model="gemini-2.5-pro") as call:
        response = call.record(client.models.generate_content(...))
    """
    return ModelCall(provider, model, operation, attributes)
