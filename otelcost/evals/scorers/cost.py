"""The target stayed within its limits of spend."""

from decimal import Decimal
from typing import Literal, Self

from pydantic import Field, model_validator

from otelcost.accounting.bill import Bill, hides_tokens
from otelcost.core.money import dollars, from_usd, to_usd
from otelcost.core.verdict import Limit, Verdict
from otelcost.dialects.trajectory.model import Trajectory
from otelcost.evals.attempt import Attempt, Score
from otelcost.evals.scorers.base import Scorer
from otelcost.pricing.pricer import CostClass
from otelcost.reports.doubts import UNTRACED, describe, why_unpriced
from otelcost.reports.words import count


class CostLimit(Scorer):
    type: Literal["cost"]
    max_usd: Decimal | None = Field(None, ge=0, lt=10**15)
    max_tokens: int | None = Field(None, ge=0)
    max_calls: int | None = Field(None, ge=0)

    @model_validator(mode="after")
    def _has_a_limit(self) -> Self:
        if self.max_usd is None and self.max_tokens is None and self.max_calls is None:
            raise ValueError("give max_usd, max_tokens or max_calls")
        return self

    def score(self, answer: Trajectory, attempt: Attempt) -> Score:
        if attempt.untraced == "native":  # the format has no place for usage; a run with only such cases fails
            return Score(scorer=self.type, score=None, passed=True, reason="not checked on a native trajectory")
        if attempt.untraced:
            what = "a saved answer" if attempt.untraced == "saved" else UNTRACED[attempt.untraced].what
            return self.verdict(f"cannot be checked: the case has {what}")
        bill = attempt.bill("pipeline")
        limits = [
            ("max_usd", self.max_usd, from_usd(self.max_usd or Decimal(0)), bill.total.bounds),
            ("max_tokens", self.max_tokens, self.max_tokens or 0, bill.tokens),
            ("max_calls", self.max_calls, self.max_calls or 0, bill.calls),
        ]
        faults, unverified = [], []
        for name, given, amount, bounds in limits:
            verdict = Verdict.HELD if given is None else Limit(amount).verdict(bounds)
            if verdict is Verdict.EXCEEDED:
                used = int(bounds.total)
                said = dollars(to_usd(used)) if name == "max_usd" else count(used, name[4:-1])
                faults.append(f"{said} is over {name} {given}")
            elif verdict is Verdict.UNVERIFIABLE:
                unverified.append(name)
        return self.verdict(
            "; ".join(faults) or (f"cannot be checked: {_why(unverified[0], bill)}" if unverified else None)
        )


def _why(limit: str, bill: Bill) -> str:
    if bill.doubts:
        return "spans were lost or sampled"
    if limit == "max_calls":
        return "some requests are not recorded one by one, so there may be more calls"
    unpriced = [tariff for tariff in bill.tally.lines if tariff.cost_class is CostClass.UNPRICED]
    if tariff := next((each for each in unpriced if limit == "max_usd" or hides_tokens(each)), None):
        return f"a call to {tariff.model or 'a model'} is unpriced, with {why_unpriced(tariff)[0]}"
    if limit == "max_tokens":
        return "a call has tokens that are missing from its counts"
    why = next(doubt.message for doubt in describe(bill) if doubt.direction == "up").removesuffix(".")
    most = bill.total.bounds.high
    return f"the cost {'is only a floor' if most is None else f'may be {dollars(to_usd(int(most)))}'} ({why})"
