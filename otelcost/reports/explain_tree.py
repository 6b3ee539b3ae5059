"""One trace as a tree, with what became of each span that names a model."""

from collections import defaultdict
from collections.abc import Iterable
from operator import attrgetter
from typing import Any

from otelcost.accounting.bill import Bill
from otelcost.accounting.tally import NOTHING, UNBOUNDED, Sum, add_up, total_of
from otelcost.accounting.traces import PART_MARK, calls_in_trace
from otelcost.accounting.tree import Tree, build_tree, cut_cycles
from otelcost.core import traits
from otelcost.core.money import to_usd
from otelcost.core.observations import UNNAMED, Call, Observation
from otelcost.core.units import UNIT, Unrated
from otelcost.pricing.formula import Card
from otelcost.pricing.pricer import CostClass, Pricer, Tariff
from otelcost.reports.build import class_name, cost_fields
from otelcost.reports.doubts import why_unpriced
from otelcost.reports.explain_model import Pricing, SpanNode, SpanRef, Term, TraceTree
from otelcost.reports.items import charged

Fields = dict[str, Any]


def explain_trace(
    trace_id: str,
    observations: list[Observation],
    calls: Iterable[Call],
    bill: Bill,
    pricer: Pricer,
    most_spans: int | None = None,
) -> TraceTree:
    """`calls` are the run's resolved calls, or at least those that have a span in this trace."""
    tree = build_tree(observations)
    cut_cycles(tree)
    judged = calls_in_trace(trace_id, observations).judgements or {}
    wrappers = {span_id: judgement.why for span_id, judgement in judged.items() if judgement.why}

    counted: dict[str, Call] = {}
    merged: dict[str, Fields] = {}
    for call in calls:
        if call.trace_id == trace_id:
            counted[call.span_id] = call
        for each in call.merged:
            if each.trace_id == trace_id:
                into = SpanRef(trace_id=call.trace_id, span_id=call.span_id)
                merged[each.span_id] = {"verdict": "merged", "why": f"it {each.evidence}", "merged_into": into}

    for span_id, call in counted.items():
        if span_id not in tree:  # one of several calls that a span's reply lists
            tree[span_id] = Observation(
                span_id, span_id.rpartition(PART_MARK)[0], "(in its reply)", call.start, call.end
            )

    order = _parents_first(tree)
    sums = {span_id: add_up([call], pricer.tariff(call)) for span_id, call in counted.items()}
    doubts = [doubt for doubt in bill.doubts if doubt.trace_id in ("", trace_id)]
    whole = total_of(sums.values()) + Sum(unbounded=len(doubts))
    for doubt in doubts:
        if doubt.trace_id:
            sums[doubt.source] = sums.get(doubt.source, NOTHING) + UNBOUNDED
    for seen, _ in reversed(order):
        if seen.span_id in sums and seen.parent_id in tree:
            sums[seen.parent_id] = sums.get(seen.parent_id, NOTHING) + sums[seen.span_id]

    nodes = [
        SpanNode(
            span_id=seen.span_id,
            parent_id=seen.parent_id or None,
            depth=depth,
            name=seen.name,
            seconds=max(seen.end - seen.start, 0) / 1e9 if seen.start else 0,
            **_verdict(seen, counted.get(seen.span_id), merged, wrappers, pricer),
            **_subtotal(sums.get(seen.span_id, NOTHING)),
        )
        for seen, depth in order[:most_spans]
    ]
    return TraceTree(trace_id=trace_id, spans=nodes, omitted_spans=len(order) - len(nodes), **_subtotal(whole))


def _parents_first(tree: Tree) -> list[tuple[Observation, int]]:
    children: dict[str, list[Observation]] = defaultdict(list)
    for seen in sorted(tree.values(), key=attrgetter("start", "span_id"), reverse=True):
        children[seen.parent_id if seen.parent_id in tree else ""].append(seen)
    order = []
    pending = [(seen, 0) for seen in children[""]]
    while pending:
        order.append(top := pending.pop())
        pending += [(child, top[1] + 1) for child in children.get(top[0].span_id, ())]
    return order


def _subtotal(line: Sum) -> Fields:
    return {"calls": line.calls, **cost_fields(line)}


def _verdict(
    seen: Observation, call: Call | None, merged: dict[str, Fields], wrappers: dict[str, str], pricer: Pricer
) -> Fields:
    if call:
        tariff = pricer.tariff(call)
        model = tariff.model or None
        if tariff.cost_class is CostClass.FAILED:
            return {"model": model, "verdict": "failed", "why": "the request was refused, so it was not billed"}
        return {"model": model, "verdict": "counted", "why": _why_counted(call), "pricing": _pricing(call, tariff)}
    if seen.claim:
        why = wrappers.get(seen.span_id, "it repeats calls that are counted elsewhere")
        return {"model": seen.claim.model or None, **merged.get(seen.span_id, {"verdict": "wrapper", "why": why})}
    if seen.is_free:
        why = "it counts tokens, prepares a request or reads a reply again, which is not billed"
        return {"model": seen.idle_model, "verdict": "free", "why": why}
    if seen.idle_model not in ("", UNNAMED):
        return {"model": seen.idle_model, "verdict": "wrapper", "why": "it is not a model call, and has no usage"}
    return {}


def _why_counted(call: Call) -> str:
    if call.claim.traits & traits.SUM:
        return "it is an agent's total, and no call is recorded below it"
    return f"it is one request, seen by {len(call.merged) + 1} spans" if call.merged else "it is one request"


def _pricing(call: Call, tariff: Tariff) -> Pricing:
    reason, fix = why_unpriced(tariff) if tariff.cost_class is CostClass.UNPRICED else (None, None)
    return Pricing(
        cost_class=class_name(tariff),
        cost_usd=add_up([call], tariff).usd,
        prompt_tokens=call.claim.usage.input,
        completion_tokens=call.claim.usage.output,
        rate=tariff.rate or None,
        rate_source=tariff.rate_source or None,
        tier=tariff.tier or None,
        long_context_above=tariff.long_context or None,
        terms=_terms(call, tariff.card) if tariff.card else [],
        reason=reason,
        fix=fix,
    )


def _terms(call: Call, card: Card) -> list[Term]:
    prices = card.prices
    return [
        Term(
            bucket=name,
            quantity=quantity,
            price_usd=to_usd(prices[name] * UNIT[name].per),
            per=UNIT[name].per,
            cost_usd=to_usd(prices[name] * quantity),
            borrowed=name in card.undeclared and bool(UNIT[name].fallback) and UNIT[name].unrated is not Unrated.SAME,
        )
        for name, quantity in charged(call.claim.usage, card).items()
    ]
