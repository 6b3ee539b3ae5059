"""Real pytest runs, with xdist, async tests and LangChain, against a provider that keeps the bill."""

import json
import os
import subprocess
import sys
import textwrap
from decimal import Decimal
from pathlib import Path
from xml.etree import ElementTree

import pytest

import otelcost
from tests.support.bills import exact
from tests.support.provider import CONFIG, Provider, Reply
from tests.support.tools import ROOT, cli

CALL = Decimal("0.00021")
HEAD = """
import asyncio, os, threading, openai, otelcost, pytest

def ask(client=None):
    client = client or openai.OpenAI(max_retries=0)
    return client.chat.completions.create(model="gpt-4o-mini", messages=[{"role": "user", "content": "?"}])
"""
MIXED = """
    @pytest.fixture(scope="session")
    def warmed():
        yield ask()
        ask()

    def test_plain(warmed):
        ask()
        with otelcost.judge("tone"):
            ask()

    @pytest.mark.asyncio
    async def test_async():
        client = openai.AsyncOpenAI()
        await asyncio.gather(ask(client), ask(client), ask(client))

    def test_langchain():
        from langchain_openai import ChatOpenAI

        ChatOpenAI(model="gpt-4o-mini").batch(["a", "b", "c", "d"])

    def test_free():
        pass
"""
MANY = """
    @pytest.mark.parametrize("case", range(12))
    def test_paid(case):
        ask()

    def test_swallows():
        try:
            ask()
        except Exception:
            assert False

    def test_free():
        pass
"""
WORKERS = pytest.mark.parametrize("workers", [(), ("-n", "2")], ids=["one process", "xdist"])


@pytest.fixture
def provider():
    with Provider() as provider:
        yield provider


def pytest_on(source, provider, *options):
    Path("otelcost.yaml").write_text(json.dumps(CONFIG))
    Path("test_app.py").write_text(HEAD + textwrap.dedent(source))
    environment = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")}
    environment |= {"OPENAI_BASE_URL": provider.url, "OPENAI_API_KEY": "test", "PYTHONPATH": str(ROOT)}
    environment["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    plugins = ["-p", "otelcost", "-p", "xdist", "-p", "asyncio", "-o", "asyncio_default_fixture_loop_scope=function"]
    command = [sys.executable, "-m", "pytest", *plugins, "--junitxml=junit.xml", *options]
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=240)


def cases():
    return {each.get("name"): each for each in ElementTree.parse("junit.xml").iter("testcase")}


def outcomes():
    return {
        name: next((each.tag for each in case if each.tag != "properties"), "passed") for name, case in cases().items()
    }


def cost_of(case, name="cost_usd"):
    return case.find(f"properties/property[@name='otelcost.{name}']").get("value")


@WORKERS
def test_each_test_has_its_cost_and_the_suite_the_bill(provider, workers):
    files = ("--otelcost-report", "out/cost.json", "--otelcost-trace-file", "spans.jsonl")
    done = pytest_on(MIXED, provider, *files, *workers)
    assert done.returncode == 0, done.stdout + done.stderr
    report = exact(Path("out/cost.json").read_text())
    calls = {"test_plain": 2, "test_async": 3, "test_langchain": 4}
    assert {group["key"]["test"]: group["cost_usd"] for group in report["groups"]} == {
        "fixture warmed": 2 * CALL,
        **{f"test_app.py::{name}": number * CALL for name, number in calls.items()},
    }
    assert report["cost"]["high_usd"] == provider.bill == otelcost.analyze("spans.jsonl").cost.total_usd
    assert {name: Decimal(cost_of(case)) / CALL for name, case in cases().items()} == calls | {"test_free": 0}
    assert all(word in done.stdout for word in ("$0.0023", "judge", "test_app.py::test_langchain"))
    compared = cli("diff", "out/cost.json", "out/cost.json", "--by", "test", "--max-increase", "0%")
    assert compared.exit_code == 0, compared.stderr


@WORKERS
def test_the_budget_is_one_wallet_and_the_rest_of_the_suite_goes_on(provider, workers):
    done = pytest_on(MANY, provider, "--otelcost-budget-usd", str(4 * CALL), *workers)
    assert 4 <= len(provider.requests) <= 4 + bool(workers)
    assert (done.returncode, "gate failed: the budget of $0.0008" in done.stdout) == (1, True), done.stdout
    found = outcomes()
    assert (found.pop("test_free"), found["test_swallows"]) == ("passed", "skipped")
    assert sorted(found.values()) == ["passed"] * len(provider.requests) + ["skipped"] * (13 - len(provider.requests))


@pytest.mark.parametrize(
    ("reply", "options", "code"),
    [(Reply(), (), 0), (Reply(usage=False), (), 1), (Reply(usage=False), ("--otelcost-allow-unpriced",), 0)],
)
def test_a_budget_holds_only_if_it_can_be_verified(provider, reply, options, code):
    provider.script(reply)
    assert pytest_on("def test_one(): ask()", provider, "--otelcost-budget-usd=1", *options).returncode == code
    assert cost_of(cases()["test_one"], "high_usd") == (str(CALL) if reply.usage else "unknown")


def test_a_test_may_block_the_network(provider):
    source = """
        def test_offline(monkeypatch):
            monkeypatch.setattr("socket.socket", None)
            with otelcost.call("acme", "any") as call:
                call.record(cost_usd=0.5)
            os.system("true")
    """
    done = pytest_on(source, provider, "--otelcost-budget-usd=1", "-n", "1")
    assert (done.returncode, "Total $0.5000  complete" in done.stdout) == (0, True), done.stdout


def test_a_crashed_worker_is_a_doubt(provider):
    pytest_on("def test_crash(): os._exit(1)", provider, "--otelcost-report=cost.json", "-n", "1")
    assert exact(Path("cost.json").read_text())["cost"]["high_usd"] is None


@pytest.mark.parametrize("options", [(), ("--otelcost", "-n", "2")], ids=["alone", "xdist"])
def test_the_marker_limits_one_test(provider, options):
    source = """
        @pytest.fixture(scope="module", autouse=True)
        def own_run():
            with otelcost.run("own"):
                yield

        @pytest.mark.otelcost(budget_usd=0.0003)
        @pytest.mark.parametrize("calls", [1, 2, 9])
        def test_limited(calls):
            for _ in range(calls):
                ask()

        @pytest.mark.otelcost(dollars=1)
        def test_mistyped():
            ask()

        @pytest.mark.xfail
        @pytest.mark.otelcost(budget_usd=0.0003)
        @pytest.mark.parametrize("end", [pytest.skip, pytest.fail], ids=["skip", "xfail"])
        def test_excused(end):
            ask(), ask(), end()

        def test_other():
            ask(), ask()
    """
    assert pytest_on(source, provider, *options).returncode == 1
    assert outcomes() == {
        "test_limited[1]": "passed",
        "test_limited[2]": "failure",
        "test_limited[9]": "failure",
        "test_mistyped": "error",
        "test_excused[skip]": "failure",
        "test_excused[xfail]": "failure",
        "test_other": "passed",
    }
    assert len(provider.requests) == 11


@pytest.mark.parametrize("options", [(), ("--otelcost",)], ids=["alone", "metered"])
def test_a_marker_cannot_vouch_for_a_process_that_a_wider_fixture_starts(provider, options):
    source = """
        @pytest.fixture(scope="session")
        def app():
            process = __import__("multiprocessing").get_context("fork").Process(target=ask)
            process.start()
            return process

        @pytest.mark.otelcost(budget_usd=1)
        def test_one(app):
            app.join()
            ask()
    """
    done = pytest_on(source, provider, *options)
    assert (done.returncode, "started outside the run" in done.stdout) == (1, True), done.stdout


def test_a_run_in_a_session_fixture_does_not_pass_for_one_wallet_under_xdist(provider):
    source = """
        @pytest.fixture(scope="session", autouse=True)
        def wallet():
            with otelcost.run(budget_usd=1):
                yield

        def test_one():
            ask()
    """
    assert pytest_on(source, provider).returncode == 0
    done = pytest_on(source, provider, "-n", "2")
    assert (done.returncode, "use pytest --otelcost-budget-usd" in done.stdout) == (1, True)


def test_it_does_nothing_unless_asked_and_refuses_bad_options_before_any_test(provider):
    source = "def test_one(): assert 'opentelemetry.sdk' not in __import__('sys').modules"
    done = pytest_on(source, provider)
    assert (done.returncode, "= otelcost =" in done.stdout) == (0, False), done.stdout
    for option in ("--otelcost-budget-usd=lots", "--otelcost-report=test_app.py/cost.json"):
        done = pytest_on("def test_one(): ask()", provider, option)
        assert (done.returncode, done.stderr.startswith("ERROR: otelcost: "), provider.requests) == (4, True, [])
