"""A program in any language grades the answer."""

from pathlib import Path
from typing import Annotated, ClassVar, Literal

import msgspec

from otelcost.core.doubts import OF_A_CASE, Doubt
from otelcost.evals.attempt import Attempt, Score
from otelcost.evals.errors import AttemptError
from otelcost.evals.fields import Name, Seconds, as_text, quoted
from otelcost.evals.processes import scripts_in
from otelcost.evals.scorers.base import TextScorer
from otelcost.evals.spend import Charge


class _Verdict(msgspec.Struct):
    score: Annotated[float, msgspec.Meta(ge=0, le=1)]
    passed: bool | None = None
    reason: str | None = None


class Command(TextScorer):
    type: Literal["subprocess"]
    cmd: Name
    timeout_seconds: Seconds = 600
    waits: ClassVar[bool] = True

    def files(self, folder: Path) -> list[Path]:
        return scripts_in(self.cmd, folder)

    def score_text(self, output: str, attempt: Attempt) -> Score:
        case = attempt.case
        given = {"input": case.input or "", "output": output, "expected": case.expected, "context": case.context or []}
        finished = attempt.runtime.processes.run(self.cmd, as_text(given), attempt.folder, self.timeout_seconds)
        if finished.left_running:
            doubt = Doubt(OF_A_CASE + "left_running", source=case.id)
            attempt.charge(Charge(attempt.payer, [], is_recorded=False, doubts=[doubt]))
        said = finished.answer()
        try:
            verdict = msgspec.json.decode(said, type=_Verdict)
        except (ValueError, RecursionError) as error:
            raise AttemptError(f'the command must print {{"score": 0 to 1}}, not {quoted(said)}: {error}') from None
        passed = verdict.score >= 0.5 if verdict.passed is None else verdict.passed
        reason = verdict.reason or (None if passed else f"scored {verdict.score:g}")
        return Score(scorer=self.type, score=verdict.score, passed=passed, reason=reason)
