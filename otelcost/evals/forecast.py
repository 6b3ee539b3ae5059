"""`--dry`: what a run would do and cost. It replays recordings, and calls nothing."""

import dataclasses
from decimal import Decimal
from typing import Literal

from pydantic import Field

from otelcost.accounting.tally import Sum
from otelcost.core.money import to_usd
from otelcost.evals.attempt import Attempt
from otelcost.evals.bill import SuiteBill
from otelcost.evals.endpoints import Endpoint, Remote
from otelcost.evals.errors import AttemptError
from otelcost.evals.plan import Arm, Plan
from otelcost.evals.recordings import Recordings
from otelcost.evals.scorers.base import Scorer
from otelcost.evals.targets.shell import Shell
from otelcost.reports.model import Part


class Payer(Part):
    role: Literal["pipeline", "judge"]
    type: str
    model: str | None
    requests: int  # one for each attempt; for a shell target, runs of the command
    recorded: int  # of those
    paid: int  # that would go out under this --cache mode, retries aside
    forecast_usd: Decimal | None  # for all of the requests: those with no recording at the mean of the others


class TargetForecast(Part):
    name: str
    cases: int
    trials: int
    attempts: int  # less those that --resume carries forward
    payers: list[Payer]
    forecast_usd: Decimal | None  # None unless every payer has one


class Forecast(Part):
    version: Literal["otelcost.forecast.v1"] = Field(default="otelcost.forecast.v1", alias="schema")
    targets: list[TargetForecast]
    case_ids: list[str]
    budget_usd: Decimal | None
    models_without_rate: list[str]
    notes: list[str]


def forecast(plan: Plan) -> Forecast:
    return Forecast(
        targets=[_target(plan, arm) for arm in plan.arms],
        case_ids=[case.id for case in plan.cases],
        budget_usd=plan.limit and to_usd(int(plan.limit.amount)),
        models_without_rate=plan.without_rate(),
        notes=plan.notes,
    )


def _target(plan: Plan, arm: Arm) -> TargetForecast:
    replaying = dataclasses.replace(plan.runtime, recordings=Recordings(plan.runtime.recordings.folder, "replay"))
    attempts = [
        dataclasses.replace(each, runtime=replaying, charges=[]) for each in arm.attempts if not each.is_carried
    ]
    payers = []
    for at, payer in enumerate(plan.payers(arm)):
        if at and not isinstance(payer, Endpoint):
            continue
        sums = [spent for each in attempts if (spent := _replayed(each, at, payer, arm)) is not None]
        known = [] if any(each.unbounded for each in sums) else [each.amount for each in sums]
        if known and payer.type == "trace":  # several attempts may read the same one
            known = [SuiteBill(True, attempts).priced.amount, *[0] * (len(known) - 1)]
        mode, is_paid = plan.options.cache, isinstance(payer, Remote | Shell)
        unpaid = len(attempts) if mode == "replay" or not is_paid else len(sums) if mode == "auto" else 0
        is_free = payer.type == "saved" or not attempts
        payers.append(
            Payer(
                role="judge" if at else "pipeline",
                type=payer.type,
                model=payer.model if isinstance(payer, Endpoint) else None,
                requests=len(attempts),
                recorded=len(sums),
                paid=len(attempts) - unpaid,
                forecast_usd=to_usd(sum(known) * len(attempts) // (len(known) or 1)) if known or is_free else None,
            )
        )
    amounts = [each.forecast_usd for each in payers]
    return TargetForecast(
        name=arm.name,
        cases=len(plan.cases),
        trials=plan.suite.run.trials.count,
        attempts=len(attempts),
        payers=payers,
        forecast_usd=None if None in amounts else sum(filter(None, amounts), Decimal(0)),
    )


def _replayed(attempt: Attempt, at: int, payer: object, arm: Arm) -> Sum | None:
    """What one payer's part of an attempt cost when it was recorded. A judge's request needs the target's answer."""
    attempt.payer, attempt.charges = at, []
    try:
        if not isinstance(payer, Scorer):
            attempt.answer = arm.target.answer(attempt)
            return attempt.spent("pipeline")
        if attempt.answer:
            payer.score(attempt.answer, attempt)
            return attempt.spent("judge")
    except AttemptError:
        pass
    return None
