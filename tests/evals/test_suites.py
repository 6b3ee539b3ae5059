"""Suites and datasets as people write them, and the trace target."""

import gzip
import json
import socket
from decimal import Decimal
from pathlib import Path

import pytest

from tests.support import spans
from tests.support.evals import RATE, answering, native, report, run, statuses, traced, write_suite
from tests.support.tools import FIXTURES, process

EXAMPLE = FIXTURES / "evals" / "evals.yaml"
HEAD = "targets: {a: {type: trace}}\ndatasets: [{file: cases.jsonl}]\n"
WHOLE = HEAD + "scorers: [{type: exact}]\n"


def test_the_example_passes_without_a_network(monkeypatch):
    monkeypatch.setattr(socket, "socket", None)
    done = run(EXAMPLE)
    assert done.exit_code == 0
    assert done.stdout.endswith("\n2 passed, 0 failed, 2 total · 268 tokens · $0.0002\n")


@pytest.mark.parametrize(
    ("suite", "message"),
    [
        ("", "'targets' is missing"),
        (HEAD + "scorers: []", "cases.jsonl:1: nothing would grade this case"),
        (HEAD + "scorers: [{type: contains, vaule: x}]", "evals.yaml:3: scorers.0: unknown key 'vaule': did you mean"),
        (HEAD + "scorers: [{type: contain}]", "unknown scorer type 'contain': did you mean 'contains'?"),
        (HEAD + "scorers: [{type: contains, value: yes}]", "put it in quotes"),
        (HEAD + "scorers: [{type: regex, pattern: '('}]", "not a regular expression"),
        (HEAD + "scorers: [{type: cost}]", "give max_usd"),
        (HEAD + "scorers: [{type: trajectory, rules: [{call: a}]}]", "a rule needs must_call"),
        (HEAD + "scorers: [{type: trajectory, rules: [{must_call: a, before: b}]}]", "unknown key 'before'"),
        (HEAD + "scorers: [{type: judge, provider: claude, model: m, rubric: r}]", "'openai', 'anthropic' or 'gemini'"),
        (WHOLE + "run: {budget_usd: 0}", "evals.yaml:4: run.budget_usd"),
        (WHOLE + "run: {trials: 0}", "run.trials"),
        (WHOLE + "run: {gates: [{type: macro_f1, min: 90}]}", "macro_f1 is from 0 to 1"),
        (WHOLE + "run: {gates: [{type: accuracy, min: 1, decides: true}]}", "only a pass_rate gate takes `decides`"),
        (HEAD + "scorers: [{type: contains, value: x, negate: true}]", "unknown key 'negate'"),
        (WHOLE + "run: {gates: [{type: pass_rate, min: 95}]}", "write 0.95 for 95%"),
        (WHOLE + "run: {gates: [{type: mean_score, min: 1, scorer: judge}]}", "no scorer has the type 'judge'"),
        (WHOLE + "run: {matrix: [a, b]}", "there is no target 'b'"),
        (WHOLE.replace("trace", "anthropic, model: m, auth: sigv4"), "targets.a.auth: calling AWS"),
        (WHOLE.replace("trace", "gemini, model: m, params: {contents: x}"), "params cannot set 'contents'"),
        (WHOLE.replace("trace}", "trace, cost: {input_per_1m: 1}}"), "give both"),
        (WHOLE.replace("trace}", "trace}, b: {type: trace}"), "choose from a, b with --target"),
        (WHOLE.replace("trace", "shell, cmd: cat"), "cases.jsonl:1: the case has no `input`"),
        (WHOLE.replace("file: cases.jsonl", "glob: '*.pb'"), "the dataset *.pb has no cases"),
    ],
)
def test_a_bad_suite_is_refused_with_its_place(suite, message):
    write_suite([native()])
    Path("evals.yaml").write_text(suite)
    done = run()
    assert done.exit_code == 2
    assert message in done.stderr


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ("\n\n", "the dataset cases.jsonl has no cases"),
        ('{"id": "a", "trace": "t"}\n{"id": "a", "trace": "t"}', "cases.jsonl:2: the id 'a' is also at cases.jsonl:1"),
        ('{"trace": "t", "expect": 1}', "cases.jsonl:1: unknown key 'expect': did you mean 'expected'?"),
        ('{"trace": "t", "expected_output": 1}', "cases.jsonl:1: unknown key 'expected_output'"),
        ('{"trace": "t"}\n{"trace": "t", "tag": "a"}', "cases.jsonl:2: unknown key 'tag': did you mean 'tags'?"),
        (
            '{"trace": "t", "scorers": [{"type": "contains"}]}',
            "cases.jsonl:1: scorers.0.contains.value: 'value' is missing",
        ),
        pytest.param('{"expected": ' + "[" * 200_000, "cases.jsonl:1: the JSON is nested too deeply", id="deep"),
        ('\n{"trace": ', "cases.jsonl:2: "),
        ('{"trace": "t", "context": [1, {}]}', "cases.jsonl:1: context"),
    ],
)
def test_a_bad_dataset_is_refused_with_its_line(lines, message):
    write_suite([])
    Path("cases.jsonl").write_text(lines)
    done = run()
    assert done.exit_code == 2
    assert message in done.stderr


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_files_from_windows_read_the_same(encoding):
    write_suite([], [{"type": "exact"}])
    Path("run.json").write_text(
        json.dumps({"final_output": "é\u2028", "steps": []}, indent=1), encoding, newline="\r\n"
    )
    Path("cases.jsonl").write_text('\n{"trace": "run.json", "expected": "é\u2028"}\n\n', encoding, newline="\r\n")
    assert [case["id"] for case in report()["cases"]] == ["case-2"]


def test_paths_are_relative_to_the_file_that_names_them():
    Path("suite/data").mkdir(parents=True)
    Path("suite/evals.yaml").write_text(WHOLE.replace("cases.jsonl", "data/cases.jsonl"))
    Path("suite/data/cases.jsonl").write_text('{"trace": "../../native.json", "expected": "ok"}')
    native()
    assert statuses(report("suite/evals.yaml")) == ["passed"]


def test_a_glob_gives_one_case_for_each_trace_in_any_format():
    Path("runs/old").mkdir(parents=True)
    spans.write(Path("runs/b.json"), [answering()])
    Path("runs/old/a.json.gz").write_bytes(gzip.compress(Path("runs/b.json").read_bytes()))
    Path("evals.yaml").write_text(
        "targets: {a: {type: trace}}\ndatasets: [{glob: 'runs/**/*'}]\nscorers: [{type: exact, value: ok}]"
    )
    assert [case["id"] for case in report()["cases"]] == ["b", "old/a"]


def test_a_missing_trace_fails_only_its_case_and_the_total_is_a_floor():
    write_suite([{"id": "gone", "trace": "no/such.json"}, traced("here", answering())])
    found = report(code=1)
    assert statuses(found) == ["failed", "passed"]
    assert "no/such.json" in found["cases"][0]["reasons"][0]
    assert (found["cases"][0]["cost_usd"], found["cost"]["complete"]) == (None, False)


@pytest.mark.parametrize(
    "damage", [lambda text: text + text[:-30], lambda text: text[:-9], lambda _: "", lambda _: "{}"]
)
def test_a_damaged_trace_never_passes(damage):
    write_suite([traced("run", answering())])
    Path("run.json").write_text(damage(Path("run.json").read_text()))
    assert "run.json" in report(code=1)["cases"][0]["reasons"][0]


def test_a_bad_native_trajectory_says_what_is_wrong():
    write_suite([native(steps=[{"name": "search"}])])
    assert "missing required field `tool`" in report(code=1)["cases"][0]["reasons"][0]


def test_the_cost_block_prices_only_what_no_declared_rate_covers():
    models = {"declared": "gpt-4o", "other": "house-model", "nameless": None}
    write_suite([traced(name, answering(model=model)) for name, model in models.items()], config=spans.RATES)
    block = (220 * Decimal("0.4") + 48 * Decimal("1.6")) / 10**6
    assert [case["cost_usd"] for case in report()["cases"]] == [Decimal("0.00092"), block, block]


def test_the_cost_block_comes_before_a_list_price():
    write_suite([traced("run", answering())], target={"type": "trace"})
    assert report()["cases"][0]["cost_usd"] is None
    listed = report("--catalog")["cases"][0]["cost_usd"]
    write_suite([traced("run", answering())], target={"type": "trace", "cost": RATE})
    assert listed > report("--catalog")["cases"][0]["cost_usd"] == Decimal("0.0001648")


def test_an_agent_total_is_not_counted_on_top_of_its_calls():
    write_suite([traced("run", root := spans.agent(220, 48), answering(parent=root))])
    assert report()["cases"][0]["total_tokens"] == 268


@pytest.mark.parametrize("flag", ["--output", "--trace-output"])
@pytest.mark.parametrize("name", ["cases.jsonl", "native.json", "evals.yaml"])
def test_an_input_is_never_overwritten(flag, name):
    write_suite([native()])
    before = Path(name).read_bytes()
    assert run(flag, name).exit_code == 2
    assert Path(name).read_bytes() == before


def test_workers_give_the_same_report(monkeypatch):
    padding = spans.span("log", {"text": "x" * 2_200_000})
    cases = [traced(f"t{at}", answering(tokens=(at + 1, 1)), spans.tool(f"tool{at}"), padding) for at in range(5)]
    write_suite([*cases, native(), {"trace": "gone.json"}])
    reports = []
    for workers in "12":
        monkeypatch.setenv("OTELCOST_WORKERS", workers)
        reports.append(process("eval", "--format", "json").stdout)
    assert reports[0] == reports[1]
    assert statuses(json.loads(reports[0])) == ["passed"] * 6 + ["failed"]
