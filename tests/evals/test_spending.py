"""The budget, trials, resuming, recordings and the dry run."""

import json
import shlex
import signal
import subprocess
import threading
from decimal import Decimal
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import otelcost
from tests.support import evals, spans
from tests.support.evals import answering, grading, judge, model, questions, report, run, statuses, traced, write_suite
from tests.support.provider import CONFIG, GPT, JUDGE, UNLISTED, Reply
from tests.support.serving import EXPORTING
from tests.support.tools import COMMAND

ANSWER, VERDICT = Decimal("0.00021"), Decimal("0.0035")  # what one call of each costs
OK = [{"type": "exact", "value": "ok"}]


def test_at_the_limit_nothing_new_starts_and_the_overshoot_is_one_attempt(provider):
    provider.answer = lambda request: Reply(text=grading(request), delay=0.02)
    attempt = ANSWER + VERDICT
    write_suite(questions(30), [judge(provider)], model(provider), config=CONFIG, concurrency=16, budget_usd=9)
    found = report("--budget-usd", attempt * Decimal("10.5"), code=1)
    assert statuses(found) == ["passed"] * 11 + ["not-dispatched"] * 19
    assert found["budget"]["spent_usd"] == provider.bill == attempt * 11
    assert (found["budget"]["halted"], found["budget"]["completed_rows"], found["summary"]["failed"]) == (True, 11, 19)


def test_far_from_the_limit_attempts_run_side_by_side(provider):
    together = threading.Barrier(4, timeout=20)
    provider.script(Reply(), Reply(), Reply())
    provider.answer = lambda request: "ok" if together.wait() >= 0 else ""
    write_suite(questions(7), OK, model(provider, max_retries=0), config=CONFIG, budget_usd=5)
    assert report()["passed"]


@given(st.integers(1, 6), st.integers(1, 14))
def test_a_run_exits_0_only_if_it_is_whole_and_within_budget(cases, halves):
    each = Decimal("0.0001648")
    write_suite([traced(f"t{at}", answering()) for at in range(cases)])
    found = report("--budget-usd", each * halves / 2, code=int(2 * cases > halves))
    done = min(cases, -(-halves // 2))
    assert statuses(found) == ["passed"] * done + ["not-dispatched"] * (cases - done)
    assert (found["budget"]["halted"], found["budget"]["exceeded"]) == (done < cases, 2 * done > halves)


def test_saved_answers_draw_on_the_same_wallet(provider):
    provider.answer = grading
    write_suite(questions(5), [judge(provider)], model(provider), config=CONFIG, budget_usd=0.005)
    Path("out.jsonl").write_text("".join(json.dumps({"id": f"q{at}", "output": "x"}) + "\n" for at in range(5)))
    assert report("--outputs", "out.jsonl", code=1)["budget"]["spent_usd"] == provider.bill == 2 * VERDICT


def test_an_unpriced_call_halts_a_budgeted_run_and_is_named_first(provider):
    write_suite(questions(5), OK, model(provider, UNLISTED), budget_usd=5)
    done = run()
    assert (done.exit_code, len(provider.requests)) == (1, 1)
    assert done.stderr.startswith(f"warning: no rate for {UNLISTED}")
    assert "--allow-unpriced" in done.stdout
    assert report("--allow-unpriced")["cost"]["unpriced_calls"] == 5


def test_a_cost_that_the_provider_reports_needs_no_rate(provider):
    provider.answer = lambda request: Reply(cost=0.25)
    write_suite(questions(2), OK, model(provider, UNLISTED), budget_usd=5)
    assert report()["budget"]["spent_usd"] == Decimal("0.5")


def test_a_matrix_gives_each_target_a_wallet(provider):
    targets = {"small": model(provider), "large": model(provider, JUDGE)}
    write_suite(questions(4), OK, targets=targets, config=CONFIG, budget_usd=0.005)
    found = report("--matrix", "large,small", code=1)
    rows = [(each["name"], each["pass_rate"], each["cost_usd"], each["cost_per_pass_usd"]) for each in found["targets"]]
    assert rows == [("large", 0.5, 2 * VERDICT, VERDICT), ("small", 1, 4 * ANSWER, ANSWER)]
    assert (found["cost"]["total_usd"], found["budget"]["halted"]) == (provider.bill, True)
    assert report("--target", "small")["passed"]


@pytest.mark.parametrize(
    ("answers", "passing"),
    [("ok ok ok ok", "all majority any"), ("ok no ok ok", "majority any"), ("ok no no ok", "any"), ("no no no no", "")],
)
@pytest.mark.parametrize("require", ["all", "majority", "any"])
def test_trials(provider, answers, passing, require):
    provider.script(*map(Reply, answers.split()))
    write_suite(questions(1), OK, model(provider), config=CONFIG, trials={"count": 4, "require": require})
    assert report(code=int(require not in passing))["cases"][0]["cost_usd"] == 4 * ANSWER


def test_early_exit_stops_at_a_pass_and_not_at_a_failure_or_an_error(provider):
    provider.script(Reply("no"), Reply(status=400), Reply("ok"))
    write_suite(questions(1), OK, model(provider), config=CONFIG, trials=5, concurrency=1)
    (case,) = report("--early-exit")["cases"]
    assert [each["status"] for each in case["attempts"]] == ["failed", "error", "passed", "cancelled", "cancelled"]
    assert len(provider.requests) == 3


def test_attempts_that_settle_after_the_pass_leave_the_scores_and_stay_in_the_bill(provider):
    together = threading.Barrier(3, timeout=20)
    provider.answer = lambda request: Reply("ok") if together.wait() == 0 else Reply("no", delay=1)
    gates = [{"type": "mean_score", "min": 1}]
    write_suite(questions(1), OK, model(provider), config=CONFIG, trials=3, gates=gates)
    assert report("--early-exit")["cost"]["total_usd"] == provider.bill == 3 * ANSWER


def test_resume_runs_only_what_is_left_or_changed(provider):
    write_suite(cases := questions(5), OK, model(provider), config=CONFIG)
    assert run("--budget-usd", 3 * ANSWER, "--format", "json", "-o", "run.json").exit_code == 1
    assert report("--resume", "run.json", "--budget-usd", 3 * ANSWER, code=1)["halted"]
    assert len(provider.requests) == 3

    cases[0]["input"] = "changed"
    write_suite(cases, OK, model(provider))
    assert run("--resume", "run.json", "--format", "json", "-o", "run.json").exit_code == 0
    asked = {request.body["messages"][0]["content"] for request in provider.requests[3:]}
    assert (asked, len(provider.requests)) == ({"changed", "question 3", "question 4"}, 6)
    again = report("--resume", "run.json")
    assert (again["cost"]["total_usd"], again["summary"]["actual_usd"]) == (5 * ANSWER, 0)

    for scorers, target in ((OK * 2, model(provider)), (OK, model(provider, system="new"))):
        write_suite(cases, scorers, target)
        assert report("--resume", "run.json")["summary"]["actual_usd"] == 5 * ANSWER
    assert "not a report" in run("--resume", "cases.jsonl").stderr


def test_resume_sees_that_a_trace_changed():
    write_suite([traced("run", answering())], OK)
    run("--format", "json", "-o", "before.json")
    assert report("--resume", "before.json")["cases"][0]["attempts"][0]["carried"]
    traced("run", answering("no"))
    assert statuses(report("--resume", "before.json", code=1)) == ["failed"]


@pytest.mark.parametrize("presses", [1, 2])
def test_ctrl_c_leaves_a_report_to_resume(provider, presses):
    provider.script(Reply(), Reply(hold=(release := threading.Event())))
    write_suite(questions(4), OK, model(provider), config=CONFIG, concurrency=1, budget_usd=5)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([*COMMAND, "eval"], **pipes) as process:
        provider.wait_for(2)
        process.send_signal(signal.SIGINT)
        assert "finishing 1 in flight" in process.stderr.readline()
        process.send_signal(signal.SIGINT) if presses == 2 else release.set()
        said, told = process.communicate(timeout=25)
    release.set()
    assert (process.returncode, "interrupted" in said, "--resume evals.resume.json" in told) == (1, True, True)
    assert json.loads(Path("evals.resume.json").read_text())["cost"]["complete"] == (presses == 1)
    assert report("--resume", "evals.resume.json")["passed"]
    assert len(provider.requests) == 3 + presses


def test_replay_needs_no_key_and_counts_recorded_cost(provider, monkeypatch):
    monkeypatch.setenv("MY_KEY", key := "sk-test-0123456789")
    provider.answer = lambda request: grading(request) + f" {key}"
    scorers, target = [judge(provider, api_key_env="MY_KEY")], model(provider, api_key_env="MY_KEY")
    write_suite(questions(3), scorers, target, config=CONFIG, trials=2)
    assert report("--cache", "auto")["summary"]["actual_usd"] == provider.bill == 6 * (ANSWER + VERDICT)
    kept = "".join(path.read_text() for path in Path(".otelcost/recordings").iterdir())
    assert (key in kept, "question" in kept) == (False, False)

    monkeypatch.delenv("MY_KEY")
    for mode in ("auto", "replay"):
        found = report("--cache", mode, "--trace-output", "run.jsonl")
        assert (found["cost"]["total_usd"], found["summary"]["actual_usd"]) == (provider.bill, 0)
    assert Path("run.jsonl").read_text().count("otelcost.replayed") == 12
    assert otelcost.analyze("run.jsonl").cost.calls == 0
    assert report("--cache", "replay", "--budget-usd", 0.001, code=1)["halted"]

    write_suite(questions(4), scorers, target)
    assert "no recording" in report("--cache", "replay", code=1)["cases"][3]["reasons"][0]
    assert len(provider.requests) == 12


def test_live_records_again_and_the_default_keeps_nothing(provider):
    write_suite(questions(1), OK, model(provider))
    report()
    assert not Path(".otelcost").exists()
    provider.script(Reply("no"))
    report("--cache", "auto", code=1)
    report("--cache", "live")
    report("--cache", "replay")
    next(Path(".otelcost/recordings").iterdir()).write_text("<<<<<<< HEAD")
    assert "record it again" in report("--cache", "replay", code=1)["cases"][0]["reasons"][0]
    assert len(provider.requests) == 3


def test_a_dry_run_forecasts_from_recordings_and_calls_nothing(provider):
    provider.answer = grading
    scorers = [judge(provider), {"type": "subprocess", "cmd": """touch ran; echo '{"score": 1}'"""}]
    write_suite(questions(2), scorers, model(provider), config=CONFIG)
    assert "4 paid calls, forecast unknown" in run("--dry").stdout
    assert (provider.requests, Path("ran").exists()) == ([], False)
    report("--cache", "auto")
    write_suite(questions(5), scorers, model(provider), trials=2)
    (target,) = report("--dry", "--cache", "auto")["targets"]
    assert [(each["model"], each["requests"], each["paid"]) for each in target["payers"]] == [
        (GPT, 10, 8),
        (JUDGE, 10, 8),
    ]
    assert (target["forecast_usd"], len(provider.requests)) == (10 * (ANSWER + VERDICT), 4)


def test_the_end_of_a_run_is_the_same_event_as_for_otelcost_run(provider):
    write_suite(questions(3), OK, model(provider), config=CONFIG, trials=2)
    listener = otelcost.on_run_costed((events := []).append)
    try:
        report("--budget-usd", 4 * ANSWER, code=1)
    finally:
        otelcost.on_run_costed.remove(listener)
    (event,) = events
    assert (event.cost_center, event.halted, event.rows, event.executions) == ("eval:cases", True, 2, 4)
    assert event.cost.total_usd == provider.bill


def test_a_forecast_is_unknown_where_a_recorded_call_is_unpriced():
    write_suite([traced("priced", answering()), traced("bare", answering(tokens=(None, None)))])
    assert report("--dry")["targets"][0]["forecast_usd"] is None


def test_a_command_killed_before_it_could_report_its_spend_halts_a_budgeted_run():
    write_suite(questions(2), OK, {"type": "shell", "cmd": "sleep 60", "timeout_seconds": 0.1}, budget_usd=5)
    assert statuses(report(code=1)) == ["failed", "not-dispatched"]
    assert statuses(report("--allow-unpriced", code=1)) == ["failed", "failed"]


def test_long_cases_after_short_ones_do_not_all_start_at_once(provider):
    provider.answer = lambda request: Reply(input=len(request.body["messages"][0]["content"]), output=0, delay=0.02)
    cases = [{"input": "x" * size} for size in [100] * 20 + [100_000] * 20]
    write_suite(cases, OK, model(provider), config=CONFIG, concurrency=16, budget_usd=0.02)
    assert report(code=1)["budget"]["spent_usd"] == provider.bill < Decimal("0.02") + Decimal("0.015")


def test_resume_says_what_the_attempts_that_it_leaves_out_had_cost(provider):
    write_suite(questions(2), [judge(provider)], model(provider), config=CONFIG)
    assert run("--format", "json", "-o", "run.json").exit_code == 1
    provider.answer = grading
    assert report("--resume", "run.json")["notes"][0].endswith("were left out: 2, at $0.0074.")


HIDDEN = {"gen_ai.usage.raw": '{"input_tokens": 220, "output_tokens": 48, "iterations": [{"type": "advisor"}]}'}


@pytest.mark.parametrize(
    ("call", "passes"),
    [
        (spans.chat(220, 48, more=HIDDEN), ""),
        (spans.chat(220, 48, more=HIDDEN | {"gen_ai.usage.cost": 0.1}), "max_usd"),
        (spans.chat(None, None, more={"gen_ai.usage.cost": 0.1}), "max_usd max_calls"),
        (spans.agent(220, 48), "max_usd max_tokens"),
        (spans.chat(220, 48, more={"gen_ai.usage.cache_write.input_tokens": 99}), "max_usd max_tokens max_calls"),
    ],
)
def test_the_cost_scorer_passes_only_the_limits_that_the_spans_can_verify(call, passes):
    case = evals.traced("run", call)
    for limit in ("max_usd", "max_tokens", "max_calls"):
        reason = evals.reasons(case, {"type": "cost", limit: 1000})
        assert ("cannot be checked" in reason) != (limit in passes), limit


@pytest.mark.parametrize("options", [{}, {"trials": 3}])
def test_a_trace_that_several_cases_name_is_billed_once(options):
    one, copy = evals.traced("one", call := evals.answering()), evals.traced("copy", call, evals.answering())
    nameless = [evals.traced(name, evals.answering(traceId="", spanId="")) for name in "ab"]
    each = Decimal("0.0001648")
    cases = [one, one | {"id": "again"}, copy, *nameless, nameless[0] | {"id": "c"}]
    evals.write_suite(cases, budget_usd=float(each * 5), **options)
    found = evals.report()
    assert (found["cost"]["calls"], found["cost"]["total_usd"], found["budget"]["spent_usd"]) == (4, 4 * each, 4 * each)
    assert found["summary"]["cost_usd"] == evals.report("--dry")["targets"][0]["forecast_usd"] == 4 * each


@pytest.mark.parametrize(("kind", "code"), [("native", 0), ("no_calls", 1)])
def test_a_case_whose_cost_is_unknown_leaves_the_total_incomplete(kind, code):
    unknown = (
        evals.native() if kind == "native" else evals.traced("bare", spans.span(attributes={"output.value": "ok"}))
    )
    evals.write_suite([evals.traced("run", evals.answering()), unknown], budget_usd=1)
    found = evals.report(code=code)
    assert [gap["kind"] for gap in found["gaps"]] == [f"unseen_{kind}"]
    assert {row["high_usd"] for row in (found["cost"], found["summary"], *found["cost"]["models"])} == {None}
    assert ">Complete<" not in evals.run("--format", "html").stdout


def test_a_killed_command_leaves_every_row_incomplete():
    command = f"{shlex.join([*EXPORTING, 'http', '2'])}; kill -9 $$"
    evals.write_suite(evals.questions(1), target={"type": "shell", "cmd": command, "cost": evals.RATE})
    found = evals.report(code=1)
    assert found["cost"]["calls"] == 2
    assert {row["complete"] for row in (found["cost"], *found["cost"]["models"], *found["groups"])} == {False}
