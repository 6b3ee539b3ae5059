"""The answer means about the same as the expected one."""

import math
from operator import mul
from typing import Literal

from pydantic import Field

from otelcost.evals.attempt import Attempt, Score
from otelcost.evals.endpoints import EmbeddingModel
from otelcost.evals.errors import AttemptError
from otelcost.evals.fields import as_text
from otelcost.evals.scorers.base import TextScorer


class Similarity(TextScorer, EmbeddingModel):
    type: Literal["similarity"]
    threshold: float = Field(0.8, ge=-1, le=1)

    def score_text(self, output: str, attempt: Attempt) -> Score:
        if attempt.case.expected in (None, ""):
            return self.verdict("there is nothing to compare: give the case an `expected`")
        if not output:
            return self.verdict("the answer is empty")
        vectors = self.embed([output, as_text(attempt.case.expected)], attempt)
        if len(vectors) != 2 or len(vectors[0]) != len(vectors[1]) or not all(map(any, vectors)):
            raise AttemptError("the reply does not hold two embeddings of one size")
        one, other = vectors
        cosine = round(math.fsum(map(mul, one, other)) / math.hypot(*one) / math.hypot(*other), 9)
        passed = cosine >= self.threshold
        reason = None if passed else f"similarity {cosine:.3f} is below {self.threshold:g}"
        return Score(scorer=self.type, score=cosine, passed=passed, reason=reason)
