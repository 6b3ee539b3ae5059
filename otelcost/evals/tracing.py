"""An attempt's spans, through the same instrumentation as `otelcost.run`."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from opentelemetry import trace

from otelcost.core import traits
from otelcost.core.observations import Call
from otelcost.dialects import names
from otelcost.evals.attempt import Attempt
from otelcost.evals.errors import AttemptError, SendError
from otelcost.evals.spend import TARGET
from otelcost.instrumentation.calls import ModelCall, call
from otelcost.instrumentation.providers import TRACER
from otelcost.instrumentation.roles import Verdict, judge, pipeline
from otelcost.instrumentation.runs import Run


@contextmanager
def within(run: Run, name: str, attempt: Attempt) -> Iterator[None]:
    """`run` only gathers spans, and never ends: the wallet and the run-end event are those of the whole suite."""
    with (
        run.start().active(),
        pipeline() if attempt.payer == TARGET else judge(name) as role,
        # An error's message may quote the prompt.
        TRACER.start_as_current_span(
            f"eval {name}",
            attributes={"otelcost.eval.case": attempt.case.id},
            record_exception=False,
            set_status_on_exception=False,
        ),
    ):
        yield
        if isinstance(role, Verdict):
            _emit_score(role, attempt)


def _emit_score(verdict: Verdict, attempt: Attempt) -> None:
    """Without its reason, which may quote the answer."""
    score = attempt.scores[-1]
    answers = [call for each in attempt.charges if each.charge.payer == TARGET for call in each.charge.calls]
    graded = max(answers, key=lambda call: call.end).claim.response_id if answers else None
    verdict.score(score.score, label="pass" if score.passed else "fail", response_id=graded or None)


@contextmanager
def one_try(provider: str, model: str, operation: str, known: Mapping[str, Any]) -> Iterator[ModelCall]:
    """The sender knows whether a request may have been billed, so that is not guessed from its error's words."""
    with call(provider, model, operation=operation, attributes=known) as made:
        try:
            yield made
            return
        except SendError as error:
            made.span.set_attribute(names.ERROR_TYPE, error.kind)
            made.span.set_status(trace.StatusCode.ERROR)
            if error.may_be_billed:
                made.record()
            failure: AttemptError = error
        except AttemptError as error:  # a whole reply, which holds no answer
            failure = error
    raise failure


def traceparent() -> str:
    """Always marked as sampled: a child that follows its parent must not drop its part of the bill."""
    context = trace.get_current_span().get_span_context()
    return f"00-{context.trace_id:032x}-{context.span_id:016x}-01"


def replay(calls: Iterable[Call]) -> None:
    """A span for each recorded call, marked so that `analyze` does not bill it."""
    for claim in (each.claim for each in calls if not each.claim.traits & traits.FAILED):
        operation = "embeddings" if claim.traits & traits.EMBEDDING else "chat"
        with call(claim.provider, claim.model, operation=operation, attributes={names.REPLAYED: True}) as span:
            if not claim.traits & traits.NO_INPUT:
                span.record(input_tokens=claim.usage.input, output_tokens=claim.usage.output)
