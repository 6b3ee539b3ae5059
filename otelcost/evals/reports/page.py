"""The eval report as one self-contained page."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from otelcost.evals.fields import as_text
from otelcost.evals.reports import wording
from otelcost.evals.reports.model import AttemptResult, CaseResult, EvalReport
from otelcost.reports.page import layout

_MOST_ATTEMPTS = 500
_FIRST_TRIALS = 5
_FIRST_STEPS = 30
_ORDER = ("failed", "error", "not-dispatched", "cancelled", "passed")


class _StepRow(NamedTuple):
    number: int
    skipped: int  # the steps just before it that are left out
    is_at_fault: bool
    step: dict[str, Any]


def render(report: EvalReport) -> str:
    cases, room = [], _MOST_ATTEMPTS
    for case in sorted(report.cases, key=lambda case: _ORDER.index(case.status)):
        if room <= 0:
            break
        cases.append((case, trials := list(_trials(case))))
        room -= len(trials)
    return layout.render(
        "evals/reports/page.html", report=report, cases=cases, steps_of=_steps, wording=wording, as_text=as_text
    )


def _trials(case: CaseResult) -> Iterator[AttemptResult]:
    """Failures first. Past the first few, only those that fail for a reason not yet shown."""
    shown: set[str | None] = {None}
    for at, attempt in enumerate(sorted(case.attempts, key=lambda each: _ORDER.index(each.status))):
        reasons = {attempt.error, *(score.reason for score in attempt.scores if not score.passed)}
        if at < _FIRST_TRIALS or reasons - shown:
            shown |= reasons
            yield attempt


def _steps(attempt: AttemptResult) -> list[_StepRow]:
    """The first ones, and each that a rule failed on, however late it comes."""
    at_fault = {number for score in attempt.scores for number in score.steps_at_fault}
    rows: list[_StepRow] = []
    for number, step in enumerate(attempt.steps or (), 1):
        if number <= _FIRST_STEPS or number in at_fault:
            rows.append(_StepRow(number, number - 1 - (rows[-1].number if rows else 0), number in at_fault, step))
    return rows
