"""`otelcost explain`: the span trees behind a total."""

import heapq
import os
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import partial
from itertools import islice
from typing import NamedTuple

from otelcost.accounting.bill import Bill
from otelcost.accounting.query import Condition, Query
from otelcost.accounting.tally import Sum, Tally, combined, tally
from otelcost.core.errors import OtelcostError
from otelcost.core.observations import Call, Observation
from otelcost.core.token_metrics import SERIES_MARK
from otelcost.core.traits import METRIC
from otelcost.engine.outcome import Outcome, Progress, Question, Spans
from otelcost.engine.run import run
from otelcost.pricing.pricer import Pricer, pricer_for
from otelcost.pricing.rates import RateTable
from otelcost.reports.build import build_report
from otelcost.reports.explain_model import Explanation, Totals, TraceTree
from otelcost.reports.explain_tree import explain_trace
from otelcost.reports.words import listed


class _Share(NamedTuple):
    tally: Tally
    costs: Counter[str]  # by trace
    tokens: Counter[str]


def trace_trees(
    spans: Spans, trace_ids: Sequence[str], bill: Bill, pricer: Pricer, most_spans: int | None = None
) -> list[TraceTree]:
    traces = spans.traces(trace_ids)
    calls = spans.calls(traces)
    return [
        explain_trace(each, traces[each], calls[each], bill, pricer, most_spans) for each in trace_ids if each in traces
    ]


def explain(
    paths: Iterable[str | os.PathLike[str]],
    rates: RateTable,
    *,
    traces: Sequence[str] = (),
    top: int = 3,
    most_spans: int | None = None,
    progress: Progress | None = None,
) -> Explanation:
    """Explain the traces whose ids start with `traces`, or else the `top` most expensive."""
    question = Question(partial(_summarise, rates), rates.teachings, opens_traces=True, needs_every_span=True)
    with run(paths, question, progress) as outcome:
        return _explain(outcome, rates, traces, top, most_spans)


def _explain(
    outcome: Outcome[_Share], rates: RateTable, traces: Sequence[str], top: int, most_spans: int | None
) -> Explanation:
    pricer, spans = pricer_for(rates), outcome.spans
    whole = combined(share.tally for share in outcome.summaries)
    costs, tokens = Counter[str](), Counter[str]()
    for share in outcome.summaries:
        costs.update(share.costs)
        tokens.update(share.tokens)

    query = Query()
    everything = spans.every_trace()
    if traces:
        known = [trace_id for trace_id, _ in everything if not trace_id.startswith(SERIES_MARK)]
        chosen = list(dict.fromkeys(_find(prefix, known) for prefix in traces))
        opened = spans.traces(chosen)
        own = [call for each, calls in spans.calls(opened).items() for call in calls if call.trace_id == each]
        query = Query(where=(Condition("trace", tuple(chosen)),))
        whole, everything = tally(own, pricer), iter(opened.items())
    else:
        chosen = heapq.nsmallest(top, costs, key=lambda each: (-costs[each], -tokens[each], each))

    bill = Bill(whole, outcome.doubts, query)
    report = build_report(bill, rates, problems=outcome.account.problems, skipped=outcome.account.skipped)
    return Explanation(
        cost=report.cost,
        trace_count=len(chosen if traces else costs),
        traces=trace_trees(spans, chosen, bill, pricer, most_spans),
        plain_sum=_plain_sum(everything, pricer),
        doubts=report.doubts,
        gaps=report.gaps,
        problems=report.problems,
        skipped=report.skipped,
    )


def _summarise(rates: RateTable, calls: list[Call]) -> _Share:
    pricer = pricer_for(rates)
    costs, tokens = Counter[str](), Counter[str]()
    for call in calls:
        costs[call.trace_id] += pricer.cost(call) or 0
        tokens[call.trace_id] += call.claim.usage.input + call.claim.usage.output
        for each in call.merged:  # a trace that only repeats another's calls has something to explain too
            costs[each.trace_id] += 0
    return _Share(tally(calls, pricer), costs, tokens)


def _find(prefix: str, known: list[str]) -> str:
    start = prefix if prefix in known else prefix.lower().removeprefix("0x")
    # Jaeger's page shows an id without its leading zeros.
    matches = [each for each in known if each == start] or [
        each for each in known if each.startswith(start) or each.lstrip("0") == start
    ]
    if not matches:
        raise OtelcostError(f"no trace id starts with {prefix!r}: `otelcost analyze PATH --by trace` lists them")
    if len(matches) > 1:
        raise OtelcostError(f"several trace ids start with {prefix!r}: {listed(matches, 3)}")
    return matches[0]


def _plain_sum(traces: Iterable[tuple[str, list[Observation]]], pricer: Pricer) -> Totals:
    """Every span that has usage, priced as if it were a call of its own."""
    total = Sum()
    spans = (
        Call(trace_id, seen.span_id, seen.start, seen.end, seen.claim)
        for trace_id, observations in traces
        for seen in observations
        if seen.claim and (seen.claim.usage.input or seen.claim.usage.output) and not seen.claim.traits & METRIC
    )
    while some := list(islice(spans, 4096)):
        total = sum(tally(some, pricer).lines.values(), total)
    return Totals(
        calls=total.calls,
        prompt_tokens=total.usage.input,
        completion_tokens=total.usage.output,
        cost_usd=total.usd,
    )
