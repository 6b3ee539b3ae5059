"""A paid request of an attempt, with its recording and its spans."""

from collections.abc import Callable
from operator import attrgetter
from typing import TYPE_CHECKING

import msgspec
from msgspec.structs import replace

from otelcost.evals.attempt import Attempt
from otelcost.evals.errors import AttemptError
from otelcost.evals.recordings import digest
from otelcost.evals.spend import TARGET, Charge
from otelcost.pricing.rates import RateTable

if TYPE_CHECKING:
    from otelcost.instrumentation.runs import Run


def exchange[T](attempt: Attempt, name: str, request: object, perform: Callable[[], T], reply_type: type[T]) -> T:
    """The recorded reply to `request`, or what `perform` gives. That charges the attempt for its calls."""
    runtime = attempt.runtime
    recordings = runtime.recordings
    if recordings.mode == "off":
        return perform()
    # Each trial is a sample of its own, so each has its own recording.
    key = digest(attempt.case.id, attempt.trial, request)
    if recordings.mode != "live" and (found := recordings.find(key)):
        attempt.charge(Charge(attempt.payer, found.calls, is_recorded=True, doubts=found.doubts))
        attempt.untraced = found.untraced or attempt.untraced
        if runtime.trace_file:
            from otelcost.evals.tracing import replay

            gather_spans(attempt, name)
            replay(found.calls)
        return msgspec.convert(found.reply, reply_type)
    if recordings.mode == "replay":
        raise AttemptError(f"{recordings.folder} has no recording of this request: run with --cache auto")
    before = len(attempt.charges)
    reply = perform()
    charges = [each.charge for each in attempt.charges[before:]]
    if name != "shell":  # the tries before the one that was answered are no part of the reply
        charges = [replace(each, calls=sorted(each.calls, key=attrgetter("end"))[-1:]) for each in charges]
    try:
        recordings.keep(key, reply, charges, attempt.untraced if attempt.payer == TARGET else None)
    except OSError as error:  # the reply is paid for, so it is still graded
        runtime.warnings.add(f"Recordings could not be written to {recordings.folder}: {error.strerror}.")
    return reply


def gather_spans(attempt: Attempt, name: str) -> Run:
    """For the rest of this payer's turn."""
    from otelcost.evals.tracing import within  # the SDK is slow to import
    from otelcost.instrumentation.runs import Run

    runtime = attempt.runtime
    run = Run(runtime.dataset, config=runtime.config, trace_file=runtime.trace_file, rates=RateTable())
    attempt.until_turn_ends.enter_context(within(run, name, attempt))
    return run
