"""`otelcost.analyze`: from trace files to the report, or its page."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from datetime import UTC, date, datetime
from decimal import Decimal
from functools import partial
from itertools import chain
from typing import TYPE_CHECKING, Any, Self

from otelcost.accounting.bill import Bill
from otelcost.accounting.query import Query, conditions
from otelcost.accounting.tally import Selection, Tally, combined, select, tally_of
from otelcost.config.settings import ConfigSource, load_config
from otelcost.core.doubts import Doubt, doubts_about
from otelcost.core.errors import OtelcostError, Problem
from otelcost.core.observations import Call
from otelcost.core.times import parse_time
from otelcost.core.verdict import Limit
from otelcost.dialects.description import as_text
from otelcost.engine.outcome import Outcome, Progress, Question
from otelcost.engine.run import run
from otelcost.engine.shards import Shards, pack_ids
from otelcost.pricing.pricer import pricer_for
from otelcost.pricing.rates import RateTable
from otelcost.reports import what_if as swapping
from otelcost.reports.build import build_report
from otelcost.reports.gates import as_budget, check_budget
from otelcost.reports.model import Report
from otelcost.reports.outline import most_groups
from otelcost.reports.page.digest import BREAKDOWNS, Digest, digest, merged

if TYPE_CHECKING:
    from otelcost.reports.page.view import Live

Path = str | os.PathLike[str]
Adder = Callable[[Selection, Sequence[str]], Tally]
Moment = datetime | date | str
Conditions = Mapping[str, str | Sequence[str]]

_INVOICE_KEYS = ("time", "provider", "model", "response_id", "class")


def analyze(
    paths: Path | Iterable[Path],
    *,
    config: ConfigSource = None,
    catalog: bool = False,
    by: str | Sequence[str] = (),
    where: Conditions | None = None,
    since: Moment | None = None,
    until: Moment | None = None,
    top: int | None = None,
    what_if: Mapping[str, str] | None = None,
    budget_usd: Decimal | float | str | None = None,
    allow_unpriced: bool = False,
    scheduler: str | None = None,
    progress: Progress | None = None,
) -> Report:
    """Count and price every model call in these files and folders.

    `config` is a path, or a mapping shaped like otelcost.yaml. The other arguments are the flags of
    `otelcost analyze`. Input that cannot be read is listed in `report.problems` and makes the total
    incomplete; a bad config or argument raises `OtelcostError`.
    """
    analysis = Analysis.of(
        config, catalog, by, where, since, until, top, what_if, budget_usd, allow_unpriced, scheduler
    )
    return analysis.report(paths, progress)


def analyze_page(
    paths: Path | Iterable[Path], *, live: Live | None = None, progress: Progress | None = None, **options: Any
) -> str:
    """The report as one self-contained HTML page. `options` are those of `analyze`."""
    return Analysis.of(**options).shown_as("html").page(paths, progress, live)[1]


@dataclass(frozen=True)
class Analysis:
    """What was asked for, checked before any input is read. Its methods are sent to worker processes."""

    rates: RateTable
    query: Query
    top: int | None = None
    what_if: Mapping[str, str] = field(default_factory=dict)
    limit: Limit | None = None
    scheduler: str | None = None
    # What the caller knows and the input cannot show.
    problems: Sequence[Problem] = ()
    doubts: Sequence[Doubt] = ()
    halt: str | None = None  # what was stopped for the budget

    @classmethod
    def of(
        cls,
        config: ConfigSource = None,
        catalog: bool = False,
        by: str | Sequence[str] = (),
        where: Conditions | None = None,
        since: Moment | None = None,
        until: Moment | None = None,
        top: int | None = None,
        what_if: Mapping[str, str] | None = None,
        budget_usd: Decimal | float | str | None = None,
        allow_unpriced: bool = False,
        scheduler: str | None = None,
    ) -> Self:
        rates = load_config(config).rates(catalog)
        query = make_query(by, where, since, until)
        if top is not None and top < 1:
            raise OtelcostError(f"top must be at least 1, not {top}")
        swapping.check(what_if or {}, query)
        limit = None if budget_usd is None else as_budget(budget_usd, allow_unpriced)
        return cls(rates, query, top, dict(what_if or {}), limit, scheduler)

    def shown_as(self, form: str) -> Self:
        """Fold the groups that this format would not show, and give rows for single calls what an invoice has."""
        if form == "csv" and self.query.by[:1] == ("call",):
            keys = [key for key in _INVOICE_KEYS if key != "class" or not self.what_if]
            by = tuple(dict.fromkeys((*self.query.by, *keys)))
            return replace(self, query=replace(self.query, by=by))
        return replace(self, top=most_groups(self.query.by, form)) if self.query.by and not self.top else self

    def report(
        self, paths: Path | Iterable[Path], progress: Progress | None = None, *, count_traces: bool = True
    ) -> Report:
        pricers = [
            pricer_for(self.rates),
            *([swapping.SwappedPricer(self.rates, self.what_if)] if self.what_if else []),
        ]
        question = Question(partial(self.tally, count_traces), pricers=pricers)
        with self.run(paths, question, progress) as outcome:
            traces = outcome.spans.count_traces([ids for _, _, ids in outcome.summaries]) if count_traces else None
        return self.report_of(outcome, traces)

    def page(
        self, paths: Path | Iterable[Path], progress: Progress | None = None, live: Live | None = None
    ) -> tuple[Report, str]:
        from otelcost.explanation import trace_trees
        from otelcost.reports.page.view import MOST_SPANS, render_page  # jinja2 is slow to import

        with self.run(paths, Question(self._digest, labels=BREAKDOWNS, opens_traces=True), progress) as outcome:
            whole = merged(part for part, _ in outcome.summaries)
            bill = self._bill(outcome, whole.tally)
            trees = trace_trees(outcome.spans, whole.costliest_traces(), bill, pricer_for(self.rates), MOST_SPANS)
        report = self._report(outcome, bill, len(whole.traces.calls))
        return report, render_page(report, bill, whole, trees=trees, live=live)

    def run(
        self, paths: Path | Iterable[Path], question: Question, progress: Progress | None
    ) -> AbstractContextManager[Outcome[Any]]:
        listed = [paths] if isinstance(paths, str | os.PathLike) else paths
        return run(
            listed, replace(question, teachings=self.rates.teachings, query=self.query), progress, self.scheduler
        )

    def tally(self, count_traces: bool, calls: list[Call], add: Adder = tally_of) -> tuple[Tally, Tally, Shards]:
        return self.summary_of(select(calls, pricer_for(self.rates), self.query), count_traces, add)

    def summary_of(self, chosen: Selection, count_traces: bool, add: Adder = tally_of) -> tuple[Tally, Tally, Shards]:
        traces = {call.trace_id for some in chosen.billed().values() for call in some} if count_traces else set()
        return add(chosen, self.query.by), self._reprice(chosen, add), pack_ids(traces - {""})

    def report_of(self, outcome: Outcome[Any], traces: int | None) -> Report:
        """Each summary starts as `tally`'s do."""
        return self._report(outcome, self._bill(outcome, combined(each[0] for each in outcome.summaries)), traces)

    def _digest(self, calls: list[Call]) -> tuple[Digest, Tally]:
        chosen = select(calls, pricer_for(self.rates), self.query)
        return digest(chosen, self.query.by), self._reprice(chosen)

    def _reprice(self, chosen: Selection, add: Adder = tally_of) -> Tally:
        if not self.what_if:
            return Tally()
        swapped = swapping.SwappedPricer(self.rates, self.what_if)

        def repriced(some: Selection) -> Tally:
            return add(select(chain.from_iterable(some.by_tariff.values()), swapped, Query()), self.query.by)

        result = repriced(chosen)
        result.undated = repriced(chosen.undated) if chosen.undated else None
        return result

    def _bill(self, outcome: Outcome[Any], whole: Tally) -> Bill:
        return Bill(whole, sorted({*outcome.doubts, *self.doubts, *doubts_about(self.problems)}), self.query)

    def _report(self, outcome: Outcome[Any], bill: Bill, traces: int | None) -> Report:
        account = outcome.account
        problems = [*account.problems, *self.problems]
        report = build_report(
            bill,
            self.rates,
            top=self.top,
            problems=problems,
            skipped=account.skipped,
            traces=traces,
            other_keys=account.other_keys,
        )
        more: dict[str, object] = {"notes": [*report.notes, *account.notes]}
        if self.limit:
            reason = check_budget(bill.total, self.limit).reason or "the budget was reached"
            more["budget"] = check_budget(bill.total, self.limit, halt=self.halt and f"{reason}, so {self.halt}")
        if self.what_if:
            repriced = self._bill(outcome, combined(each[1] for each in outcome.summaries))
            more["what_if"] = swapping.build(report, bill, repriced, self.rates, self.what_if, self.top)
        return report.model_copy(update=more)


def make_query(by: str | Sequence[str], where: Conditions | None, since: Moment | None, until: Moment | None) -> Query:
    keys = [key.strip() for each in ([by] if isinstance(by, str) else by) for key in each.split(",")]
    wanted = {
        key: [as_text(value) for value in (values if isinstance(values, list | tuple | set) else [values])]
        for key, values in (where or {}).items()
    }
    now = datetime.now(UTC)
    start, end = (None if moment is None else parse_time(moment, now) for moment in (since, until))
    if start is not None and end is not None and start >= end:
        raise OtelcostError(
            f"the time range is empty: since ({since}) must be before until ({until}), which is not included"
        )
    return Query(tuple(dict.fromkeys(filter(None, keys))), conditions(wanted), start, end)
