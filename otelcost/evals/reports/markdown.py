"""The eval report as a pull-request comment or a job summary."""

from typing import TYPE_CHECKING

from otelcost.evals.reports import wording
from otelcost.evals.reports.model import EvalReport
from otelcost.reports.markdown import bullets, escape, explanations, table

if TYPE_CHECKING:
    from otelcost.evals.forecast import Forecast


def render(report: EvalReport) -> str:
    failed = [case for case in report.cases if case.status == "failed"]
    reasons = bullets(f"{wording.name(report, case)}: {reason}" for case in failed for reason in case.reasons)
    labels = wording.label_grid(report)
    parts = [
        f"**{'Passed' if report.passed else 'Failed'}:** {escape(wording.last_line(report))}",
        bullets(
            [*(f"FAILED, {each}" for each in report.failures), *wording.spend_lines(report), *wording.held(report)]
        ),
        table(wording.matrix_grid(report)) if len(report.targets) > 1 else "",
        table(labels) if labels.rows else "",
        reasons and f"**Why cases failed**\n\n{reasons}",
        table(wording.case_grid(report)),
        *explanations(report),
    ]
    return "\n\n".join(filter(None, parts)) + "\n"


def render_forecast(forecast: Forecast) -> str:
    return f"{table(wording.forecast_grid(forecast))}\n\n{bullets(wording.forecast_lines(forecast))}\n"
