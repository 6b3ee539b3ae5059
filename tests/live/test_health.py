"""A server whose ledger is not sound says so, and acknowledges nothing."""

import sqlite3
from contextlib import closing

import pytest

import otelcost
from tests.support.ledgers import write_ledger, zero_a_page
from tests.support.serving import Server, eventually, fetch
from tests.support.spans import RATES, chat, now_call, write
from tests.support.tools import cli

DAY = 86400
BUDGET = {"name": "all", "limit_usd": 5, "period": "month"}


def health(server):
    return fetch(f"{server.url}/healthz").status


def test_a_second_writer_is_refused(tmp_path):
    with Server(tmp_path) as server:
        (link := tmp_path / "link.db").symlink_to(server.ledger)
        for command in (["serve", "--http", ":0"], ["ledger", "import", write(tmp_path / "a.json", [chat()])]):
            result = cli(*command, "--ledger", link)
            assert (result.exit_code, "is in use" in result.stderr) == (2, True)
        assert server.send(chat()).status == 200


@pytest.mark.parametrize("is_moved", [True, False], ids=["moved", "deleted"])
def test_a_ledger_that_has_gone_takes_nothing(tmp_path, is_moved):
    with Server(tmp_path) as server:
        server.send(chat())
        server.ledger.rename("archive.db") if is_moved else server.ledger.unlink()
        assert (server.send(chat()).status, health(server)) == (503, 503)
        eventually(lambda: "has been moved or deleted" in server.log)
    if is_moved:
        cost = otelcost.analyze("archive.db", config=RATES).cost
        assert (cost.calls, cost.complete) == (1, False)


def test_a_damaged_ledger_gives_the_rest_and_takes_nothing(tmp_path):
    ledger = write_ledger(tmp_path / "ledger.db", [[now_call(1000 + at, trace=at + 1)] for at in range(200)])
    zero_a_page(ledger, "batches")
    found = otelcost.analyze(ledger, config=RATES)
    assert 170 < found.cost.calls < 200
    assert (found.cost.complete, len(found.problems)) == (False, 1)
    with Server(tmp_path, config=RATES | {"budgets": [BUDGET]}) as server:
        eventually(lambda: health(server) == 503)
        assert server.send(chat()).status == 503
        eventually(lambda: server.metric("otelcost_alerts_total", kind="unverifiable"))
        assert (server.metric("otelcost_calls"), server.metric("otelcost_cost_complete")) == (found.cost.calls, 0)
    assert "the ledger is damaged" in server.log
    assert cli("ledger", "import", ledger, "--ledger", "new.db").exit_code == 2
    saved = otelcost.analyze("new.db", config=RATES).cost
    assert (saved.calls, saved.complete) == (found.cost.calls, False)


def test_a_range_that_reaches_past_retention_is_incomplete(tmp_path):
    calls = [now_call(10**6, 1, ago=(60 - 5 * at) * DAY, trace=at + 1) for at in range(10)]
    with Server(tmp_path) as server:
        for call in calls:
            server.send(call)
    assert cli("ledger", "rebuild", server.ledger).exit_code == 0
    with closing(sqlite3.connect(server.ledger, isolation_level=None)) as db:
        db.execute("UPDATE batches SET received = latest / 1000000000")
    with Server(tmp_path, config=RATES | {"ledger": {"retention_days": 31}}) as server:
        eventually(lambda: "deleted 6 requests" in server.log and server.metric("otelcost_calls") == 4)
        assert server.metric("otelcost_cost_complete") == 1
    report = otelcost.analyze(server.ledger, config=RATES, since="70d")
    assert (report.cost.calls, report.cost.high_usd, report.gaps[0].kind) == (4, None, "deleted_by_retention")
    since = report.gaps[0].fix.removeprefix("Use --since ").partition(",")[0]
    cost = otelcost.analyze(server.ledger, config=RATES, since=since).cost
    assert (cost.calls, cost.complete) == (4, True)


@pytest.mark.parametrize(
    "keys", [{"where": {"squad": "a"}}, {"by": "squad"}, {"where": {"tema": "a"}}, {"by": "tema"}], ids=str
)
def test_a_budget_on_a_key_that_calls_lack_is_unverifiable(tmp_path, keys):
    call = now_call(10**7, more={"squad": "a", "team": "a"})
    write_ledger(tmp_path / "ledger.db", [[call]] if "squad" in str(keys) else [])
    with Server(tmp_path, config=RATES | {"budgets": [BUDGET | keys]}) as server:
        if "tema" in str(keys):
            server.send(call)
        eventually(lambda: server.metric("otelcost_budget_groups", state="unverifiable") == 1)
        assert server.metric("otelcost_budget_groups", state="ok") == 0
        eventually(lambda: "cannot be verified, as calls have no value for" in server.log)


def test_a_restart_has_the_figures_from_the_table(tmp_path):
    config = RATES | {"budgets": [BUDGET | {"by": "user"}]}
    calls = [now_call(10**6 + at, 0, trace=at + 1, more={"user.id": "ada"}) for at in range(3)]
    with Server(tmp_path, config=config) as server:
        server.send(*calls[:2])
    assert cli("ledger", "rebuild", server.ledger, "--config", server.config).exit_code == 0
    with closing(sqlite3.connect(server.ledger, isolation_level=None)) as db:
        db.execute("UPDATE batches SET data = x''")
    with Server(tmp_path, config=config) as server:
        eventually(lambda: server.metric("otelcost_calls") == 2)
        assert server.metric("otelcost_budget_spent_usd", group="ada") == pytest.approx(4.000002)
        assert server.metric("otelcost_cost_complete") == 1
