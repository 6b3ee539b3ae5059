"""Every form of the report."""

import json
import re
from pathlib import Path
from xml.etree import ElementTree

import pytest

from tests.support.browser import chromium, opened
from tests.support.evals import answering, judge, model, native, questions, report, run, traced, write_suite
from tests.support.provider import Reply
from tests.support.spans import chat
from tests.support.tools import cli

FORMS = ["table", "json", "markdown", "junit", "html"]
ODD = "<b>&|\x1b[31m\x00"


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(("cases", "words"), [(1, "over budget"), (2, "halted")])
def test_every_form_says_why_a_run_with_no_failed_answer_failed(form, cases, words):
    write_suite([traced(f"t{at}", answering()) for at in range(cases)], budget_usd=0.0001)
    done = run("--format", form)
    assert (done.exit_code, words in done.stdout) == (1, True)


@pytest.mark.parametrize("form", FORMS)
def test_every_form_says_that_a_total_is_a_floor_and_gives_the_same_bytes_again(form):
    write_suite([traced("priced", answering()), traced("bare", answering(tokens=(None, None)))])
    said = run("--format", form).stdout
    assert ('"complete": false' if form == "json" else "at least") in said
    assert "no token counts" in said
    assert run("--format", form).stdout == said


@pytest.mark.parametrize("form", ["table", "markdown", "junit", "html"])
def test_users_text_stays_text(form):
    write_suite(
        [native(steps=[ODD], output=ODD) | {"id": ODD, "input": ODD, "tags": ODD, "expected": ODD, ODD: 1}],
        [{"type": "exact", "value": "no"}],
        classification=True,
    )
    said = run("--format", form).stdout
    assert "expected" in said
    assert not {"\x1b", "\x00"} & set(said)
    assert form == "table" or "<b>&|" not in said


def test_junit_counts_cases_and_the_runs_own_failure():
    cases = [traced("good", answering()), traced("bad", answering("no")), traced("late", answering())]
    write_suite(cases, [{"type": "exact", "value": "ok"}], budget_usd=0.0002)
    root = ElementTree.fromstring(run("--format", "junit").stdout_bytes)
    assert (root.get("tests"), root.get("failures")) == ("4", "3")
    assert [each.get("type") for each in root.iter("failure")] == ["failed", "not-dispatched", "gate"]
    assert root.find(".//testcase[@name='good']//property[@name='cost_usd']").get("value") == "0.0001648"


def test_the_page_shows_each_case_with_its_steps():
    write_suite([native(steps=[{"tool": "search_kb", "input": {"query": "refund"}}]), traced("paid", answering())])
    page = run("--format", "html").stdout
    assert all(words in page for words in ("Total spend", "search_kb", "refund", "$0.0002", "2 of 2"))


def test_saved_reports_can_be_compared_by_case():
    for name, tokens in (("base", 220), ("head", 2200)):
        write_suite([traced("refund", answering(tokens=(tokens, 48)))])
        run("--format", "json", "-o", f"{name}.out")
    assert report()["schema"] == "otelcost.eval.v1"
    done = cli("diff", "base.out", "head.out", "--max-increase", "10%")
    assert (done.exit_code, "refund" in done.stdout) == (1, True)


def test_the_page_fits_a_phone_and_opens_into_steps():
    long = native(steps=[{"tool": ODD, "input": {"q": "x" * 500}}], output="y" * 5000) | {"id": "z" * 300}
    write_suite([long, traced("paid", answering())], [{"type": "exact", "value": "ok"}], budget_usd=1)
    run("--format", "html", "-o", "page.html")
    with chromium() as browser, opened(browser, Path("page.html").absolute(), width=375) as page:
        page.locator(".case summary").first.click()
        assert page.locator(".case ol code").inner_text().startswith("<b>&|")


def test_the_page_leads_with_the_verdict_and_shows_whole_what_explains_a_failure(provider):
    sentence = "It goes on. " * 200 + "So it is rude."
    steps = [*["look"] * 40, {"tool": "refund", "input": {"why": "x" * 2000 + "the end"}}, "look"]
    provider.script(Reply(json.dumps({"score": 0, "reason": sentence})))
    rules = {"type": "trajectory", "rules": [{"must_not_call": "refund"}]}
    write_suite([native(steps=steps, input="Can I have it back?")], [rules, judge(provider)])
    run("--format", "html", "-o", "page.html")
    with chromium() as browser, opened(browser, Path("page.html").absolute(), width=375) as page:
        assert page.locator("section.card").first.get_attribute("id") == "verdict"
        for _ in ("closed", "open"):
            assert all(words in page.locator(".case").inner_text() for words in ("Can I have it back?", sentence))
            page.locator(".case summary").click()
        page.locator(".case summary").click()
        step = page.locator(".at-fault")
        assert (step.get_attribute("value"), step.inner_text().endswith('the end"}')) == ("41", True)


def test_the_page_puts_failed_trials_first_and_keeps_each_reason(provider):
    provider.script(*[Reply()] * 6, *(Reply(f"wrong {at}") for at in range(6)), Reply("wrong 0"))
    write_suite(questions(1), [{"type": "exact", "value": "ok"}], model(provider), trials=13, concurrency=1)
    page = run("--format", "html").stdout
    assert re.findall(r"Trial (\d+)", page) == ["7", "8", "9", "10", "11", "12"]
    assert "7 more trials" in page


@pytest.mark.parametrize(
    "recorded",
    [
        {"input.value": "Is it late?"},
        {
            "gen_ai.input.messages": json.dumps(
                [{"role": "user", "parts": [{"type": "text", "content": "Is it late?"}]}]
            )
        },
        {"llm.input_messages.1.message.role": "user", "llm.input_messages.1.message.content": "Is it late?"},
    ],
)
def test_the_page_finds_the_question_in_the_trace_and_the_json_keeps_none(recorded):
    write_suite([traced("run", chat(more={"output.value": "ok", **recorded}))])
    assert ["Is it late?" in run("--format", form).stdout for form in ("html", "json")] == [True, False]


@pytest.mark.parametrize("form", FORMS)
def test_deeply_nested_arguments_do_not_cost_the_report(form):
    write_suite([native(steps=[{"tool": "a", "input": json.loads("[" * 400 + "]" * 400)}])])
    assert run("--format", form).exit_code == 0


def test_a_cost_block_never_leads_to_a_catch_all_rate_in_the_config():
    writes = {"output.value": "ok", "gen_ai.usage.cache_creation.input_tokens": 100}
    write_suite([traced("run", chat(more=writes))])
    found = report()
    assert (found["gaps"][0]["fix"], found["suggested_config"]) == ("Declare cache_write_per_million.", None)
