import json
import os
import pty
import shlex
import shutil
import signal
import subprocess
import sys
import termios
from pathlib import Path

import psutil
import pytest

from otelcost.live import program
from tests.support.leftovers import LEAVING, is_running, leftover, worker
from tests.support.serving import EXPORTING, eventually
from tests.support.spans import RATES, chat, request, span
from tests.support.tools import CAPTURED, COMMAND, RATES_FILE, cli, needs, process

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
    assert not psutil.pid_exists(int(Path("pid").read_text()))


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


SENDER = """
import os, sys, urllib.request
for name in sys.argv[1:]:
    url = os.environ["OTEL_EXPORTER_OTLP_ENDPOINT"] + ("/v1/logs" if "logs" in name else "/v1/traces")
    for line in open(name, "rb"):
        urllib.request.urlopen(urllib.request.Request(url, line, {"Content-Type": "application/json"}))
"""
SEND = f"{sys.executable} -S send.py"


def sending(*spans, name="spans.json"):
    Path("send.py").write_text(SENDER)
    Path(name).write_text(json.dumps(request(spans)))
    return f"{SEND} {name}"


def outcome(script, *flags, budget="1"):
    """The exit code, the number of calls and the kinds of doubt."""
    done = cli("exec", *(("--budget-usd", budget) if budget else ()), *flags, *AS_JSON, "sh", "-c", script)
    return done.exit_code, saved()["cost"]["calls"], [gap["kind"] for gap in saved()["gaps"]]


@pytest.fixture(params=["by parentage", "as on macOS"])
def either_way(request, monkeypatch):
    if request.param == "as on macOS":
        monkeypatch.setattr(program, "_ADOPTS_ORPHANS", False)


@pytest.fixture
def short_wait(monkeypatch):
    monkeypatch.setattr("otelcost.live.metering.LEFTOVER_SECONDS", 0.1)


@pytest.mark.parametrize("how", LEAVING)
def test_work_that_is_left_running_goes_on_and_passes_no_budget(how, either_way, short_wait):
    found = outcome(f"{sending(chat())}; {leftover(how)}")
    with worker() as left:
        assert (found, is_running(left)) == ((1, 1, ["program_running"]), True)


def test_work_with_an_empty_environment_is_seen_without_a_budget_too(either_way, short_wait):
    found = outcome(f"{sending(chat())}; env -i sleep 600 >/dev/null 2>&1 & echo $! > pid", budget=None)
    with worker():
        assert found == (0, 1, ["program_running"])


def test_work_that_ends_soon_after_the_program_is_counted(monkeypatch):
    monkeypatch.setattr("otelcost.live.metering.LEFTOVER_SECONDS", 60)
    assert outcome(f"(sleep 0.2; {sending(chat())}) &") == (0, 1, [])


@pytest.mark.parametrize("ending", ["sleep 600", "exit 0"])
def test_the_budget_stops_work_in_another_session_and_nothing_else(ending, either_way):
    with subprocess.Popen(["sleep", "600"]) as bystander:
        found = outcome(f"{leftover('a double fork')}; {sending(chat())}; {ending}", budget="0.001")
        is_spared = bystander.poll() is None
        bystander.kill()
    assert (found, saved()["budget"]["halted"], is_spared) == ((1, 1, ["program_stopped"]), True, True)
    assert not is_running(int(Path("pid").read_text()))


@pytest.mark.parametrize(
    ("launcher", "code"),
    [
        ("sh killed.sh; exit $?", 137),
        ("exec npm run --silent --no-update-notifier killed", 137),
        (f"{sys.executable} -c \"import subprocess; exit(subprocess.call(['sh', 'killed.sh']))\"", 247),
    ],
)
def test_a_program_killed_under_a_launcher_has_no_whole_total(launcher, code):
    needs("npm" not in launcher or shutil.which("npm"), "npm")
    Path("killed.sh").write_text(f"{sending(chat())}; kill -9 $$")
    Path("package.json").write_text(json.dumps({"scripts": {"killed": "sh killed.sh"}}))
    assert outcome(launcher) == (code, 1, ["program_stopped"])


def test_nor_has_one_whose_launcher_has_a_code_of_its_own():
    Path("killed.sh").write_text(f"{sending(chat())}; kill -9 $$")
    assert outcome("echo killed.sh | xargs sh") == (125, 1, ["program_failed"])


def test_nor_has_one_that_exits_with_0_when_exec_passes_it_a_signal():
    exec_itself = "$(cut -d ' ' -f 4 /proc/$PPID/stat)"
    script = f"{sending(chat())}; trap 'exit 0' TERM; kill {exec_itself}; while :; do sleep 0.05; done"
    assert outcome(script) == (1, 1, ["program_stopped"])


@pytest.mark.parametrize(
    ("fields", "traceparent", "doubts"),
    [
        ({}, "", ["program_unflushed"]),
        ({"flags": 0x101}, "", ["program_unflushed"]),
        ({"flags": 0x301}, "", []),
        ({"kind": 2}, "", []),
        ({"kind": "SPAN_KIND_CONSUMER"}, "", []),
        ({}, f"00-{{trace}}-{'ab' * 8}-01", []),
        ({"flags": 0x301}, f"00-{{trace}}-{'cd' * 8}-01", ["program_unflushed"]),
    ],
)
def test_a_missing_parent_is_a_doubt_unless_it_is_outside_the_program(monkeypatch, fields, traceparent, doubts):
    top = span()
    top["span"] |= {"parentSpanId": "ab" * 8, **fields}
    monkeypatch.setenv("TRACEPARENT", traceparent.format(trace=top["span"]["traceId"]))
    assert outcome(sending(chat(parent=top), top)) == (len(doubts), 1, doubts)


@pytest.mark.parametrize(("ending", "expected"), [("pass", (0, 1, [])), ("os._exit(0)", (1, 1, ["program_unflushed"]))])
def test_a_real_sdk_that_serves_a_remote_caller_is_whole_only_if_it_ends_its_spans(ending, expected):
    Path("served.py").write_text(f"""
import os
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.propagate import extract
from opentelemetry.sdk.trace import TracerProvider, export

provider = TracerProvider()
provider.add_span_processor(export.SimpleSpanProcessor(OTLPSpanExporter()))
tracer = provider.get_tracer("app")
usage = {{"gen_ai.usage.input_tokens": 10, "gen_ai.usage.output_tokens": 1}}
with tracer.start_as_current_span("job", extract({{"traceparent": "00-{"12" * 16}-{"ab" * 8}-01"}})):
    tracer.start_span("chat", attributes={{"gen_ai.request.model": "gpt-4o", **usage}}).end()
    {ending}
""")
    assert outcome(f"{sys.executable} served.py") == expected


@pytest.mark.parametrize("files", [["logs.jsonl"], ["logs.jsonl", "trace.jsonl"]])
def test_a_coding_agent_is_whole_with_or_without_its_spans(files):
    Path("send.py").write_text(SENDER)
    paths = [CAPTURED / "codex-traces" / name for name in files]
    found = outcome(f"{SEND} {shlex.join(map(str, paths))}", "--config", RATES_FILE, budget="100")
    expected = json.loads(cli("analyze", *paths, "--config", RATES_FILE, "--format", "json").stdout)
    assert (found[0], saved()["cost"], saved()["cost"]["complete"]) == (0, expected["cost"], True)


@pytest.mark.parametrize(
    ("number", "flags", "code"),
    [
        (signal.SIGKILL, [], -9),
        (signal.SIGKILL, ["--budget-usd", "1"], -9),
        (signal.SIGTERM, [], 143),
        (signal.SIGHUP, ["--budget-usd", "1"], 129),
    ],
)
def test_a_killed_exec_leaves_nothing_running(number, flags, code):
    script = f"{leftover('a double fork')}; echo $$; exec sleep 600"
    command = [*COMMAND, "exec", *flags, *AS_JSON, "sh", "-c", script]
    with subprocess.Popen(command, stdout=subprocess.PIPE, process_group=0) as running:
        shell = int(running.stdout.readline())
        os.killpg(running.pid, number)
    with worker() as left:
        eventually(lambda: not is_running(left) and not is_running(shell))
    assert running.returncode == code


def test_a_program_whose_keeper_is_killed_is_stopped():
    found = outcome(f"{sending(chat())}; {leftover('a double fork')}; kill -9 $PPID; exec sleep 600")
    with worker() as left:
        eventually(lambda: not is_running(left))
    assert found == (137, 1, ["program_stopped"])


def test_a_program_under_nohup_outlasts_a_hang_up():
    command = ["nohup", *COMMAND, "exec", "sh", "-c", "echo up; read code; exit $code"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, process_group=0) as running:
        running.stdout.readline()
        os.killpg(running.pid, signal.SIGHUP)
        running.communicate(b"9\n")
    assert running.returncode == 9


@pytest.mark.parametrize("flags", ["", "--budget-usd 1"])
def test_ctrl_z_fg_and_ctrl_c_work_as_in_a_shell(flags):
    master, terminal = pty.openpty()
    login = "import os, sys; os.login_tty(0); os.execvp(sys.argv[1], sys.argv[1:])"
    job = f"{shlex.join(COMMAND)} exec {flags} sh -c 'sleep 0.2; : > up; read line; : > $line; read line'"
    script = f"trap : INT; {job}; echo $? > suspended; fg; echo $? > ended"
    with subprocess.Popen([sys.executable, "-c", login, "sh", "-mc", script], stdin=terminal):
        for awaited, keys in (("up", b"\x1a"), ("suspended", b"resumed\n"), ("resumed", b"\x03")):
            eventually(Path(awaited).exists)
            os.write(master, keys)
    os.close(master)
    os.close(terminal)
    assert [int(Path(name).read_text()) for name in ("suspended", "ended")] == [128 + signal.SIGTSTP, 130]
