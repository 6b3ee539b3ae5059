"""Anthropic's and Gemini's own APIs, as targets and as judges."""

import subprocess
import sys
from decimal import Decimal
from pathlib import Path

import pytest

import otelcost
from tests.support.evals import endpoint, judge, model, native, questions, reasons, report, write_suite
from tests.support.provider import CLAUDE, CONFIG, Reply

KEY = "made-up-0123456789"
GEMINI = "gemini-2.5-pro"
PRICES = {"input_per_1m": 1, "output_per_1m": 10, "cache_read_per_million": 0.1}
SEARCHED = {"type": "trajectory", "rules": [{"must_call": "search", "with": {"query": {"equals": "refund"}}}]}
USAGE = {
    "promptTokenCount": 1000,
    "cachedContentTokenCount": 400,
    "candidatesTokenCount": 20,
    "thoughtsTokenCount": 80,
    "totalTokenCount": 1100,
}
GEMINI_BILL = Decimal("0.00164")  # 600 at $1, 400 at $0.10 and 100 at $10


def claude(provider, **more):
    return {"type": "anthropic", "url": provider.url, "model": CLAUDE, **more}


def gemini(server, **more):
    return {"type": "gemini", "url": f"{server.url}/v1beta", "model": GEMINI, "cost": PRICES, **more}


def generated(*parts, **candidate):
    candidate = {"content": {"role": "model", "parts": parts}, "finishReason": "STOP", **candidate}
    return {"candidates": [candidate], "usageMetadata": USAGE}


def test_anthropic_is_sent_its_own_format_and_billed_with_its_cache(provider, monkeypatch):
    monkeypatch.setenv("MY_KEY", KEY)
    provider.script(
        Reply(cache_read=300, cache_write=200, cache_write_1h=50, tool_calls=[("search", {"query": "refund"})])
    )
    target = claude(provider, api_key_env="MY_KEY", system="Be brief.", max_tokens=50, params={"top_k": 5})
    write_suite(questions(1), [{"type": "exact", "value": "ok"}, SEARCHED], target, config=CONFIG)
    cost = report()["cost"]
    assert (cost["total_usd"], cost["complete"]) == (provider.bill, True)
    ((path, headers, body),) = provider.requests
    assert (path, headers["x-api-key"], headers["anthropic-version"]) == ("/v1/messages", KEY, "2023-06-01")
    messages = [{"role": "user", "content": "question 0"}]
    assert body == {"model": CLAUDE, "max_tokens": 50, "system": "Be brief.", "messages": messages, "top_k": 5}


def test_gemini_is_sent_its_own_format_and_billed_with_its_thoughts(monkeypatch):
    monkeypatch.setenv("MY_KEY", KEY)
    call = {"functionCall": {"name": "search", "args": {"query": "refund"}}}
    params = {"generationConfig": {"temperature": 0}}
    with endpoint(generated({"text": "hmm", "thought": True}, {"text": "o"}, call, {"text": "k"})) as server:
        target = gemini(server, api_key_env="MY_KEY", system="Be brief.", params=params)
        write_suite(questions(1), [{"type": "exact", "value": "ok"}, SEARCHED], target)
        cost = report("--cache", "auto")["cost"]
    assert (cost["total_usd"], cost["complete"]) == (GEMINI_BILL, True)
    ((line, headers, body),) = server.requests
    assert (line, headers["x-goog-api-key"]) == (f"POST /v1beta/models/{GEMINI}:generateContent", KEY)
    contents = [{"role": "user", "parts": [{"text": "question 0"}]}]
    assert body == {"contents": contents, "systemInstruction": {"parts": [{"text": "Be brief."}]}, **params}

    assert report("--cache", "replay")["summary"]["recorded_usd"] == GEMINI_BILL
    write_suite(questions(1), target=target | {"model": "gemini-2.5-flash"})
    assert "no recording" in report("--cache", "replay", code=1)["cases"][0]["reasons"][0]


@pytest.mark.parametrize(("name", "searches"), [(GEMINI, 1), ("gemini-3-pro", 2)])
def test_geminis_searches_are_billed_though_its_usage_leaves_them_out(name, searches):
    with endpoint(generated({"text": "ok"}, groundingMetadata={"webSearchQueries": ["a", "", "b", "a"]})) as server:
        write_suite(questions(1), target=gemini(server, model=name))
        assert not report()["cost"]["complete"]
        write_suite(questions(1), target=gemini(server, model=name, cost=PRICES | {"web_search_per_thousand": 10}))
        assert report()["cost"]["total_usd"] == GEMINI_BILL + searches * Decimal("0.01")


def test_either_can_be_the_judge(provider):
    verdict = '{"score": 0.25, "reason": "curt"}'
    provider.script(Reply(verdict))
    with endpoint(generated({"text": verdict})) as server:
        judges = [
            judge(provider, provider="anthropic", model=CLAUDE),
            judge(server, provider="gemini", model=GEMINI, cost=PRICES),
        ]
        write_suite([native()], judges, config=CONFIG)
        (case,) = report(code=1)["cases"]
    assert [score["reason"] for score in case["attempts"][0]["scores"]] == ["scored 0.25, below 0.5: curt"] * 2
    assert case["judge"]["cost_usd"] == provider.bill + GEMINI_BILL
    assert ("Is it kind?" in provider.requests[0].body["system"], provider.requests[0].body["max_tokens"]) == (
        True,
        4096,
    )
    assert "Is it kind?" in server.requests[0].body["systemInstruction"]["parts"][0]["text"]


@pytest.mark.parametrize(
    ("kind", "reply", "why"),
    [
        ("gemini", {"promptFeedback": {"blockReason": "SAFETY"}, "usageMetadata": USAGE}, "blockReason is SAFETY"),
        ("gemini", generated(finishReason="MAX_TOKENS"), "finishReason is MAX_TOKENS"),
        ("anthropic", {"content": [{"type": "text", "text": "I"}], "stop_reason": "refusal"}, "stop_reason is refusal"),
        ("anthropic", {"content": [{"type": "thinking"}], "stop_reason": "max_tokens"}, "stop_reason is max_tokens"),
    ],
)
def test_a_reply_with_no_answer_fails_and_is_paid_for(kind, reply, why):
    usage = {"input_tokens": 600, "cache_read_input_tokens": 400, "output_tokens": 100}
    with endpoint(reply | ({"usage": usage} if kind == "anthropic" else {})) as server:
        write_suite(questions(1), target=gemini(server, type=kind))
        (case,) = report(code=1)["cases"]
    assert (case["reasons"], case["cost_usd"]) == ([f"the model gave no answer: {why}"], GEMINI_BILL)


@pytest.mark.parametrize("target", [model, claude])
def test_kept_spans_hold_the_words_only_on_the_standard_opt_in(provider, monkeypatch, target):
    provider.answer = lambda request: Reply("the answer", tool_calls=[("search", {"query": "refund"})])
    write_suite(questions(1), target=target(provider, system="Be brief."), config=CONFIG)
    report("--trace-output", "bare.jsonl")
    assert otelcost.analyze("bare.jsonl").cost.total_usd == provider.bill
    monkeypatch.setenv("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "span_only")
    report("--trace-output", "full.jsonl")
    for words in ("question 0", "Be brief.", "the answer", "refund"):
        assert [words in Path(name).read_text() for name in ("bare.jsonl", "full.jsonl")] == [False, True]
    assert not reasons({"trace": "full.jsonl"}, SEARCHED)
    assert not reasons({"trace": "full.jsonl"}, {"type": "exact", "value": "the answer"})


def test_no_providers_sdk_is_needed(provider):
    provider.script(Reply(), Reply('{"score": 1}'))
    write_suite(questions(1), [judge(provider, provider="anthropic")], model(provider), config=CONFIG)
    code = "import sys; sys.modules.update(openai=None, anthropic=None); from otelcost.cli.main import main; main()"
    done = subprocess.run([sys.executable, "-c", code, "eval", "--budget-usd", "1"], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
