"""What every form of a comparison shows, as plain text that has not been escaped yet."""

from otelcost.comparison.gate import why_unverifiable
from otelcost.comparison.model import Cause, Change, Diff, Gate, Share, Side
from otelcost.core.money import dollars
from otelcost.reports.outline import NONE, Grid, change, cost, in_words, signed
from otelcost.reports.words import count

DEFAULT_ROWS = 20

_MOST_GAPS = 10
_LABELS = {  # for an increase, and for a decrease
    "calls": ("More calls", "Fewer calls"),
    "model_mix": ("Dearer models", "Cheaper models"),
    "tokens_per_call": ("More tokens per call", "Fewer tokens per call"),
    "caching": ("Less caching", "More caching"),
    "rates": ("Higher rates", "Lower rates"),
    "unpriced": ("Calls gained a price", "Calls lost their price"),
}


def subject(diff: Diff) -> str:
    return "LLM cost per trace" if diff.per == "trace" else "LLM cost"


def figure(diff: Diff) -> str:
    """A difference between floors is no change, so it is never the headline."""
    if why_unverifiable(diff.base, diff.head):
        return "change unknown"
    return change(diff.base.cost_usd or diff.base.total_usd, diff.change_usd) if diff.change_usd else "no change"


def tone(diff: Diff) -> str:
    """unknown, up, down or level."""
    if why_unverifiable(diff.base, diff.head):
        return "unknown"
    return "up" if diff.change_usd > 0 else "down" if diff.change_usd else "level"


def caveat(diff: Diff) -> str | None:
    doubt = why_unverifiable(diff.base, diff.head)
    if not doubt:
        return None
    reading = ", which may be no saving at all" if diff.change_usd < 0 else ""
    return f"{doubt.capitalize()}. What has a price differs by {signed(diff.change_usd)}{reading}."


def sides(diff: Diff) -> list[tuple[str, Side]]:
    return [("Base", diff.base), ("Head", diff.head)]


def size(side: Side) -> str:
    return count(side.calls, "call") + ("" if side.traces is None else f" in {count(side.traces, 'trace')}")


def side_lines(diff: Diff) -> list[str]:
    return [f"{label} {in_words(side)}: {size(side)}, {side.name}" for label, side in sides(diff)]


def limit(gate: Gate) -> str:
    percent, usd = gate.max_increase_percent, gate.max_increase_usd
    limits = ([] if percent is None else [f"+{percent:f}%"]) + ([] if usd is None else [f"+{dollars(usd)}"])
    return f"Limit {' and '.join(limits)}"


def gate_line(gate: Gate) -> str:
    return f"{limit(gate)}: " + (f"FAILED, {gate.reason}" if gate.reason else "held")


def causes(diff: Diff) -> list[tuple[str, Cause]]:
    """Those that moved the cost, the largest first."""
    moved = sorted((each for each in diff.causes if each.change_usd), key=lambda each: -abs(each.change_usd))
    return [(_LABELS[each.kind][each.change_usd < 0], each) for each in moved]


def cause_grid(diff: Diff) -> Grid:
    rows = [[label, signed(each.change_usd), each.detail] for label, each in causes(diff)]
    return Grid(["why", "change", "chiefly"], {0, 2}, rows)


def group_grid(diff: Diff) -> Grid:
    has_verdicts = any(share and share.status for group in diff.groups for share in (group.base, group.head))
    keys = [*diff.by, "verdict"] if has_verdicts else diff.by
    rows = [
        [
            *(NONE if value is None else value for value in group.key.values()),
            *([_moved(group, "status", "-")] if has_verdicts else []),
            _moved(group, "calls", 0),
            *(cost(share) if share else "-" for share in (group.base, group.head)),
            _change(group),
        ]
        for group in diff.groups
    ]
    return Grid([*keys, "calls", "base", "head", "change"], set(range(len(keys))), rows)


def doubts(diff: Diff) -> list[str]:
    lines = []
    for label, side in sides(diff):
        found = [f"{gap.message} {gap.fix}" for gap in side.gaps]
        found += [f"{each.where}: {each.message}" for each in side.problems]
        lines += [f"{label}: {line}" for line in found[:_MOST_GAPS]]
        if len(found) > _MOST_GAPS:
            lines.append(f"{label}: {len(found) - _MOST_GAPS:,} more, in --format json.")
    return lines


def _moved(group: Change, field: str, absent: str | int) -> str:
    def value(share: Share | None) -> str:
        found = getattr(share, field, None) or absent
        return found if isinstance(found, str) else f"{found:,}"

    before, after = value(group.base), value(group.head)
    return before if before == after else f"{before} to {after}"


def _change(group: Change) -> str:
    if not group.complete:
        return "unknown"
    if group.base and group.head and group.base.cost_usd is not None:
        return change(group.base.cost_usd, group.change_usd) if group.change_usd else "-"
    return f"{signed(group.change_usd)} ({'new' if group.head else 'gone'})"
