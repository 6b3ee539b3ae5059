"""What every form of the report says, as plain text that has not been escaped yet."""

from decimal import Decimal
from typing import TYPE_CHECKING

from otelcost.core.money import dollars
from otelcost.evals.bill import NATIVE
from otelcost.evals.reports.model import CaseResult, EvalReport, GateResult
from otelcost.reports import outline
from otelcost.reports.model import Row
from otelcost.reports.outline import Grid
from otelcost.reports.words import count

if TYPE_CHECKING:
    from otelcost.evals.forecast import Forecast

_DOLLARS = ("cost_usd", "low_usd", "high_usd")
LABELS = {"passed": "PASS", "failed": "FAIL", "not-dispatched": "not-dispatched"}


def last_line(report: EvalReport) -> str:
    """Like the budget, it leaves native trajectories out."""
    summary = report.summary
    if report.gaps and all(gap.kind == NATIVE for gap in report.gaps):
        summary = summary.model_copy(update={"high_usd": summary.cost_usd})
    counts = f"{summary.passed:,} passed, {summary.failed:,} failed, {summary.total:,} total"
    if not summary.calls:
        return f"{counts} · no model calls seen"
    cost = "cost unknown" if summary.cost_usd is None else outline.in_words(summary)
    return f"{counts} · {count(summary.total_tokens, 'token')} · {cost}"


def cost(row: Row) -> str:
    """A dash where nothing was spent, which is not the same as unknown."""
    return "-" if not row.calls and row.complete else outline.cost(row)


def gate(result: GateResult) -> str:
    name = result.type + (f" of {result.scorer}" if result.scorer else "")
    if result.value is None:
        why = "there are no scores" if result.type == "mean_score" else "no case has an `expected`"
        return f"{name} cannot be verified: {why}"
    line = f"{name} {result.value:.4g} {'meets' if result.passed else 'is below'} the minimum of {result.min}"
    return line + (", so failed cases do not fail the run" if result.decides and result.passed else "")


def name(report: EvalReport, case: CaseResult) -> str:
    return f"{case.target}/{case.id}" if len(report.targets) > 1 else case.id


def spend_lines(report: EvalReport) -> list[str]:
    summary = report.summary
    lines = [
        f"{role}: {count(row.calls, 'call')}, {count(row.total_tokens, 'token')}, {outline.in_words(row)}"
        for role, row in (("Pipeline", summary.pipeline), ("Judge", summary.judge))
        if row.calls
    ]
    return lines + recorded(report)


def recorded(report: EvalReport) -> list[str]:
    summary = report.summary
    line = f"Recorded cost {dollars(summary.recorded_usd)}, actual spend {dollars(summary.actual_usd)}"
    return [line + ("" if summary.complete else " (priced calls only)")] if summary.recorded_usd else []


def held(report: EvalReport) -> list[str]:
    """The budgets and gates that held, and the classification. The others are among the failures."""
    lines = []
    for target in report.targets:
        own = [outline.budget_line(target.budget)] if target.budget and not target.budget.reason else []
        own += [f"Gate: {gate(each)}" for each in target.gates if each.passed]
        if (labels := target.classification) and labels.labeled_cases:
            figures = f"accuracy {labels.accuracy:.4g}, macro F1 {labels.macro_f1:.4g}"
            own.append(f"Classification: {figures}, over {count(labels.labeled_cases, 'case')} with a label")
        lines += [f"{target.name}: {line}" if len(report.targets) > 1 else line for line in own]
    return lines


def case_grid(report: EvalReport) -> Grid:
    rows = [
        [LABELS[case.status], name(report, case), _tokens(case), cost(case.pipeline), cost(case.judge)]
        for case in report.cases
    ]
    return Grid(["result", "case", "tokens", "pipeline", "judge"], {0, 1}, rows)


def matrix_grid(report: EvalReport) -> Grid:
    rows = []
    for each in report.targets:
        shares = {name: usd and usd / (each.passed or 1) for name in _DOLLARS for usd in [getattr(each, name)]}
        per_pass = cost(each.model_copy(update=shares)) if each.passed else "-"
        passes = f"{each.passed:,}/{each.total:,}"
        rows.append([each.name, passes, outline.percent(each.pass_rate), cost(each), per_pass])
    return Grid(["target", "passed", "pass rate", "cost", "cost per pass"], {0}, rows)


def label_grid(report: EvalReport) -> Grid:
    rows = [
        [
            f"{target.name}/{each.label}" if len(report.targets) > 1 else each.label,
            f"{each.support:,}",
            *(f"{share:.3f}" for share in (each.precision, each.recall, each.f1)),
        ]
        for target in report.targets
        if target.classification
        for each in target.classification.per_class
    ]
    return Grid(["label", "cases", "precision", "recall", "F1"], {0}, rows)


def forecast_grid(forecast: Forecast) -> Grid:
    rows = [
        [
            target.name,
            f"{payer.type} {payer.model or ''}".strip(),
            *(f"{number:,}" for number in (payer.requests, payer.recorded, payer.paid)),
            _forecast(payer.forecast_usd),
        ]
        for target in forecast.targets
        for payer in target.payers
    ]
    return Grid(["target", "calls to", "requests", "recorded", "paid", "forecast"], {0, 1}, rows)


def forecast_lines(forecast: Forecast) -> list[str]:
    lines = list(forecast.notes)
    for target in forecast.targets:
        size = f"{count(target.cases, 'case')} x {count(target.trials, 'trial')}, {count(target.attempts, 'attempt')}"
        paid = count(sum(payer.paid for payer in target.payers), "paid call")
        line = f"{target.name}: {size}, {paid}, forecast {_forecast(target.forecast_usd)}"
        if (limit := forecast.budget_usd) and target.forecast_usd is not None:
            line += f", {'over' if target.forecast_usd > limit else 'within'} the budget of {dollars(limit)}"
        lines.append(line)
    if any(payer.type == "shell" for target in forecast.targets for payer in target.payers):
        lines.append("Each run of a shell target counts as one call here, and may make several.")
    if forecast.models_without_rate:
        lines.append(f"No rate for {', '.join(forecast.models_without_rate)}.")
    return [*lines, "Dry run: nothing was called."]


def _forecast(usd: Decimal | None) -> str:
    return "unknown" if usd is None else dollars(usd)


def _tokens(row: Row) -> str:
    return outline.tokens(row.total_tokens) if row.calls else "-"
