"""What every scorer shares."""

from abc import abstractmethod
from typing import Self

from otelcost.dialects.trajectory.model import Trajectory
from otelcost.evals.attempt import Attempt, Component, Score


class Scorer(Component):
    @abstractmethod
    def score(self, answer: Trajectory, attempt: Attempt) -> Score:
        """Raises AttemptError when it could not grade at all."""

    def named_in(self, folder: str) -> Self:
        """As a file in this folder means it, with its paths from the suite's folder."""
        return self

    def verdict(self, fault: str | None) -> Score:
        return Score(scorer=self.type, score=0.0 if fault else 1.0, passed=not fault, reason=fault or None)


class TextScorer(Scorer):
    """Grades the final answer, so it fails where the spans recorded none."""

    def score(self, answer: Trajectory, attempt: Attempt) -> Score:
        if answer.final_output is not None:
            return self.score_text(answer.final_output, attempt)
        if answer.steps_json is None:
            return self.verdict(f"cannot be checked: the trace records no final answer; {answer.how_to_record}")
        score = self.score_text(answer.steps_json, attempt)
        said = "the trajectory has no final answer (`final_output`), so its steps were graded as JSON"
        return score.model_copy(update={"reason": "; ".join(filter(None, (score.reason, said)))})

    @abstractmethod
    def score_text(self, output: str, attempt: Attempt) -> Score: ...
