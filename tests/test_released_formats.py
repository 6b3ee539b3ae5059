"""Files that a released version wrote open whole. They are never written again."""

import json
import shutil
import subprocess
import sys
from contextlib import closing
from decimal import Decimal
from pathlib import Path

import pytest

import otelcost
from otelcost.ledger.writer import LedgerWriter
from tests.support import evals
from tests.support.bills import exact
from tests.support.ledgers import row_of
from tests.support.serving import Listener, Server, eventually, stamps
from tests.support.spans import chat, read_spans
from tests.support.tools import FIXTURES, cli

WHOLE = Decimal("0.3185")


@pytest.fixture(autouse=True)
def released(isolated):
    shutil.copytree(FIXTURES / "released/0.1.0", ".", dirs_exist_ok=True)


def keeps_all_of(old, new):
    if isinstance(old, dict):
        return all(keeps_all_of(value, new[key]) for key, value in old.items())
    if isinstance(old, list):
        return len(old) == len(new) and all(map(keeps_all_of, old, new))
    return old == new


def test_a_ledger_gives_its_report_and_is_left_as_it_was():
    before = Path("ledger.db").read_bytes()
    now = exact(cli("analyze", "ledger.db", "--by", "user", "--format", "json").stdout)
    old = exact(Path("report.json").read_text())
    assert set(old.pop("notes")) < set(now["notes"])  # it did not tell a cache count of 0 from one that was left out
    assert keeps_all_of(old, now)
    assert Path("ledger.db").read_bytes() == before


@pytest.mark.parametrize("options", [{"by": "call,user,tags"}, {"where": {"tags": "beta"}}])
def test_a_ledger_equals_its_spans(options):
    assert otelcost.analyze("ledger.db", **options) == otelcost.analyze("spans.jsonl", **options)
    assert otelcost.analyze("ledger.db", **options).cost.quantities["web_search"] == 2


def test_a_ledger_takes_new_rows_beside_its_old_ones():
    with closing(LedgerWriter(Path("ledger.db"))) as writer:
        writer.append([row_of([chat(trace=9, spanId="9" * 16)]), row_of(read_spans("spans.jsonl"), ["tags"])])
    assert otelcost.analyze("ledger.db").cost.total_usd == WHOLE + Decimal("0.003")


KILLED_AT_A_STATEMENT = """
import os, sqlite3, sys
from otelcost.cli.main import main

def connect(*arguments, real=sqlite3.connect, **options):
    db = real(*arguments, **options)
    db.set_trace_callback(lambda text: sys.argv[1] in text and os._exit(9))
    return db

sqlite3.connect = connect
main(["ledger", "rebuild", "ledger.db"])
"""


@pytest.mark.parametrize("statement", ["IF NOT EXISTS chunks", "journal_mode = WAL", "INTO chunks", "INTO call_state"])
def test_a_migration_that_is_killed_leaves_a_whole_ledger(statement):
    before = otelcost.analyze("ledger.db", by="user")
    assert subprocess.run([sys.executable, "-c", KILLED_AT_A_STATEMENT, statement], check=False).returncode == 9
    assert otelcost.analyze("ledger.db", by="user") == before
    assert cli("ledger", "rebuild", "ledger.db").exit_code == 0
    assert otelcost.analyze("ledger.db", by="user") == before


def test_a_server_counts_and_stamps_from_an_old_ledger(tmp_path):
    config = Path("otelcost.yaml").read_text()
    with Listener() as backend, Server(tmp_path, "--forward", backend.url, config=config) as server:
        eventually(lambda: server.metric("otelcost_cost_usd") == pytest.approx(float(WHOLE)))
        assert server.send(*read_spans("spans.jsonl")).status == 200
        assert sum(stamps(each).get("cost_usd", 0) for each in backend.spans()) == pytest.approx(float(WHOLE))


@pytest.mark.parametrize("options", [("--cache", "replay", "--recordings", "recordings"), ("--resume", "eval.json")])
def test_recordings_and_checkpoints_keep_their_calls_and_their_lost_spans(options):
    Path("spans.jsonl").unlink()  # so the command cannot run again
    old, new = exact(Path("eval.json").read_text()), evals.report(*options)
    assert keeps_all_of(old["cost"] | {"models": []}, new["cost"] | {"models": []})
    assert [(case["cost_usd"], case["high_usd"]) for case in new["cases"]] == [(WHOLE, WHOLE), (Decimal("0.003"), None)]


def test_saved_reports_can_be_compared():
    same = json.loads(cli("diff", "report.json", "spans.jsonl", "--max-increase", "0%", "--format", "json").stdout)
    assert (same["change_usd"], same["gate"]["reason"], same["base"]["high_usd"]) == (0, None, float(WHOLE))
    floor = exact(cli("diff", "eval.json", "eval.json", "--format", "json").stdout)["base"]
    assert (floor["low_usd"], floor["high_usd"]) == (Decimal("0.3215"), None)
