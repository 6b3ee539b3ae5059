"""`otelcost exec`: run a program, keep its spans in a ledger, stop it at a budget, and report."""

import os
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from otelcost.accounting.running_bill import RunningBill
from otelcost.analysis import Analysis
from otelcost.core import traits
from otelcost.core.doubts import PROGRAM_FAILED, PROGRAM_RUNNING, PROGRAM_STOPPED, PROGRAM_UNFLUSHED, Doubt
from otelcost.core.spans import Batch
from otelcost.core.verdict import Verdict
from otelcost.dialects.observer import Observer
from otelcost.ledger import rows
from otelcost.ledger.follower import Follower
from otelcost.ledger.reader import LedgerReader
from otelcost.ledger.writer import LedgerWriter
from otelcost.live.agent_settings import with_telemetry
from otelcost.live.flush_check import FlushCheck
from otelcost.live.foreground import in_foreground
from otelcost.live.private_receiver import PrivateReceiver
from otelcost.live.program import LEFTOVER_SECONDS, Keeper, Program
from otelcost.pricing.pricer import Pricer
from otelcost.reports import gates
from otelcost.reports.model import Report
from otelcost.reports.page.digest import BREAKDOWNS

_POLL_SECONDS = 0.05
_SETTLING_SECONDS = 1  # the span that prices a call may be just behind the one that could not
_AWAITS_ANOTHER_SPAN = traits.STREAM_REQUEST | traits.UNSURE


class Metered(NamedTuple):
    exit_code: int
    spans: int
    report: Report
    page: str | None


def meter(keeper: Keeper, command: Sequence[str], folder: Path, analysis: Analysis, with_page: bool) -> Metered:
    ledger, labels = folder / "spans.db", tuple(dict.fromkeys((*analysis.query.labels, *BREAKDOWNS)))
    observer = Observer(labels, analysis.rates.teachings)
    spans, flush = 0, FlushCheck(os.environ.get("TRACEPARENT", ""))

    def record(batches: list[Batch]) -> None:
        nonlocal spans
        row = rows.pack(observer.observe(batches), labels, observer.teachings)
        writer.append([row])
        spans += row.spans
        flush.add(batches)

    with ExitStack() as stack:
        writer = stack.enter_context(closing(LedgerWriter(ledger, durable=False)))
        record([])  # a program that sends nothing has not given bad input
        reader = stack.enter_context(LedgerReader(ledger, analysis.rates.teachings))
        follower = stack.enter_context(closing(Follower(reader)))
        receiver = stack.enter_context(PrivateReceiver(record))
        command, settings = with_telemetry(command, receiver.endpoint)
        environment = os.environ | receiver.environment() | settings
        job = stack.enter_context(in_foreground(keeper, command, environment))
        program, is_halted = job.program, _watch(job.program, follower, analysis)
        code, was_killed = program.exit_code, program.was_killed
        # Whoever kills a program means its work to end. One that exits by itself may mean to leave a daemon.
        is_stopped = is_halted or (not program.is_gone and (was_killed or job.is_told_to_end))
        if is_stopped:
            job.stop()

    if is_stopped or was_killed or job.is_told_to_end:
        doubts = [Doubt(PROGRAM_STOPPED)]
    elif not program.is_gone:
        doubts = [Doubt(PROGRAM_RUNNING)]
    elif flush.lacks_parents():
        doubts = [Doubt(PROGRAM_UNFLUSHED)]
    else:  # timeout, xargs and make each tell of a kill with a code of their own
        doubts = [Doubt(PROGRAM_FAILED)] if code else []
    halt = "the program was stopped" if is_halted else None
    whole = replace(analysis, problems=receiver.problems, doubts=doubts, halt=halt)
    report, page = whole.page(ledger) if with_page else (whole.report(ledger), None)
    return Metered(code or (gates.EXIT_GATE_FAILED if is_halted else 0), spans, report, page)


def _while_running(program: Program) -> Iterator[None]:
    """Yields at intervals until the program has exited, and for a while longer if it left processes behind."""
    while not program.wait(_POLL_SECONDS):
        yield
    deadline = time.monotonic() + LEFTOVER_SECONDS
    while not program.wait_for_all(_POLL_SECONDS) and time.monotonic() < deadline:
        yield


def _watch(program: Program, follower: Follower, analysis: Analysis) -> bool:
    """Gives True as soon as it must be stopped for the budget, or False when it has ended."""
    bill, limit, all_priced_at = RunningBill(Pricer(analysis.rates)), analysis.limit, time.monotonic()
    for _ in _while_running(program):
        if limit is None:
            continue
        if limit.allow_unpriced or not _has_unpriced_calls(bill):
            all_priced_at = time.monotonic()
        for change in follower.changes(follower.ledger.last_id()):
            bill.apply(change)
        is_blind = time.monotonic() - all_priced_at > _SETTLING_SECONDS and _has_unpriced_calls(bill)
        if (is_blind and not limit.allow_unpriced) or limit.verdict(bill.total.priced_bounds) is not Verdict.HELD:
            return True
    return False


def _has_unpriced_calls(bill: RunningBill) -> bool:
    lines = bill.tally.lines.items() if bill.total.unpriced_calls else ()
    return any(line.unpriced_calls and not tariff.traits & _AWAITS_ANOTHER_SPAN for tariff, line in lines)
