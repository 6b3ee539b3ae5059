"""Targets and scorers that call out, against a provider that keeps its own bill."""

import json
import sys
from decimal import Decimal
from pathlib import Path

import pytest
from opentelemetry.sdk.logs import LoggerProvider
from opentelemetry.sdk.logs.export import InMemoryLogRecordExporter, SimpleLogRecordProcessor

import otelcost
from otelcost.instrumentation import providers
from tests.support.evals import (
    RATE,
    grading,
    judge,
    model,
    native,
    questions,
    reasons,
    report,
    run,
    statuses,
    write_suite,
)
from tests.support.provider import CONFIG, EMBEDDER, GPT, JUDGE, UNLISTED, Reply

KEY = "sk-test-0123456789"
AGENT = """
import json, os, sys
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.propagate import extract
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

provider = TracerProvider()
provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
tracer, question = provider.get_tracer("agent"), sys.stdin.read()
with tracer.start_as_current_span("agent", extract({"traceparent": os.environ["TRACEPARENT"]})):
    tool = {"gen_ai.tool.name": "search", "gen_ai.tool.call.arguments": json.dumps({"query": question})}
    tracer.start_span("tool", attributes=tool).end()
    usage = {"gen_ai.usage.input_tokens": 1000 * len(question), "gen_ai.usage.output_tokens": 0}
    tracer.start_span("chat", attributes={"gen_ai.operation.name": "chat", "gen_ai.request.model": "m", **usage}).end()
print(question.upper())
sys.exit(question == "die")
"""


def similarity(provider):
    return {"type": "similarity", "url": provider.url, "model": EMBEDDER}


def service(provider, **more):
    body = {"model": GPT, "messages": [{"role": "user", "content": "Q: {{input}}"}], "temperature": 0.5}
    where = {"url": f"{provider.url}/chat/completions", "response_path": "/choices/0/message/content"}
    return {"type": "http", "body": body, **where, **more}


def test_the_total_is_the_providers_bill_split_by_role(provider):
    provider.answer = grading
    cases = [case | {"expected": "fine"} for case in questions(3)]
    write_suite(cases, [judge(provider), similarity(provider)], model(provider), config=CONFIG, trials=2)
    found = report("--trace-output", "run.jsonl")
    assert (found["cost"]["total_usd"], found["cost"]["calls"], found["cost"]["complete"]) == (provider.bill, 18, True)
    assert sum(case["cost_usd"] for case in found["cases"]) == found["summary"]["actual_usd"] == provider.bill
    pipeline = sum(charge.usd for charge in provider.charges if charge.model == GPT)
    split = {"pipeline": pipeline, "judge": provider.bill - pipeline}
    assert {role: found["summary"][role]["cost_usd"] for role in split} == split
    assert {group.key["role"]: group.cost_usd for group in otelcost.analyze("run.jsonl", by="role").groups} == split
    assert "question" not in Path("run.jsonl").read_text()


def test_the_request_is_what_the_suite_says(provider, monkeypatch):
    monkeypatch.setenv("MY_KEY", KEY)
    write_suite(questions(1), target=model(provider, system="Be brief.", params={"top_p": 0.5}, api_key_env="MY_KEY"))
    report()
    messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "question 0"}]
    assert provider.requests[0].body == {"model": GPT, "messages": messages, "top_p": 0.5}
    assert provider.requests[0].headers["authorization"] == f"Bearer {KEY}"


def test_a_key_that_the_suite_does_not_name_is_not_sent(provider, monkeypatch):
    for name in ("OPENAI_API_KEY", "OPENAI_ADMIN_KEY", "OPENAI_ORG_ID", "OPENAI_PROJECT_ID"):
        monkeypatch.setenv(name, KEY)
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", f"X-Gateway-Key: {KEY}")
    write_suite(questions(1), target=model(provider))
    report()
    assert KEY not in str(provider.requests[0].headers)


def test_openai_itself_is_told_which_project_pays(provider, monkeypatch):
    monkeypatch.setattr("otelcost.evals.apis.openai.HOST", "127.0.0.1")
    monkeypatch.setenv("OPENAI_PROJECT_ID", "evals")
    write_suite(questions(1), target=model(provider))
    report()
    assert provider.requests[0].headers["openai-project"] == "evals"


def test_a_missing_key_is_found_before_anything_is_paid(provider):
    write_suite(questions(1), [judge(provider, api_key_env="NO_SUCH_KEY")], model(provider))
    done = run()
    assert (done.exit_code, "set NO_SUCH_KEY" in done.stderr, provider.requests) == (2, True, [])


@pytest.mark.parametrize("target", [model, service])
def test_refusals_are_retried_and_never_quote_the_key(provider, monkeypatch, target):
    monkeypatch.setenv("MY_KEY", KEY)
    busy = Reply(status=429, headers={"retry-after": "0"})
    provider.script(busy, busy, Reply(), Reply(status=401, text=f"bad key {KEY}"))
    write_suite(questions(2), target=target(provider, api_key_env="MY_KEY"), config=CONFIG, concurrency=1)
    found = report(code=1)
    assert (statuses(found), len(provider.requests)) == (["passed", "failed"], 4)
    assert "answered 401" in found["cases"][1]["reasons"][0]
    assert KEY not in str(found)
    assert found["cost"]["total_usd"] == (provider.bill if target is model else 0)


@pytest.mark.parametrize("target", [model, service])
def test_a_redirect_is_not_followed(provider, target):
    provider.script(Reply(status=307, headers={"location": f"{provider.url}/chat/completions"}))
    write_suite(questions(1), target=target(provider))
    assert "answered 307" in report(code=1)["cases"][0]["reasons"][0]
    assert len(provider.requests) == 1


@pytest.mark.parametrize("lost", [Reply(delay=3), Reply(broken=True)], ids=["timeout", "dropped"])
def test_a_try_that_may_have_been_billed_makes_the_total_a_floor(provider, lost):
    provider.script(lost)
    write_suite(questions(1), target=model(provider, timeout_seconds=1.5), config=CONFIG)
    cost = report()["cost"]
    assert (cost["calls"], cost["unpriced_calls"], cost["complete"]) == (len(provider.charges), 1, False)


def test_a_models_tool_calls_are_its_steps(provider):
    provider.script(Reply(tool_calls=[("search", {"query": "refund"})]))
    rules = [{"must_call": "search", "with": {"query": {"equals": "refund"}}}]
    assert not reasons(questions(1)[0], {"type": "trajectory", "rules": rules}, target=model(provider))


@pytest.mark.parametrize(
    ("said", "fault"),
    [
        ('Sure {ok}:\n```json\n{"score": 0.5, "reason": "x"}\n```', ""),
        ('{"score": 0.4, "reason": "curt"}', "scored 0.4, below 0.5: curt"),
        ('{"score": 8}', "no score from 0 to 1"),
        ("I like it", "no score from 0 to 1"),
    ],
)
def test_a_judge_is_paid_whatever_it_says(provider, said, fault):
    provider.script(Reply(text=said))
    write_suite([native(input="hi", context=["doc"])], [judge(provider, model=UNLISTED, cost=RATE)])
    (case,) = report(code=1 if fault else 0)["cases"]
    assert fault in "".join(case["reasons"])
    assert case["judge"]["cost_usd"] == Decimal("0.00056")
    system, user = (message["content"] for message in provider.requests[0].body["messages"])
    assert "Is it kind?" in system
    assert json.loads(user) == {"input": "hi", "context": ["doc"], "answer": "ok"}


def test_similarity_is_the_cosine(provider):
    provider.answer = lambda request: Reply(embedding={"ok": [2, 0], "near": [4, 3], "far": [3, 4]}.get)
    assert not reasons(native(expected="near"), similarity(provider))
    assert "0.600 is below 0.8" in reasons(native(expected="far"), similarity(provider))
    assert "`expected`" in reasons(native(), similarity(provider))


def test_an_http_target_fills_in_the_input_and_says_that_its_spend_is_unseen(provider):
    target = service(provider, headers={"X-Team": "qa"})
    write_suite([{"input": 'say "hi"\n'}], [{"type": "exact", "value": "ok"}], target)
    found = report()
    (request,) = provider.requests
    assert (request.body["messages"][0]["content"], request.body["temperature"]) == ('Q: say "hi"\n', 0.5)
    assert request.headers["x-team"] == "qa"
    assert (found["cases"][0]["cost_usd"], found["cost"]["complete"]) == (None, False)
    assert "spend cannot be seen" in found["gaps"][0]["message"]
    assert "cannot be verified" in report("--budget-usd", 5, code=1)["budget"]["reason"]
    assert "nothing at /answer" in reasons(
        {"input": "x"}, {"type": "exact"}, target=target | {"response_path": "/answer"}
    )


def test_a_shell_targets_own_calls_are_costed_and_its_steps_scored():
    Path("agent.py").write_text(AGENT)
    cases = [{"input": "a", "expected": "A"}, {"input": "ab", "expected": "AB"}, {"input": "die"}]
    rules = [{"must_call": "search", "with": {"query": {"contains": "a"}}}]
    target = {"type": "shell", "cmd": f"{sys.executable} agent.py", "cost": RATE}
    write_suite(cases, [{"type": "exact"}, {"type": "trajectory", "rules": rules}], target)
    found = report("--trace-output", "run.jsonl", "--cache", "auto", code=1)
    assert statuses(found) == ["passed", "passed", "failed"]
    assert [case["cost_usd"] for case in found["cases"]] == [Decimal("0.0004") * size for size in (1, 2, 3)]
    assert found["cost"]["complete"]
    kept = otelcost.analyze("run.jsonl", by="role,trace")
    assert [group.key["role"] for group in kept.groups] == ["pipeline"] * 3
    assert all(Path("run.jsonl").read_text().count(group.key["trace"]) == 4 for group in kept.groups)

    replayed = report("--cache", "replay", code=1)
    assert (statuses(replayed), replayed["summary"]["recorded_usd"]) == (statuses(found), Decimal("0.0012"))
    Path("agent.py").write_text(AGENT + "# edited")
    assert statuses(report("--cache", "replay", code=1)) == ["failed"] * 3


def test_a_command_with_no_spans_may_print_a_native_trajectory():
    said = json.dumps({"final_output": "done", "steps": [{"tool": "search"}]})
    scorers = [{"type": "exact", "value": "done"}, {"type": "trajectory", "rules": [{"must_call": "search"}]}]
    write_suite([{"input": said}], scorers, {"type": "shell", "cmd": "cat"})
    assert report()["gaps"][0]["kind"] == "unseen_no_spans"


def test_a_command_that_hangs_is_stopped():
    target = {"type": "shell", "cmd": "sleep 60 | cat", "timeout_seconds": 0.2}
    assert "stopped after 0.2 s" in reasons({"input": ""}, {"type": "exact"}, target=target)


def test_saved_answers_are_graded_without_the_target(provider):
    provider.answer = grading
    write_suite(questions(2), [judge(provider)], model(provider, api_key_env="NO_SUCH_KEY"), config=CONFIG)
    Path("answers.jsonl").write_text('{"id": "q0", "output": "hello"}\n')
    found = report("--outputs", "answers.jsonl", code=1)
    assert statuses(found) == ["passed", "failed"]
    assert [charge.model for charge in provider.charges] == [JUDGE]
    assert (found["cost"]["total_usd"], found["cost"]["complete"]) == (provider.bill, True)
    Path("answers.jsonl").write_text('{"id": "q9", "output": "hello"}\n')
    assert "answers.jsonl:1: the id 'q9'" in run("--outputs", "answers.jsonl").stderr


def test_an_instrumented_pipeline_costs_what_the_provider_billed(provider):
    Path("agent.py").write_text(f"""
import openai, otelcost
otelcost.instrument()
client = openai.OpenAI(base_url={provider.url!r}, api_key="test")
for _ in range(2):
    reply = client.chat.completions.create(model={GPT!r}, messages=[{{"role": "user", "content": "hi"}}])
print(reply.choices[0].message.content)
""")
    target = {"type": "shell", "cmd": f"{sys.executable} agent.py"}
    write_suite(questions(3), [{"type": "exact", "value": "ok"}], target, config=CONFIG, budget_usd=0.0003)
    found = report(code=1)
    assert statuses(found) == ["passed", "not-dispatched", "not-dispatched"]
    assert (found["cost"]["total_usd"], found["cost"]["calls"]) == (provider.bill, 2)


def test_half_an_emoji_in_a_paid_reply_does_not_cost_the_report(provider):
    provider.script(Reply("cut \ud83d", tool_calls=[("search", {"q": "\ud83d"})]))
    write_suite(questions(1), target=model(provider))
    assert report("--cache", "auto")["cases"][0]["attempts"][0]["output"] == "cut ?"


def test_secrets_in_an_http_targets_headers_and_query_are_not_quoted(provider):
    provider.script(Reply(status=401, text="no: header-secret, query-secret"))
    target = service(provider, headers={"X-Api-Key": "header-secret"})
    target["url"] += "?access_token=query-secret"
    assert "no: [redacted], [redacted]" in reasons({"input": "x"}, {"type": "exact"}, target=target)


def test_an_input_in_the_url_stays_within_its_segment(provider):
    target = service(provider, url=provider.url + "/{{input}}/chat/completions")
    write_suite([{"input": ".."}, {"input": "../a?b#c\r\n"}], target=target)
    assert statuses(report(code=1)) == ["failed", "passed"]
    assert [each.path for each in provider.requests] == ["/v1/..%2Fa%3Fb%23c%0D%0A/chat/completions"]


def test_a_judges_score_is_an_evaluation_event_on_the_response_that_it_graded(provider, monkeypatch):
    monkeypatch.setattr(providers, "_chosen", {})
    loggers = LoggerProvider(shutdown_on_exit=False)
    loggers.add_log_record_processor(SimpleLogRecordProcessor(kept := InMemoryLogRecordExporter()))
    otelcost.instrument(logger_provider=loggers)
    provider.script(Reply(), Reply('{"score": 0.25, "reason": "private words"}'), Reply(), Reply("no score"))
    write_suite(questions(2), [judge(provider)], model(provider), config=CONFIG, concurrency=1)
    report("--trace-output", "run.jsonl", code=1)
    records = [each.log_record for each in kept.get_finished_logs()]
    scored, failed = (dict(each.attributes) for each in records if each.event_name == "gen_ai.evaluation.result")
    result = [scored[f"gen_ai.evaluation.{key}"] for key in ("name", "score.value", "score.label")]
    assert (result, "error.type" in failed) == (["judge", 0.25, "fail"], True)
    spans = Path("run.jsonl").read_text()
    assert (spans.count(scored["gen_ai.response.id"]), spans.count("gen_ai.evaluation.score.value")) == (1, 1)
    assert "private" not in spans + str(scored)


@pytest.mark.parametrize("lost", [Reply(status=504), Reply(broken=True)], ids=["gateway timeout", "dropped"])
def test_a_lost_try_is_unpriced_and_is_no_part_of_the_recording(provider, lost):
    provider.script(lost)
    write_suite(questions(1), target=model(provider, max_retries=1, cost=RATE))
    live, replayed = (report("--cache", "auto")["cost"] for _ in range(2))
    assert (live["unpriced_calls"], replayed["complete"], replayed["total_usd"]) == (1, True, live["total_usd"])


def test_a_command_that_fails_under_a_launcher_has_no_whole_total():
    Path("agent.py").write_text(AGENT)
    write_suite(
        [{"input": "die"}], target={"type": "shell", "cmd": f"timeout 99 {sys.executable} agent.py", "cost": RATE}
    )
    assert [doubt["kind"] for doubt in report(code=1)["doubts"]] == ["unseen_failed"]


def test_a_failed_target_lowers_the_mean_score(provider):
    provider.script(Reply(status=400))
    gates = [{"type": "pass_rate", "min": 0.5, "decides": True}, {"type": "mean_score", "min": 1}]
    write_suite(questions(4), target=model(provider), gates=gates)
    assert report(code=1)["targets"][0]["gates"][1]["value"] == 0.75
