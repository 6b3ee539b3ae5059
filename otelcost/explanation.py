"""`otelcost explain`: the span trees behind a total."""

import heapq
import os
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import partial
from itertools import chain, islice
from typing import Any, NamedTuple

from otelcost.accounting.bill import Bill
from otelcost.accounting.query import Condition, Query
from otelcost.accounting.tally import Sum, Tally, combined, tally
from otelcost.core.errors import OtelcostError
from otelcost.core.observations import Call, Observation
from otelcost.core.token_metrics import SERIES_MARK
from otelcost.core.traits import METRIC
from otelcost.engine.run import Outcome, Progress, run
from otelcost.engine.shards import CallPacker, Shards, trace_key, unpack_calls, unpack_traces
from otelcost.pricing.pricer import Pricer, pricer_for
from otelcost.pricing.rates import RateTable
from otelcost.reports.build import build_report
from otelcost.reports.explain_model import Explanation, Totals, TraceTree
from otelcost.reports.explain_tree import explain_trace
from otelcost.reports.words import listed

_CALL_SHARDS = 61


class _Share(NamedTuple):
    tally: Tally
    costs: Counter[str]  # by trace
    tokens: Counter[str]
    calls: Shards


def pack_calls(calls: list[Call]) -> Shards:
    """Keep a share of a run's calls, so that `trace_trees` can explain any trace afterwards."""
    packer = CallPacker(_CALL_SHARDS)
    packer.add_by_trace(calls)
    return packer.shards()


def trace_trees(
    outcome: Outcome[Any],
    packed: Sequence[Shards],
    trace_ids: Sequence[str],
    bill: Bill,
    pricer: Pricer,
    most_spans: int | None = None,
) -> list[TraceTree]:
    """Explain these traces of a run with `keep_traces`. `packed` holds `pack_calls` of every share."""
    traces = outcome.traces(trace_ids)
    calls = _calls_of(packed, trace_ids)
    return [explain_trace(each, traces[each], calls[each], bill, pricer, most_spans) for each in trace_ids]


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
    outcome = run(paths, (), rates.teachings, partial(_summarise, rates), progress, keep_traces=True)
    pricer = pricer_for(rates)
    packed = [share.calls for share in outcome.summaries]
    whole = combined(share.tally for share in outcome.summaries)
    costs, tokens = Counter[str](), Counter[str]()
    for share in outcome.summaries:
        costs.update(share.costs)
        tokens.update(share.tokens)

    query = Query()
    everything = chain.from_iterable(map(unpack_traces, outcome.shards))
    if traces:
        known = [trace_id for trace_id, _ in everything if not trace_id.startswith(SERIES_MARK)]
        chosen = list(dict.fromkeys(_find(prefix, known) for prefix in traces))
        own = [call for each, calls in _calls_of(packed, chosen).items() for call in calls if call.trace_id == each]
        query = Query(where=(Condition("trace", tuple(chosen)),))
        whole, everything = tally(own, pricer), chain(outcome.traces(chosen).items())
    else:
        chosen = heapq.nsmallest(top, costs, key=lambda each: (-costs[each], -tokens[each], each))

    bill = Bill(whole, outcome.doubts, query)
    report = build_report(bill, rates, problems=outcome.problems, skipped=outcome.skipped)
    return Explanation(
        cost=report.cost,
        trace_count=len(chosen if traces else costs),
        traces=trace_trees(outcome, packed, chosen, bill, pricer, most_spans),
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
    return _Share(tally(calls, pricer), costs, tokens, pack_calls(calls))


def _calls_of(packed: Sequence[Shards], trace_ids: Sequence[str]) -> dict[str, list[Call]]:
    """The calls that have a span in each of these traces."""
    found: dict[str, list[Call]] = {trace_id: [] for trace_id in trace_ids}
    for shard in {trace_key(trace_id) % _CALL_SHARDS for trace_id in trace_ids}:
        for call in unpack_calls(shards[shard] for shards in packed):
            for trace_id in found.keys() & {call.trace_id, *(each.trace_id for each in call.merged)}:
                if trace_key(trace_id) % _CALL_SHARDS == shard:
                    found[trace_id].append(call)
    return found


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
