import json
import sqlite3
import time
from contextlib import closing

import pytest

from otelcost.accounting.tracker import Tracker
from otelcost.config.settings import load_config
from otelcost.core.errors import OtelcostError
from otelcost.ledger.follower import with_arrival
from otelcost.live.budgets import SETTLING_SECONDS, BudgetWatch
from otelcost.pricing.pricer import Pricer
from tests.support.ledgers import observed, write_ledger
from tests.support.serving import Server, eventually, fetch
from tests.support.spans import RATES, SECOND, T0, agent, chat

START, DAY = T0 // SECOND, 86400
DAILY = {"name": "daily", "limit_usd": 0.01, "period": "day", "warn_at": ["50%", "90%"]}  # a chat costs $0.003


class Watch:
    def __init__(self, **budget):
        config = load_config(RATES | {"budgets": [DAILY | budget]})
        self.tracker, self.watch = Tracker(), BudgetWatch(config.budgets[0], Pricer(config.rates()), START)

    def spend(self, *spans, now=START):
        self.watch.advance(now)
        self.watch.add(self.tracker.add(with_arrival(observed(spans, keep=["team"]), now)))
        return [(each.kind, each.level_percent, *each.group.values()) for each in self.watch.alerts(now)]


def test_each_level_is_crossed_once_in_each_period():
    watch = Watch()
    crossed = [watch.spend(chat()) for _ in range(5)]
    assert crossed == [[], [("warning", 50)], [("warning", 90)], [("exceeded", 100)], []]
    assert watch.spend(chat(at=(DAY, DAY + 1)), now=START + DAY) == []
    assert watch.spend(chat(at=(DAY, DAY + 1)), now=START + DAY) == [("warning", 50)]


def test_a_month_spans_days_and_old_periods_raise_nothing():
    watch = Watch(period="month")
    assert watch.spend(chat(), chat(at=(30 * DAY, 30 * DAY + 1)), now=START + 31 * DAY) == [("warning", 50)]
    assert watch.spend(chat(10**6), now=START + 60 * DAY) == []


def test_a_doubt_that_fits_in_the_budget_raises_nothing():
    watch = Watch(warn_at=[])
    watch.spend(chat(more={"gen_ai.usage.cache_creation.input_tokens": 500}), chat(startTimeUnixNano="0"))
    assert watch.spend(now=START + 9 * SETTLING_SECONDS) == []
    ((_, row, state),) = watch.watch.standing().top
    assert (float(row.cost_usd), float(row.high_usd), state) == (0.003, 0.0075, "ok")


def test_lost_spans_reach_only_their_own_group_and_period():
    watch = Watch(by="team", warn_at=[])
    top = agent(9000, 900, more={"team": "a"})
    watch.spend(top, chat(parent=top), chat(trace=2, more={"team": "b"}))
    assert watch.spend(now=START + SETTLING_SECONDS) == [("unverifiable", None, "a")]
    assert +watch.watch.standing().groups_by_state == {"ok": 1, "unverifiable": 1}
    watch.spend(chat(trace=3, more={"team": "a"}, at=(DAY, DAY + 1)), now=START + DAY)
    assert +watch.watch.standing().groups_by_state == {"ok": 1}


def test_a_budget_can_leave_a_team_out():
    watch = Watch(where={"team!": "cx"}, warn_at=[])
    assert watch.spend(chat(9000, more={"team": "cx"})) == []
    assert watch.spend(chat(9000, more={"team": "a"})) == [("exceeded", 100)]


def test_each_group_has_its_own_limit_within_the_filter():
    watch = Watch(by="team", where={"service": "svc"}, warn_at=[])
    spans = [chat(4000, more={"team": "a"}), chat(4000, more={"team": "b"}), chat(4000, more={"team": "b"})]
    assert watch.spend(*spans, chat(9000), chat(9000, more={"team": "c"}, service="x")) == [("exceeded", 100, "b")]
    assert +watch.watch.standing().groups_by_state == {"ok": 1, "exceeded": 1}


@pytest.mark.parametrize(
    "call",
    [
        chat(model="unheard-of"),
        chat(9000, startTimeUnixNano="0"),
        chat(9000, startTimeUnixNano=str(T0 // 10**6), endTimeUnixNano=str(T0 // 10**6 + 900)),
        chat(9000, at=(-3 * DAY, -3 * DAY + 1)),
        chat(9000, at=(3 * DAY, 3 * DAY + 1)),
        chat(10, 1, traceState="ot=th:8"),
    ],
    ids=["unpriced", "undated", "milliseconds", "slow clock", "fast clock", "sampled"],
)
def test_a_call_that_cannot_be_counted_raises_an_alert(call):
    watch = Watch()
    assert watch.spend(call) == []
    assert watch.spend(now=START + SETTLING_SECONDS) == [("unverifiable", None)]
    assert watch.spend(call, now=START + 9 * SETTLING_SECONDS) == []


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"budgets": [DAILY | {"warn_at": 0.8}]}, "write it as 80%"),
        ({"budgets": [DAILY, DAILY]}, "two budgets are named"),
        ({"budgets": [DAILY | {"period": "month"}], "ledger": {"retention_days": 7}}, "at least 31"),
        ({"ledger": {"keep": ["gen_ai.input.messages"]}}, "never stores"),
        ({"alerts": {"webhook": "hooks.example/x"}}, "must start with http"),
    ],
)
def test_bad_settings_say_why(settings, message):
    with pytest.raises(OtelcostError, match=message):
        load_config(settings)


def recent_chat(tokens_in, user):
    now = time.time() - START
    return chat(tokens_in, more={"user.id": user}, at=(now, now + 1))


def test_a_crossing_is_logged_shown_and_sent_once_across_restarts(tmp_path, listener):
    config = RATES | {"budgets": [DAILY | {"by": "user.id", "warn_at": []}], "alerts": {"webhook_env": "HOOK"}}
    options = {"config": config, "env": {"HOOK": f"{listener.url}/secret-path"}}
    listener.status = 500
    with Server(tmp_path, **options) as server:
        server.send(recent_chat(9000, "<!channel>"))
        eventually(lambda: "did not take" in server.log)
        assert server.metric("otelcost_alerts_total", budget="daily", kind="exceeded") == 1
        assert server.metric("otelcost_undelivered_alerts") == 1
        page = eventually(lambda: (reply := fetch(f"{server.url}/")).status == 200 and reply.body.decode())
        assert 'daily · user.id=&lt;!channel&gt; <span class="badge bad">exceeded' in page
        assert "$0.0190 of $0.0100" in page
    assert server.log.count("is exceeded: $0.0190 of $0.0100") == 1
    assert "secret-path" not in server.log

    listener.status = 200
    for user, delivered in (("ada", 2), ("bob", 3)):
        with Server(tmp_path, **options) as server:
            server.send(recent_chat(9000, user))
            eventually(lambda delivered=delivered: len(listener.bodies) >= delivered)
        assert server.log.count("is exceeded") == 1
    alerts = {each["group"]["user.id"]: each for each in map(json.loads, listener.bodies)}
    assert len(listener.bodies) == len(alerts) == 3
    assert (alerts["ada"]["spent_usd"], alerts["ada"]["kind"]) == (0.019, "exceeded")
    assert "<" not in alerts["<!channel>"]["text"]


def test_an_edited_config_reprices_history_and_a_broken_one_is_not_used(tmp_path):
    write_ledger(tmp_path / "ledger.db", [[chat()]])
    with closing(sqlite3.connect(tmp_path / "ledger.db", isolation_level=None)) as db:
        db.execute("UPDATE batches SET received = 0")
    with Server(tmp_path) as server:
        server.send(recent_chat(1000, "ada"))
        eventually(lambda: server.metric("otelcost_cost_usd") == 0.006)
        server.configure("models: [")
        eventually(lambda: server.metric("otelcost_config_valid") == 0)
        assert "the one before stays in use" in server.log
        assert server.report()["cost"]["total_usd"] == 0.006

        dearer = {"gpt-4o": {"input_per_million": 20, "output_per_million": 100}}
        server.configure({"models": dearer, "budgets": [DAILY], "ledger": {"retention_days": 2}})
        eventually(lambda: server.metric("otelcost_cost_usd") == 0.03)
        assert server.metric("otelcost_config_valid") == 1
        assert server.metric("otelcost_budget_limit_usd", budget="daily") == 0.01
