"""From two runs to their difference."""

from collections.abc import Iterator, Sequence
from decimal import Decimal
from fractions import Fraction

from otelcost.accounting.query import TIME_KEYS
from otelcost.accounting.tally import GroupKey
from otelcost.comparison import gate
from otelcost.comparison.causes import find_causes
from otelcost.comparison.model import Change, Diff, Per, Share, Side
from otelcost.comparison.runs import Case, Compared, Saved
from otelcost.core.errors import OtelcostError
from otelcost.core.money import DOLLAR, Money, to_usd
from otelcost.reports.build import OTHER
from otelcost.reports.model import Row
from otelcost.reports.outline import fold
from otelcost.reports.words import listed

Rows = dict[GroupKey, list[Row]]


def compare(
    base: Compared,
    head: Compared,
    *,
    by: Sequence[str] = (),
    per: Per = "run",
    top: int | None = None,
    limits: gate.Limits | None = None,
) -> Diff:
    """Without `by`, eval reports are compared by case and all else by model. `top` folds the smaller changes."""
    by = list(by) or _default_keys(base, head)
    units = _units(base, per), _units(head, per)
    before, after = _side(base, units[0]), _side(head, units[1])
    amounts = _divided(before.total_usd, units[0]), _divided(after.total_usd, units[1])
    change = amounts[1] - amounts[0]
    is_known = not gate.why_unverifiable(before, after)
    return Diff(
        per=per,
        base=before,
        head=after,
        change_usd=to_usd(change),
        change_percent=to_usd(100 * DOLLAR * change // amounts[0]) if amounts[0] and is_known else None,
        complete=before.complete and after.complete,
        causes=find_causes(base.report.cost.models, head.report.cost.models, units, change),
        by=by,
        groups=_groups((base.rows(by), head.rows(by)), by, units, top, (_is_whole(base), _is_whole(head))),
        gate=gate.check(limits or gate.Limits(), before, after),
        notes=list(_notes(base, head, per)),
    )


def _units(run: Compared, per: Per) -> int:
    if per == "run":
        return 1
    traces = _traces(run)
    if traces is None:
        raise OtelcostError(f"{run.name} does not count its traces: save it with `otelcost analyze --format json`")
    if not traces and run.report.cost.calls:
        raise OtelcostError(f"the spans of {run.name} have no trace ids, so there is no cost per trace")
    return traces or 1


def _traces(run: Compared) -> int | None:
    return run.report.traces if run.cases is None else len(run.cases)


def _default_keys(base: Compared, head: Compared) -> list[str]:
    if base.cases is None or head.cases is None:
        return ["model"]
    has_matrix = any(len({case.target for case in cases}) > 1 for cases in (base.cases, head.cases))
    return ["case", "target"] if has_matrix else ["case"]


def _is_whole(run: Compared) -> bool:
    """Whether a group that the run lacks truly had no calls."""
    return not run.unfinished and all(gap.model or gap.calls for gap in run.report.gaps)


def _side(run: Compared, units: int) -> Side:
    report, cost = run.report, run.report.cost
    return Side(
        name=run.name,
        calls=cost.calls,
        total_tokens=cost.total_tokens,
        cost_usd=None if cost.cost_usd is None else to_usd(_divided(cost.total_usd, units)),
        low_usd=to_usd(_divided(cost.low_usd, units)),
        high_usd=None if cost.high_usd is None or run.unfinished else to_usd(_divided(cost.high_usd, units)),
        complete=cost.complete and not run.unfinished,
        total_usd=cost.total_usd,
        traces=_traces(run),
        gaps=report.gaps + run.unfinished,
        problems=report.problems,
    )


def _divided(usd: Decimal, units: int) -> Money:
    return round(Fraction(_money(usd), units))


def _money(usd: Decimal) -> Money:
    numerator, denominator = usd.as_integer_ratio()
    return numerator * DOLLAR // denominator


def _amount(rows: Sequence[Row], units: int) -> Money:
    return sum(_money(row.cost_usd) for row in rows if row.cost_usd) // units


def _groups(
    sides: tuple[Rows, Rows], by: list[str], units: tuple[int, int], top: int | None, whole: tuple[bool, bool]
) -> list[Change]:
    """The largest change first, after those that are in doubt or whose verdict changed."""
    base, head = sides

    def change(key: dict[str, str | None], before: Sequence[Row], after: Sequence[Row]) -> Change:
        shares = _share(before, units[0]), _share(after, units[1])
        return Change(
            key=key,
            base=shares[0],
            head=shares[1],
            change_usd=to_usd(_amount(after, units[1]) - _amount(before, units[0])),
            complete=all(share.complete if share else known for share, known in zip(shares, whole, strict=True)),
        )

    def rank(key: GroupKey) -> tuple[bool, Money, list[str]]:
        before, after = base.get(key, ()), head.get(key, ())
        is_news = bool(before and after) and _status(before) != _status(after)
        size = abs(_amount(after, units[1]) - _amount(before, units[0]))
        return not is_news and all(row.complete for row in (*before, *after)), -size, [value or "" for value in key]

    keys = sorted(base.keys() | head.keys(), key=rank)
    shown, rest = keys[:top], keys[top:] if top else []
    if by[0] in TIME_KEYS:
        shown.sort(key=lambda key: key[0] or "")
    changes = [change(dict(zip(by, key, strict=True)), base.get(key, ()), head.get(key, ())) for key in shown]
    if rest:
        before, after = ([row for key in rest for row in side.get(key, ())] for side in sides)
        changes.append(change(dict.fromkeys(by, OTHER), before, after))
    return changes


def _share(rows: Sequence[Row], units: int) -> Share | None:
    if not rows:
        return None
    row = fold(rows)
    is_unknown = row.cost_usd is None and (row.calls or not row.complete)
    return Share(
        calls=row.calls,
        total_tokens=row.total_tokens,
        cost_usd=None if is_unknown else to_usd(_amount(rows, units)),
        low_usd=to_usd(_money(row.low_usd) // units),
        high_usd=None if row.high_usd is None else to_usd(_money(row.high_usd) // units),
        complete=row.complete,
        status=_status(rows),
    )


def _status(rows: Sequence[Row]) -> str | None:
    statuses = {row.status for row in rows if isinstance(row, Case)}
    return "mixed" if len(statuses) > 1 else next(iter(statuses), None)


def _notes(base: Compared, head: Compared, per: Per) -> Iterator[str]:
    if base.cases is not None and head.cases is not None:
        before, after = ({case.id for case in cases} for cases in (base.cases, head.cases))
        for side, only in (("base", before - after), ("head", after - before)):
            if only:
                yield f"Only the {side} has these cases, and they count towards its total: {listed(only)}."
    if per == "trace" and (base.cases is not None or head.cases is not None):
        yield "Each case of an eval report counts as one trace."
    if isinstance(base.report, Saved) != isinstance(head.report, Saved):
        saved = "base" if isinstance(base.report, Saved) else "head"
        yield f"The {saved} is a saved report, so it keeps the rates that it was saved with."
