"""The limit on an increase. A comparison that cannot be verified fails it."""

from decimal import Decimal
from fractions import Fraction
from typing import NamedTuple

from otelcost.comparison.model import Gate, Side
from otelcost.core.errors import OtelcostError
from otelcost.core.money import dollars
from otelcost.core.verdict import Bounds, Limit, Verdict

_LOW_BASE = "the base may have cost less than its total"


class Limits(NamedTuple):
    percent: Decimal | None = None
    usd: Decimal | None = None

    @classmethod
    def parse(cls, percent: str | None, usd: str | None) -> Limits:
        # A bare 0.1 could mean a tenth, a tenth of a percent or ten cents.
        share = _amount(percent.strip()[:-1]) if percent and percent.strip().endswith("%") else None
        if percent is not None and share is None:
            raise OtelcostError(
                f"--max-increase takes a percentage from 0%, such as 10%, not {percent!r}; "
                "for dollars, use --max-increase-usd"
            )
        amount = _amount(usd.removeprefix("$")) if usd else None
        if usd is not None and amount is None:
            raise OtelcostError(f"--max-increase-usd takes a number of dollars from 0, such as 2.50, not {usd!r}")
        return cls(share, amount)


def check(limits: Limits, base: Side, head: Side) -> Gate | None:
    if limits == Limits():
        return None
    before, after = (Fraction(side.cost_usd or 0) for side in (base, head))
    allowed: dict[str, Fraction] = {}
    if limits.percent is not None:
        allowed[f"{limits.percent:f}%"] = Fraction(limits.percent) / 100 * before
    if limits.usd is not None:
        allowed[dollars(limits.usd)] = Fraction(limits.usd)

    reason, passed = f"the limit cannot be verified: {why_unverifiable(base, head) or _LOW_BASE}", []
    # Against a base that is only a floor, an increase may be no increase at all.
    if base.calls and base.high_usd is not None:
        least = after - Fraction(base.high_usd)
        # What may lower both sides, as an unknown cache price does, is no increase. What lowers only the base is.
        lower = max(before - Fraction(base.low_usd) - (after - Fraction(head.low_usd)), Fraction(0))
        most = None if head.high_usd is None or not head.calls else Fraction(head.high_usd) - before + lower
        verdicts = {name: Limit(amount).verdict(Bounds(least, least, most)) for name, amount in allowed.items()}
        if passed := [name for name, verdict in verdicts.items() if verdict is Verdict.EXCEEDED]:
            reason = f"the increase is above the limit of {' and of '.join(passed)}"
        elif Verdict.UNVERIFIABLE not in verdicts.values():
            reason = ""
    return Gate(
        max_increase_percent=limits.percent, max_increase_usd=limits.usd, exceeded=bool(passed), reason=reason or None
    )


def why_unverifiable(base: Side, head: Side) -> str | None:
    doubts = [
        f"the {name} has no model calls" if side.complete else f"the {name} is incomplete"
        for name, side in (("base", base), ("head", head))
        if not side.complete or not side.calls
    ]
    return " and ".join(doubts) or None


def _amount(text: str) -> Decimal | None:
    try:
        number = Decimal(text)
    except ArithmeticError:
        return None
    return number if number.is_finite() and 0 <= number < 10**15 and number.adjusted() > -30 else None
