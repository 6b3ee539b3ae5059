"""Whatever the table holds, and however far behind it is, a report is that of the same spans in a file."""

import json
import random
import sqlite3
from contextlib import closing

import pytest
from hypothesis import given
from hypothesis import strategies as st

import otelcost
from otelcost.accounting.bill import Bill
from otelcost.accounting.tally import tally
from otelcost.analysis import analyze_page
from otelcost.config.settings import load_config
from otelcost.core.money import to_usd
from otelcost.engine import rebuild
from otelcost.ledger import chunks, resolved
from otelcost.ledger.call_table import CallTable
from otelcost.ledger.reader import WRITABLE, LedgerReader
from otelcost.ledger.writer import LedgerWriter
from otelcost.live.series import SERIES
from otelcost.pricing.pricer import Pricer
from tests.support.ledgers import CAPTURES, deliveries, row_of, write_ledger, zero_a_page
from tests.support.spans import RATES, agent, chat, read_spans, write
from tests.support.tools import RATES_FILE, cli

DAY = 86400
CONFIG = load_config(RATES_FILE)
STEPPED = RATES | {
    "models": RATES["models"]
    | {
        "gpt-4o": [
            {"input_per_million": 2, "output_per_million": 10},
            {
                "from": "2026-01-20",
                "input_per_million": 3,
                "output_per_million": 11,
                "long_context": {"above": 1500, "input_per_million": 6, "output_per_million": 20},
            },
        ]
    }
}


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr(chunks, "MOST_CALLS", 16)
    monkeypatch.setattr(chunks, "FULL", 8)
    monkeypatch.setattr(rebuild, "_CALLS_IN_A_PIECE", 4)
    monkeypatch.setattr(resolved, "_FEW_CALLS", 0)


def catch_up(path, config=CONFIG):
    with LedgerReader(path, load_config(config).rates().teachings, WRITABLE) as ledger:
        rebuild.catch_up(ledger)
        assert resolved.current_state(ledger).position == ledger.last_id()
    return path


def without_rows(path):
    """So that only the table can answer."""
    with closing(sqlite3.connect(path, isolation_level=None)) as db:
        db.execute("UPDATE batches SET data = x''")
    return path


def report(path, config=CONFIG, **options):
    return otelcost.analyze(path, config=config, **options).to_json()


@given(st.lists(st.sampled_from(CAPTURES), min_size=1, max_size=3, unique=True), st.integers(0, 10**6))
def test_a_table_that_is_built_revised_and_behind(tmp_path, captures, seed):
    ledger, shuffler = tmp_path / "a.db", random.Random(seed)
    ledger.unlink(missing_ok=True)
    spans = [span for capture in captures for span in read_spans(capture)]
    requests = list(deliveries(spans, shuffler))
    cuts = sorted(shuffler.randint(0, len(requests)) for _ in range(3))
    for start, end in zip([0, *cuts], cuts, strict=False):
        catch_up(write_ledger(ledger, requests[start:end]))
    write_ledger(ledger, requests[cuts[-1] :])
    file = write(tmp_path / "a.json", spans)
    assert report(ledger, by="call,service,user") == report(file, by="call,service,user")
    assert report(without_rows(catch_up(ledger)), by="service,day") == report(file, by="service,day")


def test_every_capture_is_added_up_from_columns_as_from_its_spans(tmp_path):
    spans = [span for capture in CAPTURES for span in read_spans(capture)]
    ledger, file = catch_up(write_ledger(tmp_path / "a.db", [spans])), write(tmp_path / "a.json", spans)
    assert analyze_page(ledger, config=CONFIG) == analyze_page(file, config=CONFIG)
    without_rows(ledger)
    for options in (
        {},
        {"by": "model,provider,class,span.name", "top": 7},
        {"by": "agent,hour", "where": {"provider!": "openai"}},
        {"by": "user", "config": {}, "catalog": True},
        {"what_if": {"gpt-4o-mini": "claude-sonnet-4-5"}, "by": "service"},
    ):
        assert report(ledger, **options) == report(file, **options)


@pytest.mark.parametrize(
    "options",
    [
        {"by": "week,user"},
        {"by": "month", "since": "2026-01-09T12:00", "until": "2026-02-02"},
        {"where": {"day": "2026-01-21", "team": "a"}},
        {"by": "trace", "since": "2026-02-01"},
    ],
    ids=str,
)
def test_rates_that_step_by_date_and_size_reprice_the_table(tmp_path, options):
    spans = [chat(trace=999, startTimeUnixNano="5")]
    for at in range(120):
        when, labels = at * DAY / 3, {"user.id": f"u{at % 3}", "team": "ab"[at % 2]}
        spans.append(chat(1000 + 97 * (at % 11), trace=at // 2 + 1, at=(when, when + 1), more=labels))
    ledger = without_rows(catch_up(write_ledger(tmp_path / "a.db", [spans]), RATES))
    assert report(ledger, STEPPED, **options) == report(write(tmp_path / "a.json", spans), STEPPED, **options)


def test_the_sums_that_a_server_saves_follow_new_rates_and_late_spans(tmp_path, monkeypatch):
    def total(config):
        pricer = Pricer(load_config(config).rates())
        with LedgerReader(ledger, (), WRITABLE) as reader:
            stored = resolved.Resolved(reader, state := reader.table.state(), state.position)
            bills = [Bill(tally(some, pricer, SERIES), [], SERIES) for some in stored.of_all_time(SERIES, pricer)]
        return to_usd(sum(each.total.amount for each in bills))

    def spans(numbers):
        return [chat(1000 + 97 * (at % 11), trace=at + 1, at=(at * DAY / 2, at * DAY / 2 + 1)) for at in numbers]

    ledger = catch_up(write_ledger(tmp_path / "a.db", [spans(range(0, 240, 2))]), RATES)
    for config in (RATES, STEPPED):
        assert total(config) == otelcost.analyze(ledger, config=config).cost.total_usd
    with closing(LedgerWriter(ledger)) as writer:
        writer.append([row_of(spans([41, 43]))])
    expected = otelcost.analyze(catch_up(ledger, RATES), config=STEPPED).cost.total_usd
    assert total(STEPPED) == expected
    monkeypatch.delattr(CallTable, "parquet")  # the next start reads no chunk's columns
    assert total(STEPPED) == expected


def test_late_spans_correct_the_table(tmp_path):
    wrapper = agent(3000, 200, trace=1)
    others = [chat(7, trace=10 + at, at=(at * DAY, at * DAY + 1)) for at in range(40)]
    first = [wrapper, chat(trace=2, id="chatcmpl-abcdef123"), *others]
    late = [chat(1500, parent=wrapper, at=(at, at + 1)) for at in (1, 3)]
    late.append(chat(trace=3, id="chatcmpl-abcdef123", at=(30 * DAY, 30 * DAY + 1)))
    ledger = write_ledger(catch_up(write_ledger(tmp_path / "a.db", [first]), RATES), [late])
    expected = report(write(tmp_path / "a.json", first + late), RATES, by="day")
    assert json.loads(expected)["cost"]["calls"] == 43
    assert report(ledger, RATES, by="day") == expected
    assert report(without_rows(catch_up(ledger, RATES)), RATES, by="day") == expected


def test_a_mapping_added_later_repairs_history(tmp_path):
    spans = [chat(None, None, more={"acme.usage.tokens_in": 500, "acme.usage.tokens_out": 40})]
    ledger = catch_up(write_ledger(tmp_path / "a.db", [spans]), RATES)
    assert otelcost.analyze(ledger, config=RATES).cost.unpriced_calls == 1
    units = {"acme.usage.tokens_in": "input", "acme.usage.tokens_out": "output"}
    taught = RATES | {"emitters": {"app": {"caching": False, "units": units}}}
    expected = report(write(tmp_path / "a.json", spans), taught)
    assert json.loads(expected)["cost"]["total_usd"] == 0.0014
    assert report(ledger, taught) == expected
    assert report(without_rows(catch_up(ledger, taught)), taught) == expected


@pytest.mark.parametrize("table", ["chunks", "chunk_calls", "chunk_columns", "doubts", "call_state"])
def test_the_rows_answer_when_the_table_is_damaged(tmp_path, table):
    spans = [chat(100 + at, trace=at + 1) for at in range(50)]
    ledger = catch_up(write_ledger(tmp_path / "a.db", [spans]), RATES)
    zero_a_page(ledger, table)
    assert report(ledger, RATES) == report(write(tmp_path / "a.json", spans), RATES)
    assert json.loads(cli("ledger", "info", ledger, "--format", "json").stdout)["is_damaged"]
