"""A pass rate that decides, the classification gates, and rules that count calls."""

from decimal import Decimal

import pytest

from tests.support.evals import answering, native, reasons, report, run, traced, write_suite

SAYS_OK = [{"type": "exact", "value": "ok"}]
DECIDES = {"type": "pass_rate", "min": 0.9, "decides": True}


def twenty(failing):
    return [native(f"c{at}", output="no" if at < failing else "ok") for at in range(20)]


@pytest.mark.parametrize(("failing", "decides", "code"), [(1, True, 0), (2, True, 0), (3, True, 1), (1, False, 1)])
def test_a_pass_rate_excuses_failed_cases_only_if_it_decides(failing, decides, code):
    write_suite(twenty(failing), SAYS_OK, gates=[DECIDES | {"decides": decides}])
    found = report(code=code)
    assert (found["passed"], found["summary"]["failed"]) == (not code, failing)
    assert ("so failed cases do not fail" in run().stdout) == (not code)


def test_a_pass_rate_that_decides_excuses_no_other_gate_and_no_halt():
    write_suite(twenty(1), SAYS_OK, gates=[DECIDES, {"type": "mean_score", "min": 0.99}])
    assert report(code=1)["failures"] == ["mean_score 0.95 is below the minimum of 0.99"]
    write_suite([traced(f"t{at}", answering()) for at in range(3)], gates=[DECIDES | {"min": 0.5}], budget_usd=0.0003)
    found = report(code=1)
    assert (found["targets"][0]["gates"][0]["passed"], found["halted"]) == (True, True)


def test_accuracy_and_macro_f1_count_a_missing_answer_as_wrong():
    pairs = [("spam", "spam\n"), ("spam", "spam"), ("spam", "ham"), (" ham", "ham"), ("ham", "Ham"), (True, "true")]
    cases = [native(f"c{at}", output=said, expected=label) for at, (label, said) in enumerate(pairs)]
    cases += [{"id": "lost", "trace": "gone.json", "expected": "spam"}, native("unlabelled", output="spam")]
    write_suite(cases, gates=[{"type": "accuracy", "min": 0.5}, {"type": "macro_f1", "min": 0.75}])
    found = report(code=1)
    labels = found["targets"][0]["classification"]
    assert (labels["labeled_cases"], labels["unlabeled_cases"], float(labels["accuracy"])) == (7, 1, 4 / 7)
    assert [tuple(each.values()) for each in labels["per_class"]] == [
        ("ham", 2, 0.5, 0.5, 0.5),
        ("spam", 4, 1, 0.5, Decimal(str(2 / 3))),
        ("true", 1, 1, 1, 1),
    ]
    assert found["failures"] == ["macro_f1 0.7222 is below the minimum of 0.75"]


@pytest.mark.parametrize("form", ["table", "markdown", "html"])
def test_classification_is_shown_when_asked_for(form):
    write_suite([native(expected="ok")], classification=True)
    said = run("--format", form).stdout
    assert ("accuracy 1, macro F1 1" in said, "precision" in said) == (True, True)


def test_a_classification_gate_with_no_labels_cannot_pass():
    write_suite([native()], gates=[{"type": "accuracy", "min": 0}])
    assert report(code=1)["failures"] == ["accuracy cannot be verified: no case has an `expected`"]


PAID = {"tool": "pay", "input": {"to": "a"}}
TO_A = {"with": {"to": {"equals": "a"}}}


@pytest.mark.parametrize(
    ("rule", "steps", "fault"),
    [
        ({"times": 2}, ["pay", "look", "pay"], ""),
        ({"times": 2}, ["pay"], "called 1 time, and the least allowed is 2"),
        ({"times": 1}, ["pay", "pay"], "called 2 times, and the most allowed is 1"),
        ({"at_least": 2}, ["pay"] * 3, ""),
        ({"at_most": 2}, [], "never called"),
        ({"at_least": 0, "at_most": 2}, [], ""),
        ({"at_least": 0, "at_most": 2}, ["pay"] * 3, "the most allowed is 2"),
        ({"times": 1, "after": "look"}, ["pay", "look", "pay"], ""),
        ({"times": 1, **TO_A}, [PAID, "pay"], ""),
        ({"times": 0, **TO_A}, [PAID], "called 1 time with these arguments"),
        ({"times": 1, **TO_A}, [PAID, {"tool": "pay"}], "cannot be checked"),
        ({"at_least": 2, **TO_A}, [PAID, {"tool": "pay"}], "cannot be checked"),
        ({"at_most": 2, **TO_A}, [PAID, {"tool": "pay"}], ""),
    ],
)
def test_a_rule_counts_the_calls_that_match(rule, steps, fault):
    found = reasons(native(steps=steps), {"type": "trajectory", "rules": [{"must_call": "pay", **rule}]})
    assert fault in found if fault else not found


@pytest.mark.parametrize("rule", [{"times": 1, "at_most": 2}, {"at_most": 0}, {"at_least": 0}, {"times": 1.5}])
def test_a_count_that_makes_no_sense_is_refused(rule):
    write_suite([native()], [{"type": "trajectory", "rules": [{"must_call": "pay", **rule}]}])
    assert run().exit_code == 2
