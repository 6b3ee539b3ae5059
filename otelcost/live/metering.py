"""`otelcost exec`: run a program, keep its spans in a ledger, stop it at a budget, and report."""

import os
import time
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from otelcost.accounting.running_bill import RunningBill
from otelcost.analysis import Analysis
from otelcost.core import traits
from otelcost.core.doubts import PROGRAM_RUNNING, PROGRAM_STOPPED, Doubt
from otelcost.core.spans import Batch
from otelcost.core.verdict import Verdict
from otelcost.dialects.observer import Observer
from otelcost.ledger import rows
from otelcost.ledger.follower import Follower
from otelcost.ledger.reader import LedgerReader
from otelcost.ledger.writer import LedgerWriter
from otelcost.live.agent_settings import with_telemetry
from otelcost.live.child import Child, running
from otelcost.live.private_receiver import PrivateReceiver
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


def meter(command: Sequence[str], folder: Path, analysis: Analysis, with_page: bool) -> Metered:
    ledger, labels = folder / "spans.db", tuple(dict.fromkeys((*analysis.query.labels, *BREAKDOWNS)))
    observer = Observer(labels, analysis.rates.teachings)
    spans = 0

    def record(batches: list[Batch]) -> None:
        nonlocal spans
        row = rows.pack(observer.observe(batches), labels, observer.teachings)
        writer.append([row])
        spans += row.spans

    with ExitStack() as stack:
        writer = stack.enter_context(closing(LedgerWriter(ledger, durable=False)))
        record([])  # a program that sends nothing has not given bad input
        reader = stack.enter_context(LedgerReader(ledger, analysis.rates.teachings))
        follower = stack.enter_context(closing(Follower(reader)))
        receiver = stack.enter_context(PrivateReceiver(record))
        command, settings = with_telemetry(command, receiver.endpoint)
        environment = os.environ | receiver.environment() | settings
        child = stack.enter_context(running(command, environment, stoppable=analysis.limit is not None))
        code = _supervise(child, follower, analysis)
        doubts = [Doubt(PROGRAM_STOPPED)] if code is None or child.was_killed else []
        doubts = doubts or ([Doubt(PROGRAM_RUNNING)] if child.has_survivors() else [])

    halt = "the program was stopped" if code is None else None
    whole = replace(analysis, problems=receiver.problems, doubts=doubts, halt=halt)
    report, page = whole.page(ledger) if with_page else (whole.report(ledger), None)
    return Metered(gates.EXIT_GATE_FAILED if code is None else code, spans, report, page)


def _supervise(child: Child, follower: Follower, analysis: Analysis) -> int | None:
    """The exit code, or None if the program was stopped for the budget."""
    bill, limit, all_priced_at = RunningBill(Pricer(analysis.rates)), analysis.limit, time.monotonic()
    while (code := child.wait(_POLL_SECONDS)) is None:
        if limit is None:
            continue
        if limit.allow_unpriced or not _has_unpriced_calls(bill):
            all_priced_at = time.monotonic()
        for change in follower.changes(follower.ledger.last_id()):
            bill.apply(change)
        is_blind = time.monotonic() - all_priced_at > _SETTLING_SECONDS and _has_unpriced_calls(bill)
        if (is_blind and not limit.allow_unpriced) or limit.verdict(bill.total.priced_bounds) is not Verdict.HELD:
            child.stop()
            break
    return code


def _has_unpriced_calls(bill: RunningBill) -> bool:
    lines = bill.tally.lines.items() if bill.total.unpriced_calls else ()
    return any(line.unpriced_calls and not tariff.traits & _AWAITS_ANOTHER_SPAN for tariff, line in lines)
