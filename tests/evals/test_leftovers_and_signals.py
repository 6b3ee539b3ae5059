"""Nothing that an eval's command starts outlives it unseen, however the command or the run ends."""

import json
import os
import pty
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from tests.support.evals import RATE, questions, report, statuses, write_suite
from tests.support.leftovers import LEAVING, is_running, leftover, worker
from tests.support.serving import eventually
from tests.support.spans import chat, request
from tests.support.tools import COMMAND

SENDER = """
import os, urllib.request
url = os.environ["OTEL_EXPORTER_OTLP_ENDPOINT"] + "/v1/traces"
body = open("call.json", "rb").read()
urllib.request.urlopen(urllib.request.Request(url, body, {"Content-Type": "application/json"}))
"""
SPEND = f"{sys.executable} -S send.py"
FULL_MARKS = """echo '{"score": 1}'"""


@pytest.fixture(autouse=True)
def one_call(isolated, monkeypatch):
    monkeypatch.setattr("otelcost.evals.processes.LEFTOVER_SECONDS", 0.1)
    Path("send.py").write_text(SENDER)
    Path("call.json").write_text(json.dumps(request([chat()])))


def shell(command, **more):
    return {"type": "shell", "cmd": command, "cost": RATE, **more}


def doubts(found):
    return [gap["kind"] for gap in found["gaps"]]


def second_case_hangs():
    hang = f"{leftover('a double fork')}; echo $$ > shell; exec sleep 600"
    command = f"""{SPEND}; if [ "$(cat)" = "question 1" ] && [ ! -e shell ]; then {hang}; fi"""
    write_suite(questions(3), target=shell(command), concurrency=1)


def hanging_shell():
    return int(eventually(lambda: Path("shell").exists() and Path("shell").read_text()))


@pytest.mark.parametrize("how", LEAVING)
def test_work_that_is_left_running_is_killed_and_halts_a_budgeted_run(how):
    write_suite(questions(2), target=shell(f"{SPEND}; {leftover(how)}"), budget_usd=1)
    found = report(code=1)
    with worker() as left:
        assert not is_running(left)
    assert (statuses(found), doubts(found)) == (["passed", "not-dispatched"], ["unseen_left_running"])
    assert (found["cost"]["calls"], found["budget"]["verdict"]) == (1, "unverifiable")


def test_only_the_case_that_left_work_has_the_doubt_and_a_replay_has_it_too():
    command = f"""{SPEND}; if [ "$(cat)" = "question 1" ]; then {leftover("a double fork")}; fi"""
    write_suite(questions(4), target=shell(command), concurrency=2)
    for mode in ("auto", "replay"):
        assert [case["high_usd"] is None for case in report("--cache", mode)["cases"]] == [False, True, False, False]


def test_a_command_that_fails_and_leaves_work_has_the_doubt():
    write_suite(questions(1), target=shell(f"{SPEND}; {leftover('Popen')}; exit 3"))
    assert doubts(report(code=1)) == ["unseen_left_running"]


def test_work_that_ends_soon_after_its_command_is_counted(monkeypatch):
    monkeypatch.setattr("otelcost.evals.processes.LEFTOVER_SECONDS", 60)
    write_suite(questions(1), target=shell(f"(sleep 0.2; {SPEND}) >/dev/null 2>&1 &"), budget_usd=1)
    found = report()
    assert (found["cost"]["calls"], found["cost"]["complete"]) == (1, True)


def test_work_that_a_scorer_leaves_is_killed_and_passes_no_budget():
    scorer = {"type": "subprocess", "cmd": f"{leftover('Popen')}; {FULL_MARKS}"}
    write_suite(questions(1), [scorer], shell(SPEND), budget_usd=1)
    found = report(code=1)
    with worker() as left:
        assert (is_running(left), statuses(found), doubts(found)) == (False, ["passed"], ["unseen_left_running"])


def test_a_timeout_kills_work_in_another_session():
    write_suite(questions(1), target=shell(f"{leftover('a double fork')}; sleep 600", timeout_seconds=2))
    found = report(code=1)
    with worker() as left:
        assert (is_running(left), doubts(found)) == (False, ["unseen_cut_short"])


def test_no_command_is_given_the_address_of_a_run_around_the_eval(monkeypatch):
    monkeypatch.setenv("OTELCOST_RUN", "http://127.0.0.1:1")
    note = 'echo "[${OTELCOST_RUN-unset}]" >> seen'
    write_suite(questions(1), [{"type": "subprocess", "cmd": f"{note}; {FULL_MARKS}"}], shell(note))
    report()
    assert Path("seen").read_text() == "[]\n[]\n"


@pytest.mark.parametrize("how", ["SIGTERM", "SIGHUP", "a closed terminal"])
def test_a_run_that_is_told_to_end_leaves_a_resume_file_and_nothing_running(how):
    second_case_hangs()
    master, terminal = pty.openpty()
    login = "import os, sys; os.login_tty(0); os.execv(sys.argv[1], sys.argv[1:])"
    with subprocess.Popen([sys.executable, "-c", login, *COMMAND, "eval"], stdin=terminal) as running:
        os.close(terminal)
        with open(master, "rb", buffering=0) as screen:
            command = hanging_shell()
            if how.startswith("SIG"):
                running.send_signal(getattr(signal, how))
                read_to_end(screen)
    with worker() as left:
        assert (running.returncode, is_running(command), is_running(left)) == (1, False, False)
    saved = json.loads(Path("evals.resume.json").read_text())
    assert statuses(saved) == ["passed", "failed", "not-dispatched"]
    assert (saved["cost"]["calls"], doubts(saved)) == (2, ["unseen_cut_short"])
    resumed = report("--resume", "evals.resume.json")
    assert [case["attempts"][0]["carried"] for case in resumed["cases"]] == [True, False, False]


def read_to_end(screen):
    with suppress(OSError):  # how Linux ends a terminal's output
        screen.read()


def test_a_run_that_gets_sigkill_leaves_nothing_running():
    second_case_hangs()
    with subprocess.Popen([*COMMAND, "eval"], process_group=0) as running:
        command = hanging_shell()
        os.killpg(running.pid, signal.SIGKILL)
    with worker() as left:
        eventually(lambda: not is_running(command) and not is_running(left))


def test_a_run_under_nohup_outlasts_a_hang_up():
    write_suite(questions(2), target=shell("echo $$ > shell; until [ -e go ]; do sleep 0.05; done"), concurrency=1)
    with subprocess.Popen(["nohup", *COMMAND, "eval"], stdout=subprocess.DEVNULL) as running:
        hanging_shell()
        running.send_signal(signal.SIGHUP)
        Path("go").touch()
    assert running.returncode == 0
