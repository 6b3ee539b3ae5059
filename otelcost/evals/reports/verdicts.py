"""From attempts to a case's verdict, and from cases to the gates."""

from collections.abc import Sequence
from statistics import fmean

from otelcost.evals.attempt import Attempt
from otelcost.evals.reports.model import CaseStatus, Classification, GateResult
from otelcost.evals.suite import Gate, Require

_ROUNDING = 1e-9


def case_status(attempts: Sequence[Attempt], require: Require) -> CaseStatus:
    """A halted run still decides a case whose missing trials could not have changed it."""
    statuses = [attempt.status for attempt in attempts]
    needed = {"all": len(statuses), "majority": len(statuses) // 2 + 1, "any": 1}[require]
    passes = statuses.count("passed")
    if passes >= needed:
        return "passed"
    return "not-dispatched" if passes + statuses.count("not-dispatched") >= needed else "failed"


def reasons(attempts: Sequence[Attempt]) -> list[str]:
    trials: dict[str, list[int]] = {}
    for attempt in attempts:
        faults = [f"{score.scorer}: {score.reason}" for score in attempt.scores if not score.passed]
        for fault in dict.fromkeys(filter(None, (attempt.error, *faults))):
            trials.setdefault(fault, []).append(attempt.trial)
    if len(attempts) == 1:
        return list(trials)
    return [f"trial {', '.join(map(str, numbers))}: {fault}" for fault, numbers in trials.items()]


def check_gate(gate: Gate, attempts: Sequence[Attempt], pass_rate: float, labels: Classification | None) -> GateResult:
    value: float | None = pass_rate
    if gate.type == "mean_score":
        chosen = (score for attempt in attempts for score in attempt.scores if gate.scorer in (None, score.scorer))
        scores = [score.score for score in chosen if score.score is not None]
        # An attempt whose target failed scores 0, with the weight of an average one.
        unanswered = sum(attempt.status == "error" and not attempt.scores for attempt in attempts)
        answered = sum(bool(attempt.scores) for attempt in attempts)
        value = fmean(scores) * answered / (answered + unanswered) if scores else None
    elif gate.type != "pass_rate":
        value = getattr(labels, gate.type)
    passed = value is not None and value >= float(gate.min) - _ROUNDING
    return GateResult(
        type=gate.type, scorer=gate.scorer, min=gate.min, value=value, passed=passed, decides=gate.decides
    )
