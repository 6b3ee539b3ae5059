"""Accuracy and F1, where each case's `expected` is a label and the answer is a prediction of it."""

from collections import Counter
from collections.abc import Iterable, Sequence
from statistics import fmean

from otelcost.evals.attempt import Attempt
from otelcost.evals.fields import as_text, in_key_order
from otelcost.evals.reports.model import Classification, LabelResult


def classify(cases: Sequence[Sequence[Attempt]]) -> Classification:
    """Each case is given as its trials. One with no answer counts as wrong."""
    pairs = [
        (as_text(in_key_order(expected)).strip(), _prediction(trials))
        for trials in cases
        if (expected := trials[0].case.expected) is not None
    ]
    wanted, said = Counter(label for label, _ in pairs), Counter(answer for _, answer in pairs)
    right = Counter(label for label, answer in pairs if label == answer)
    labels = [
        LabelResult(
            label=label,
            support=support,
            precision=right[label] / (said[label] or 1),
            recall=right[label] / support,
            f1=2 * right[label] / (support + said[label]),
        )
        for label, support in sorted(wanted.items())
    ]
    return Classification(
        labeled_cases=len(pairs),
        unlabeled_cases=len(cases) - len(pairs),
        accuracy=right.total() / len(pairs) if pairs else None,
        macro_f1=fmean(each.f1 for each in labels) if labels else None,
        per_class=labels,
    )


def _prediction(trials: Iterable[Attempt]) -> str | None:
    """The first answer, as in EvalCore."""
    answers = (each.answer.final_output for each in trials if each.answer)
    return next((answer.strip() for answer in answers if answer is not None), None)
