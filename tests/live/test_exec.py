import json
import os
import pty
import shlex
import subprocess
import sys
import termios
from pathlib import Path

import psutil
import pytest

from tests.support.serving import EXPORTING, eventually
from tests.support.spans import RATES
from tests.support.tools import COMMAND, process

AS_JSON = ("--format", "json", "-o", "cost.json")


@pytest.fixture(autouse=True)
def rates(isolated):
    Path("otelcost.yaml").write_text(json.dumps(RATES))


def run(*args, **options):
    return process("exec", *args, text=True, **options)


def saved():
    return json.loads(Path("cost.json").read_text())


@pytest.mark.parametrize("protocol", ["http", "grpc"])
def test_input_output_and_exit_code_pass_through(protocol):
    script = f"cat; {shlex.join([*EXPORTING, protocol, '4'])}; exit 7"
    result = run("--by", "service", "--", "sh", "-c", script, input="hello")
    assert (result.returncode, result.stdout) == (7, "hello")
    assert "$0.0120" in result.stderr


def test_the_budget_stops_the_whole_group_even_if_it_ignores_sigterm():
    script = f"trap '' TERM; sleep 600 & echo $! > pid; {shlex.join([*EXPORTING, 'http', '9999', '0.05'])}"
    result = run("--budget-usd", "0.01", *AS_JSON, "--", "sh", "-c", script)
    assert result.returncode == 1
    assert "the program was stopped" in result.stderr
    budget, cost = saved()["budget"], saved()["cost"]
    assert (budget["halted"], budget["exceeded"], cost["complete"]) == (True, True, False)
    pid = int(Path("pid").read_text())
    eventually(lambda: not psutil.pid_exists(pid) or psutil.Process(pid).status() == psutil.STATUS_ZOMBIE)


def test_an_unpriced_call_stops_a_program_under_a_budget():
    result = run("--budget-usd", "5", *AS_JSON, "--", *EXPORTING, "grpc", "9999", "0.05", "unheard-of")
    assert result.returncode == 1
    assert (saved()["budget"]["halted"], saved()["budget"]["exceeded"]) == (True, False)


@pytest.mark.parametrize(
    ("flags", "model", "code"),
    [
        (["--budget-usd", "0.003"], "gpt-4o", 0),
        (["--budget-usd", "0.002"], "gpt-4o", 1),
        (["--budget-usd", "5"], "unheard-of", 1),
        (["--budget-usd", "5", "--allow-unpriced"], "unheard-of", 0),
    ],
)
def test_the_budget_is_a_gate_at_the_end_too(flags, model, code):
    assert run(*flags, "--", *EXPORTING, "http", "1", "0", model).returncode == code


def test_a_program_that_sent_no_calls_is_said_to_have_sent_none():
    result = run("true")
    assert (result.returncode, result.stdout) == (0, "")
    assert "true sent no model calls" in result.stderr
    assert "$0" not in result.stderr
    assert run("--budget-usd", "1", "true").returncode == 1


def test_spans_that_could_not_be_read_make_the_total_a_floor():
    script = (
        "import os, urllib.request as r; url = os.environ['OTEL_EXPORTER_OTLP_ENDPOINT'] + '/v1/traces'\n"
        "try: r.urlopen(r.Request(url, b'[', {'Content-Type': 'application/json'}))\nexcept OSError: pass"
    )
    assert run(*AS_JSON, sys.executable, "-c", script).returncode == 2
    assert not saved()["cost"]["complete"]


def test_nothing_runs_if_the_report_could_not_be_written_and_a_missing_program_is_127():
    assert run("-o", "nowhere/cost.json", "touch", "ran").returncode == 2
    assert not Path("ran").exists()
    assert run("no-such-program").returncode == 127


def test_sigterm_reaches_the_program_and_the_report_is_still_written():
    command = [*COMMAND, "exec", "--format", "html", "-o", "cost.html", "sh", "-c", "echo up; exec sleep 600"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as running:
        running.stdout.readline()
        running.terminate()
    assert running.returncode == 143
    assert "The program was stopped" in Path("cost.html").read_text()


def test_a_program_under_a_budget_can_read_the_terminal():
    master, terminal = pty.openpty()
    login = "import os, sys; os.login_tty(0); os.execv(sys.argv[1], sys.argv[1:])"
    command = [sys.executable, "-c", login, *COMMAND, "exec", "--budget-usd", "1", "sh", "-c", "read code; exit $code"]
    os.write(master, b"9\n")
    assert subprocess.run(command, stdin=terminal, timeout=120).returncode == 9
    os.close(master)
    os.close(terminal)


def test_a_program_that_leaves_work_running_has_no_whole_total():
    script = f"{shlex.join([*EXPORTING, 'http', '1'])}; sleep 600 >/dev/null 2>&1 & echo $! > pid"
    result = run("--budget-usd", "1", *AS_JSON, "sh", "-c", script)
    psutil.Process(int(Path("pid").read_text())).kill()
    assert (result.returncode, saved()["cost"]["calls"], saved()["cost"]["complete"]) == (1, 1, False)


def test_a_stopped_program_does_not_leave_the_terminal_raw():
    master, terminal = pty.openpty()
    before = termios.tcgetattr(terminal)
    login = "import os, sys; os.login_tty(0); os.execv(sys.argv[1], sys.argv[1:])"
    script = f"stty raw -echo; {shlex.join([*EXPORTING, 'http', '1'])}; sleep 600"
    command = [
        sys.executable,
        "-c",
        login,
        *COMMAND,
        "exec",
        "--budget-usd",
        "0.000001",
        "-o",
        "cost",
        "sh",
        "-c",
        script,
    ]
    assert subprocess.run(command, stdin=terminal, timeout=120).returncode == 1
    assert termios.tcgetattr(terminal) == before
    assert b"\x1b[?1049l" in os.read(master, 4096)
    os.close(master)
    os.close(terminal)
