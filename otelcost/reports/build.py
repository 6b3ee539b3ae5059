"""From a bill to the report."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from heapq import nlargest
from typing import Any

from otelcost.accounting.bill import Bill
from otelcost.accounting.query import TIME_KEYS
from otelcost.accounting.tally import GroupKey, Sum, total_of
from otelcost.core.doubts import SAMPLED
from otelcost.core.errors import Problem
from otelcost.core.money import to_usd
from otelcost.core.units import COMMON, UNITS
from otelcost.core.usage import Usage
from otelcost.pricing.pricer import CostClass, Tariff
from otelcost.pricing.rates import RateTable
from otelcost.reports import doubts, items, notes
from otelcost.reports.model import Cost, Group, InputProblem, ModelCost, Report
from otelcost.reports.suggestions import next_steps, suggest_config

NO_MODEL = "unknown"
OTHER = "(other)"

_CLASS_ORDER = ("reported", "estimate", "derived", "unpriced")


def build_report(
    bill: Bill,
    rates: RateTable,
    *,
    top: int | None = None,
    problems: Sequence[Problem] = (),
    skipped: Sequence[Problem] = (),
    traces: int | None = None,
    other_keys: Collection[str] = (),
) -> Report:
    """`problems` and `skipped` are only listed: what they mean for the total is among the bill's doubts."""
    every = doubts.describe(bill)
    lower = [f"{doubt.message} {doubt.fix}" for doubt in every if doubt.direction == "down"]
    return Report(
        cost=_cost(bill),
        traces=traces,
        by=list(bill.query.by),
        groups=_groups(bill.groups, bill.query.by, top),
        folded_groups=max(len(bill.groups) - top, 0) if top else 0,
        doubts=every,
        gaps=[doubt for doubt in every if doubt.direction == "up"],
        suggested_config=suggest_config(bill.tally),
        next_steps=next_steps(bill.tally, rates),
        notes=lower + notes.find_notes(bill, rates, other_keys),
        problems=[InputProblem(where=each.where, message=each.message) for each in problems],
        skipped=[InputProblem(where=each.where, message=each.message) for each in skipped],
    )


def _cost(bill: Bill) -> Cost:
    lines, everything = bill.tally.lines, bill.total

    def of_class(cost_class: CostClass) -> Sum:
        return total_of(line for tariff, line in lines.items() if tariff.cost_class is cost_class)

    reported, derived = of_class(CostClass.REPORTED), of_class(CostClass.DERIVED)
    estimates = total_of(line for tariff, line in lines.items() if tariff.is_estimate)
    models = _models(bill)
    is_sampled = any(doubt.kind == SAMPLED for doubt in bill.doubts)
    return Cost(
        total_usd=to_usd(everything.amount),
        reported_usd=to_usd(reported.amount),
        derived_usd=to_usd(derived.amount),
        estimated_usd=to_usd(everything.at_rates),
        calls=everything.calls,
        reported_calls=reported.calls,
        derived_calls=derived.calls,
        unpriced_calls=everything.unpriced_calls,
        failed_calls=everything.failed_calls,
        unpriced_models=sorted(each.model for each in models if not each.priced),
        library_estimate_calls=estimates.calls,
        library_estimate_usd=to_usd(estimates.amount),
        scaled_for_sampling_usd=to_usd(everything.scaled_for_sampling) if is_sampled else None,
        cache_saved_usd=to_usd(items.saved_by_caching(lines)),
        quantities={unit.name: number for unit in UNITS[COMMON:] if (number := getattr(everything.usage, unit.name))},
        models=models,
        **bound_fields(everything),
        **_tokens(everything.usage),
    )


def _models(bill: Bill) -> list[ModelCost]:
    lines: dict[str, dict[Tariff, Sum]] = defaultdict(dict)
    for tariff, line in bill.tally.lines.items():
        lines[tariff.model or NO_MODEL][tariff] = line
    sums = bill.by_tariff(lambda tariff: tariff.model or NO_MODEL)
    return [
        ModelCost(
            model=model,
            priced=not sums[model].unpriced_calls,
            classes=[name for name in _CLASS_ORDER if name in map(class_name, lines[model])],
            rates=sorted({tariff.rate for tariff in lines[model] if tariff.card}),
            reported_calls=sum(
                line.calls for tariff, line in lines[model].items() if tariff.cost_class is CostClass.REPORTED
            ),
            items=items.itemise(lines[model]),
            **row_fields(sums[model]),
        )
        for model in sorted(sums, key=lambda model: (-sums[model].amount, model))
        if sums[model].calls
    ]


def class_name(tariff: Tariff) -> str:
    """The class, with a library's estimate told apart from a provider's charge."""
    return "estimate" if tariff.is_estimate else tariff.cost_class.value


def _groups(sums: Mapping[GroupKey, Sum], by: Sequence[str], top: int | None) -> list[Group]:
    """The most expensive first, or in order of time when that is the first key. `top` folds the rest into one."""
    candidates = list(sums)
    if top and top < len(sums):  # only those that can make the cut need sorting
        least = nlargest(top, (each.amount for each in sums.values()))[-1]
        candidates = [key for key, each in sums.items() if each.amount >= least]
    shown = sorted(candidates, key=lambda key: (-sums[key].amount, *[value or "" for value in key]))[:top]
    if by and by[0] in TIME_KEYS:
        shown.sort(key=lambda key: key[0] or "")
    groups = [Group(key=dict(zip(by, key, strict=True)), **row_fields(sums[key])) for key in shown]
    if len(shown) < len(sums):
        rest = total_of(map(sums.__getitem__, sums.keys() - shown))
        groups.append(Group(key=dict.fromkeys(by, OTHER), **row_fields(rest)))
    return groups


def row_fields(line: Sum) -> dict[str, Any]:
    return {
        "calls": line.calls,
        "unpriced_calls": line.unpriced_calls,
        "failed_calls": line.failed_calls,
        **cost_fields(line),
        **_tokens(line.usage),
    }


def cost_fields(line: Sum) -> dict[str, Any]:
    usd = line.usd
    if usd is not None and not (line.below or line.above or line.unbounded):
        return {"cost_usd": usd, "low_usd": usd, "high_usd": usd, "complete": True}
    return {"cost_usd": usd, **bound_fields(line)}


def bound_fields(line: Sum) -> dict[str, Any]:
    high = None if line.unbounded else to_usd(line.amount + line.above)
    return {"low_usd": to_usd(line.amount - line.below), "high_usd": high, "complete": line.is_complete}


def _tokens(usage: Usage) -> dict[str, Any]:
    return {
        "prompt_tokens": usage.input,
        "completion_tokens": usage.output,
        "total_tokens": usage.input + usage.output,
        "cache_read_tokens": usage.cache_read,
        "cache_write_tokens": usage.cache_write,
        "reasoning_tokens": usage.reasoning,
    }
