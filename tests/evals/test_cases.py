"""Cases' tags, their own scorers, and the other keys that they carry."""

import json
import threading
from decimal import Decimal
from pathlib import Path

import pytest
import yaml

from tests.support.evals import (
    RATE,
    grading,
    judge,
    model,
    native,
    questions,
    report,
    run,
    statuses,
    write_suite,
)
from tests.support.provider import CONFIG, GPT, JUDGE, UNLISTED, Reply

SAYS_OK = {"type": "contains", "value": "ok"}


def test_tags_select_the_cases_that_have_any_of_them():
    cases = [native("a", tags=["smoke", 2026]), native("b", tags="slow"), {"id": "c", "input": "x", "tags": None}]
    write_suite(cases)
    found = report("--tag", "smoke")
    assert [(case["id"], case["tags"]) for case in found["cases"]] == [("a", ["smoke", "2026"])]
    assert "This run covers 1 of 3 cases: those tagged smoke." in found["notes"]
    assert report("--tag", "slow", "--tag", "2026", "--dry")["case_ids"] == ["a", "b"]
    done = run("--tag", "smoke", "--tag", "slwo")
    assert (done.exit_code, "no case has the tag 'slwo': use 2026, slow, smoke" in done.stderr) == (2, True)


def test_saved_answers_may_cover_more_cases_than_the_tag():
    write_suite([{"id": "a", "tags": "smoke"}, {"id": "b"}], [SAYS_OK])
    Path("answers.jsonl").write_text('{"id": "a", "output": "ok"}\n{"id": "b", "output": "no"}')
    assert statuses(report("--outputs", "answers.jsonl", "--tag", "smoke")) == ["passed"]


def test_a_cases_scorers_add_to_the_suites():
    searched = {"type": "trajectory", "rules": [{"must_call": "search"}]}
    cases = [native("a"), native("b", scorers=[searched]), native("c", ["search"], "no", scorers=[searched])]
    write_suite(cases, [SAYS_OK], gates=[{"type": "mean_score", "scorer": "trajectory", "min": 0.5}])
    found = report(code=1)
    assert [[score["passed"] for score in case["attempts"][0]["scores"]] for case in found["cases"]] == [
        [True],
        [True, False],
        [False, True],
    ]
    assert found["targets"][0]["gates"][0]["value"] == 0.5


def test_a_suite_needs_no_scorers_if_every_case_has_some_and_their_paths_are_from_the_dataset():
    Path("data").mkdir()
    Path("data/shape.json").write_text('{"type": "array"}')
    case = {"trace": "../" + native(output="[]")["trace"], "scorers": [{"type": "json-schema", "schema": "shape.json"}]}
    Path("data/cases.jsonl").write_text(json.dumps(case))
    Path("evals.yaml").write_text("targets: {a: {type: trace}}\ndatasets: [{file: data/cases.jsonl}]")
    assert report()["passed"]
    assert run("--output", "data/shape.json").exit_code == 2


def test_a_cases_judge_is_checked_forecast_billed_and_resumed_at_its_own_rate(provider):
    provider.answer = lambda request: "ok" if request.body["model"] == GPT else '{"score": 1}'
    cases = questions(3)
    cases[1]["scorers"] = [judge(provider, model=UNLISTED, cost=RATE)]
    cases[2]["scorers"] = [judge(provider, api_key_env="NO_SUCH_KEY")]
    write_suite(cases, target=model(provider), config=CONFIG)
    assert (run().exit_code, provider.requests) == (2, [])

    cases[2]["scorers"] = [judge(provider)]
    write_suite(cases, target=model(provider), config=CONFIG)
    run("--cache", "auto", "--format", "json", "-o", "first.json")
    costs = [Decimal("0.00063"), Decimal("0.00056"), Decimal("0.0035")]
    payers = report("--dry")["targets"][0]["payers"]
    assert [(each["model"], each["requests"], each["forecast_usd"]) for each in payers] == list(
        zip((GPT, UNLISTED, JUDGE), (3, 1, 1), costs, strict=True)
    )

    cases[2]["scorers"] = [judge(provider, rubric="Is it short?")]
    write_suite([case | {"tags": "new"} for case in cases], target=model(provider), config=CONFIG)
    found = report("--resume", "first.json")
    assert [case["attempts"][0]["carried"] for case in found["cases"]] == [True, True, False]
    assert [case["judge"]["cost_usd"] for case in found["cases"]][1:] == costs[1:]


def test_cheap_cases_do_not_let_several_with_a_dear_judge_overshoot_together(provider):
    second = threading.Event()

    def answer(request):
        if request.body["model"] != JUDGE:
            return "ok"
        if sum(each.body["model"] == JUDGE for each in provider.requests) > 1:
            second.set()
        second.wait(0.5)
        return Reply(grading(request), input=1_000_000)

    provider.answer = answer
    cases = questions(8)
    cases[4:] = [case | {"scorers": [judge(provider)]} for case in cases[4:]]
    write_suite(cases, target=model(provider), config=CONFIG, budget_usd=1)
    assert statuses(report(code=1)) == ["passed"] * 5 + ["not-dispatched"] * 3


def test_other_keys_of_a_case_do_not_stop_the_run_and_are_named():
    other = {"idx": 1, "trace_id": "t", "score": 1, "task": "x", "expected_tools": [], "assert": [{"no": "ok"}]}
    write_suite([native(expected="ok", **other)], [{"type": "exact"}])
    note = (
        "These keys of the cases are not read, and check nothing: assert, expected_tools, idx, score, task, trace_id."
    )
    assert note in report()["notes"]


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("ID", "id"),
        ("Expected ", "expected"),
        ("expcted", "expected"),
        ("expectedAnswer", "expected"),
        ("contexts", "context"),
        ("inptu", "input"),
        ("imput", "input"),
        ("scorer", "scorers"),
        ("scores", "scorers"),
    ],
)
def test_a_near_miss_is_an_error(typed, meant):
    write_suite([native() | {typed: "x"}])
    done = run()
    assert (done.exit_code, f"unknown key '{typed}': did you mean '{meant}'?" in done.stderr) == (2, True)


def test_a_suite_may_carry_descriptions_empty_blocks_and_evalcores_history(provider):
    target = {"type": "anthropic", "url": provider.url, "model": "m", "auth": "api-key", "dialect": "messages"}
    rules = [{"max_steps": 1, "comment": "no loops"}]
    gates = [{"type": "pass_rate", "min": 1, "name": "all"}]
    scorers = [{"type": "trajectory", "rules": rules, "description": "short"}]
    write_suite(questions(1), scorers, target | {"params": None, "notes": "x"}, history=True, gates=gates)
    Path("evals.yaml").write_text(yaml.safe_dump({"name": "support"}) + Path("evals.yaml").read_text())
    assert any("run.history has no effect" in note for note in report()["notes"])
