"""From finished attempts to the report."""

from collections import Counter
from collections.abc import Iterator, Sequence
from decimal import Decimal
from itertools import batched
from typing import Any, NamedTuple

from otelcost.accounting.tally import NOTHING, UNBOUNDED, Sum, total_of
from otelcost.core.money import to_usd
from otelcost.core.verdict import Verdict
from otelcost.evals.attempt import Attempt
from otelcost.evals.bill import SuiteBill
from otelcost.evals.fields import as_text
from otelcost.evals.plan import Arm, Plan
from otelcost.evals.reports import verdicts, wording
from otelcost.evals.reports.classification import classify
from otelcost.evals.reports.model import AttemptResult, CaseResult, EvalReport, Summary, TargetResult
from otelcost.evals.resume import checkpoint
from otelcost.reports.build import build_report, cost_fields, row_fields
from otelcost.reports.gates import check_budget
from otelcost.reports.model import Budget, Report, Row
from otelcost.reports.words import count

_DEEPEST = 32
_NO_SPEND = Row(**row_fields(NOTHING))


class ArmResult(NamedTuple):
    target: TargetResult
    cases: list[CaseResult]
    attempts: list[Attempt]
    bill: SuiteBill
    report: Report  # grouped by role


def arm_result(plan: Plan, arm: Arm) -> ArmResult:
    trials = plan.suite.run.trials.count
    by_case = list(batched(arm.attempts, trials, strict=True))
    cases = [_case(plan, arm, each) for each in by_case]
    labels = classify(by_case) if plan.suite.run.classifies else None
    bill = SuiteBill(arm.reads_traces, arm.attempts)
    summary = _summary(bill, cases)
    rows = len(cases) - summary["not_dispatched"]
    usd, passed = summary["cost_usd"], summary["passed"]
    target = TargetResult(
        name=arm.name,
        cost_per_pass_usd=round(usd / passed, 12) if usd is not None and passed else None,
        gates=[verdicts.check_gate(gate, arm.attempts, summary["pass_rate"], labels) for gate in plan.suite.run.gates],
        budget=plan.limit and check_budget(bill.budgeted(), plan.limit, halt=arm.halt, rows=rows),
        halted=arm.halt,
        classification=labels,
        **summary,
    )
    return ArmResult(target, cases, arm.attempts, bill, _report(plan, bill, arm.attempts))


def _report(plan: Plan, bill: SuiteBill, attempts: Sequence[Attempt]) -> Report:
    problems = sorted({problem for attempt in attempts for problem in attempt.problems})
    return build_report(bill.bill(), plan.rates, problems=problems)


def _notes(bill: SuiteBill, attempts: Sequence[Attempt]) -> Iterator[str]:
    if saved := len({attempt.case.id for attempt in attempts if attempt.untraced == "saved"}):
        yield f"{count(saved, 'case')} with a saved answer. What it cost to produce is not in the total."
    if bill.repeated_calls:
        yield "Some cases or trials read the same trace. Each shows its cost, and the total counts it once."


def build_eval_report(plan: Plan, arms: Sequence[ArmResult]) -> EvalReport:
    cases = [case for arm in arms for case in arm.cases]
    attempts, bill = [each for arm in arms for each in arm.attempts], SuiteBill()
    for arm in arms:
        bill.include(arm.bill)
    report = arms[0].report if len(arms) == 1 else _report(plan, bill, attempts)
    failures = [f"{arm.target.name}: {each}" if len(arms) > 1 else each for arm in arms for each in _failures(arm)]
    shared: dict[str, Any] = dict(report) | {
        "notes": [*plan.notes, *sorted(plan.runtime.warnings), *_notes(bill, attempts), *report.notes],
        "budget": _joint_budget([arm.target for arm in arms]),
    }
    del shared["version"]
    allowed = ("passed", "failed") if any(gate.decides for gate in plan.suite.run.gates) else ("passed",)
    return EvalReport(
        **shared,
        suite=str(plan.path),
        passed=not failures and all(case.status in allowed for case in cases),
        halted=any(arm.target.halted for arm in arms),
        failures=failures,
        summary=Summary(**_summary(bill, cases)),
        targets=[arm.target for arm in arms],
        cases=cases,
    )


def _case(plan: Plan, arm: Arm, attempts: Sequence[Attempt]) -> CaseResult:
    case = attempts[0].case
    status = verdicts.case_status(attempts, plan.require)
    reasons = [] if status == "passed" else verdicts.reasons(attempts)
    if status == "not-dispatched":
        reasons.append(f"not dispatched: {arm.halt}")
    parts = [(each.spent("pipeline"), each.spent("judge")) for each in attempts]
    pipeline, judge = map(total_of, zip(*parts, strict=True)) if parts[1:] else parts[0]
    return CaseResult(
        id=case.id,
        tags=case.tags,
        question=case.input or attempts[0].question,
        expected=None if case.expected is None else as_text(case.expected),
        target=arm.name,
        status=status,
        reasons=reasons,
        attempts=[_attempt(each, _both(*spent)) for each, spent in zip(attempts, parts, strict=True)],
        **_spend(pipeline, judge, is_finished=status != "not-dispatched"),
    )


def _attempt(attempt: Attempt, spent: Sum) -> AttemptResult:
    answer = attempt.answer
    steps = answer.steps if answer else None
    return AttemptResult(
        trial=attempt.trial,
        status=attempt.status,
        output=answer.final_output if answer else None,
        steps=None if steps is None else [{"tool": step.tool, "input": _shallow(step.input)} for step in steps],
        scores=attempt.scores,
        error=attempt.error,
        **cost_fields(spent),
        carried=attempt.is_carried,
        checkpoint=checkpoint(attempt),
    )


def _shallow(value: Any, depth: int = _DEEPEST) -> Any:
    """JSON writers refuse nesting far short of what a trace may hold, so the deepest part is given as text."""
    if not isinstance(value, dict | list):
        return value
    if not depth:
        return as_text(value)
    if isinstance(value, list):
        return [_shallow(each, depth - 1) for each in value]
    return {key: _shallow(each, depth - 1) for key, each in value.items()}


def _both(pipeline: Sum, judge: Sum) -> Sum:
    return pipeline if judge is NOTHING else pipeline + judge


def _spend(pipeline: Sum, judge: Sum, *, is_finished: bool = True) -> dict[str, Any]:
    parts = {"pipeline": pipeline, "judge": judge}
    rows = {role: _NO_SPEND if part == NOTHING else Row(**row_fields(part)) for role, part in parts.items()}
    both = _both(pipeline, judge)
    return row_fields(both if is_finished else both + UNBOUNDED) | rows


def _summary(bill: SuiteBill, cases: Sequence[CaseResult]) -> dict[str, Any]:
    statuses, roles = Counter(case.status for case in cases), bill.bill().groups
    return _spend(roles.get(("pipeline",), NOTHING), roles.get(("judge",), NOTHING)) | {
        "passed": statuses["passed"],
        "failed": len(cases) - statuses["passed"],
        "not_dispatched": statuses["not-dispatched"],
        "total": len(cases),
        "pass_rate": statuses["passed"] / len(cases),
        "actual_usd": to_usd(bill.actual),
        "recorded_usd": to_usd(bill.priced.amount - bill.actual),
    }


def _failures(arm: ArmResult) -> list[str]:
    target = arm.target
    found = []
    if reason := f"halted: {target.halted}" if target.halted else target.budget and target.budget.reason:
        is_about_prices = "unpriced" in reason or "floor" in reason or "may be" in reason
        found.append(reason + (" (see --allow-unpriced)" if is_about_prices else ""))
    found += [wording.gate(each) for each in target.gates if not each.passed]
    limits = [score for attempt in arm.attempts for score in attempt.scores if score.scorer == "cost"]
    if limits and all(score.score is None for score in limits):
        found.append("the cost scorer checked nothing: native trajectories record no model calls")
    return found


def _joint_budget(targets: Sequence[TargetResult]) -> Budget | None:
    """Under a matrix, the sum of the wallets. It holds only if each of them does."""
    budgets = {target.name: target.budget for target in targets if target.budget}
    if len(budgets) < 2:
        return targets[0].budget
    each = budgets.values()
    highs, found = [budget.high_usd for budget in each], {budget.verdict for budget in each}
    return Budget(
        limit_usd=sum((budget.limit_usd for budget in each), Decimal(0)),
        spent_usd=sum((budget.spent_usd for budget in each), Decimal(0)),
        low_usd=sum((budget.low_usd for budget in each), Decimal(0)),
        high_usd=None if None in highs else sum(filter(None, highs), Decimal(0)),
        verdict=next(worst for worst in (Verdict.EXCEEDED, Verdict.UNVERIFIABLE, Verdict.HELD) if worst in found),
        exceeded=any(budget.exceeded for budget in each),
        halted=any(budget.halted for budget in each),
        completed_rows=sum(budget.completed_rows or 0 for budget in each),
        reason="; ".join(f"{name}: {budget.reason}" for name, budget in budgets.items() if budget.reason) or None,
    )
