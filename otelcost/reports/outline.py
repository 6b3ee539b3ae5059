"""What the terminal, Markdown and the page all show, as plain text that has not been escaped yet."""

from collections.abc import Iterable, Sequence
from decimal import Decimal
from operator import attrgetter
from typing import Any, NamedTuple, Protocol

from otelcost.accounting.query import TIME_KEYS
from otelcost.core.errors import Problem
from otelcost.core.money import dollars
from otelcost.reports.model import Budget, Cost, InputProblem, ModelCost, Report, Row, WhatIf
from otelcost.reports.words import count, listed

NONE = "(none)"
DEFAULT_ROWS = 50

_MOST_PERIODS = 750  # a month of hours: a table of time should have no holes
_MOST_ON_A_PAGE = 200


class Grid(NamedTuple):
    headers: list[str]
    text_columns: set[int]  # the others are numbers
    rows: list[list[str]]


class Priced(Protocol):
    @property
    def cost_usd(self) -> Decimal | None: ...
    @property
    def low_usd(self) -> Decimal: ...
    @property
    def high_usd(self) -> Decimal | None: ...


def in_words(row: Priced) -> str:
    if row.cost_usd is None:
        return "unknown"
    if row.high_usd is None:
        return f"at least {dollars(row.low_usd)}"
    if row.high_usd > row.cost_usd:
        return f"{dollars(row.low_usd)} to {dollars(row.high_usd)}"
    if row.low_usd < row.cost_usd:
        return f"at most {dollars(row.cost_usd)} (as little as {dollars(row.low_usd)})"
    return dollars(row.cost_usd)


def headline(cost: Cost) -> tuple[str, str]:
    """The total, and whether it is complete."""
    if not cost.calls:
        return "No model calls found", "" if cost.complete else "incomplete"
    state = "incomplete: no call could be priced" if cost.cost_usd is None else "complete"
    if cost.cost_usd is not None and not cost.complete:
        is_floor = cost.high_usd is None and cost.low_usd == cost.total_usd
        state = "incomplete: " + (
            "this is only a floor" if is_floor else f"the best figure is {dollars(cost.total_usd)}"
        )
    return f"Total {in_words(cost)}", state


def gaps_title(cost: Cost) -> str:
    return "Why the total is only a floor" if cost.high_usd is None else "Why the bill may be higher"


def summary(cost: Cost) -> list[str]:
    classes = [
        f"{calls:,} {name}" + ("" if usd is None else f" ({dollars(usd)})")
        for name, calls, usd in (
            ("reported", cost.reported_calls, cost.reported_usd),
            ("derived", cost.derived_calls, cost.derived_usd),
            ("unpriced", cost.unpriced_calls, None),
        )
        if calls
    ]
    lines = []
    if cost.calls:
        lines.append(f"{count(cost.calls, 'call')}: {', '.join(classes)}")
        lines.append(f"{count(cost.total_tokens, 'token')}: {cost.prompt_tokens:,} in, {cost.completion_tokens:,} out")
    if cost.failed_calls:
        lines.append(f"{count(cost.failed_calls, 'refused request')}, not billed")
    if cost.scaled_for_sampling_usd:
        lines.append(f"Scaled up for sampling, the likely spend is {dollars(cost.scaled_for_sampling_usd)}")
    return lines


def budget_line(budget: Budget) -> str:
    state = f"FAILED, {budget.reason}" if budget.reason else f"held, {used(budget)} used"
    return f"Budget {dollars(budget.limit_usd)}: {state}"


def used(budget: Budget) -> str:
    if budget.high_usd is None:
        return f"at least {percent(budget.low_usd / budget.limit_usd)}".replace("<1%", "0%")
    return ("at most " if budget.low_usd < budget.high_usd else "") + percent(budget.high_usd / budget.limit_usd)


def skipped(files: Iterable[InputProblem | Problem]) -> list[str]:
    """One line for each reason, since a folder may hold many files of one kind."""
    places: dict[str, list[str]] = {}
    for each in files:
        places.setdefault(each.message, []).append(each.where)
    return [f"skipped {listed(where, 2)}: {message}" for message, where in places.items()]


def what_if_line(what_if: WhatIf) -> str:
    line = f"the total would be {in_words(what_if)}"
    if what_if.total_usd is None or what_if.change_usd is None:
        return line
    return f"{line}, a change of {change(what_if.total_usd - what_if.change_usd, what_if.change_usd)}"


def what_if_grid(what_if: WhatIf) -> Grid:
    rows = [
        [swap.model, swap.instead, f"{swap.actual.calls:,}", cost(swap.actual), cost(swap.repriced)]
        for swap in what_if.swaps
    ]
    return Grid(["model", "at the rates of", "calls", "actual", "what if"], {0, 1}, rows)


def most_groups(by: Sequence[str], form: str) -> int | None:
    """How many groups a format shows unless it is told."""
    if form in ("json", "csv"):
        return None
    return _MOST_PERIODS if by[0] in TIME_KEYS else _MOST_ON_A_PAGE if form == "html" else DEFAULT_ROWS


def grids(report: Report, top: int | None) -> list[Grid]:
    """The groups, if any were asked for, then the models. Long lists end in one row for the rest."""
    found = group_grids(report, top or most_groups(report.by, "table")) if report.groups else []
    if report.by != ["model"]:
        found += model_grids(report.cost.models, (None if report.by else top) or DEFAULT_ROWS)
    return found


def model_grids(models: Sequence[ModelCost], most: int = DEFAULT_ROWS) -> list[Grid]:
    if not models:
        return []
    grid, *bounds = _grids(["model"], [[each.model] for each in models[:most]], models, len(models))
    classes = [each.classes[0] if len(each.classes) == 1 else "mixed" for each in models[:most]]
    grid.text_columns.add(len(grid.headers) - 1)
    for row, name in zip([grid.headers, *grid.rows], ["class", *classes, ""], strict=False):
        row.insert(-1, name)
    return [grid, *bounds]


def group_grids(report: Report, most: int | None) -> list[Grid]:
    named = report.groups[:-1] if report.folded_groups else report.groups
    names = [[NONE if value is None else value for value in group.key.values()] for group in named[:most]]
    grid, *bounds = _grids(list(report.by), names, report.groups, len(named) + report.folded_groups)
    if report.what_if:
        grid.headers.append("what if")
        for cells, row in zip(grid.rows, _shown(report.what_if.groups, len(names)), strict=True):
            cells.append(cost(row))
    return [grid, *bounds]


def _grids(keys: list[str], names: list[list[str]], rows: Sequence[Row], number: int) -> list[Grid]:
    """The rows, and then the bounds of those whose cost does not say them.

    The rows that have no name become one. `number` is how many there were before any were folded.
    """
    labels = [*names, [f"({number - len(names):,} more)", *[""] * (len(keys) - 1)]]
    shown = list(zip(labels, _shown(rows, len(names)), strict=False))
    refused = ["refused"] if any(row.failed_calls and not row.calls for _, row in shown) else []
    cells = [
        [
            *label,
            *(f"{calls:,}" for calls in (row.calls, row.failed_calls)[: 1 + len(refused)]),
            *(tokens(row.prompt_tokens), tokens(row.completion_tokens), cached(row), cost(row)),
        ]
        for label, row in shown
    ]
    found = [Grid([*keys, "calls", *refused, "input", "output", "cached", "cost"], set(range(len(keys))), cells)]
    if ranges := [[*label, *bounds(row)] for label, row in shown if has_range(row)]:
        found.append(Grid([*keys, "at least", "at most"], set(range(len(keys))), ranges))
    return found


def has_range(row: Priced) -> bool:
    """Whether its bounds say more than `cost` does."""
    best = row.cost_usd or 0
    return row.low_usd != best or row.high_usd not in (None, best)


def bounds(row: Priced) -> tuple[str, str]:
    return dollars(row.low_usd), "unknown" if row.high_usd is None else dollars(row.high_usd)


def _shown(rows: Sequence[Row], most: int) -> Sequence[Row]:
    return [*rows[:most], fold(rows[most:])] if len(rows) > most else rows


def fold(rows: Sequence[Row]) -> Row:
    costs = [row.cost_usd for row in rows if row.cost_usd is not None]
    highs = [row.high_usd for row in rows if row.high_usd is not None]
    summed = Row.model_fields.keys() - {"cost_usd", "high_usd", "complete"}
    sums: dict[str, Any] = {name: sum(map(attrgetter(name), rows)) for name in summed}
    return Row(
        cost_usd=sum(costs, Decimal(0)) if costs else None,
        high_usd=sum(highs, Decimal(0)) if len(highs) == len(rows) else None,
        complete=all(row.complete for row in rows),
        **sums,
    )


def cost(row: Priced) -> str:
    """The best figure, marked with the side that the bill is on, or with ~ if it may be on either."""
    if row.cost_usd is None:
        return "unknown"
    may_be_less, may_be_more = row.low_usd < row.cost_usd, row.high_usd is None or row.high_usd > row.cost_usd
    return ("~" if may_be_less and may_be_more else "<=" if may_be_less else ">=" * may_be_more) + dollars(row.cost_usd)


def is_floor(cell: str) -> bool:
    """Whether a cell that `cost` wrote is short of a complete amount."""
    return cell == "unknown" or cell.startswith((">=", "~"))


def cached(row: Row) -> str:
    return percent(row.cache_read_tokens / row.prompt_tokens) if row.cache_read_tokens else "-"


def percent(share: float | Decimal) -> str:
    """Never 0% for some, nor 100% for most."""
    return "<1%" if 0 < share < 0.01 else ">99%" if 0.99 < share < 1 else f"{share:.0%}"


def signed(usd: Decimal) -> str:
    return f"+{dollars(usd)}" if usd > 0 else dollars(usd)


def signed_percent(share: Decimal) -> str:
    places = max(1, -(share * 100).adjusted()) if share else 0
    return f"{share:{'+' if share else ''},.{places}%}"


def change(before: Decimal, by: Decimal) -> str:
    return signed(by) + (f" ({signed_percent(by / before)})" if before and by else "")


def age(seconds: float) -> str:
    for size, unit in ((3600, "hour"), (60, "minute"), (1, "second")):
        if seconds >= size:
            return f"{count(int(seconds // size), unit)} ago"
    return "just now"


def tokens(number: int) -> str:
    """At most seven characters, so that a row fits in 80 columns."""
    for size, unit in ((10**12, "T"), (10**9, "B"), (10**6, "M")):
        if number >= size:
            return f"{number / size:.2f}{unit}"
    return f"{number:,}"


def per(quantity: int) -> str:
    """What follows a price that is for this many."""
    return {1: " each", 1000: "/K", 10**6: "/M"}.get(quantity, f"/{quantity:,}")
