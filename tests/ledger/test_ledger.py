import json
import shutil
import sqlite3
import time
from contextlib import closing

import msgspec
import pytest
import zstandard
from hypothesis import given
from hypothesis import strategies as st

import otelcost
from benchmarks import generate
from otelcost.core.errors import OtelcostError
from otelcost.core.observations import Claim, Observation
from otelcost.core.usage import Usage
from otelcost.engine import ledgers, local
from otelcost.ledger import rows
from otelcost.ledger.reader import LedgerReader
from otelcost.ledger.writer import LedgerWriter
from tests.support.ledgers import CAPTURES, deliveries, row_of, write_ledger
from tests.support.spans import RATES, chat, read_spans, write
from tests.support.tools import RATES_FILE, cli

# Format 2. To store another field, raise rows.FORMAT, and keep reading this.
USAGE = {
    "input": 100,
    "output": 90,
    "cache_read": 20,
    "cache_write": 19,
    "reasoning": 8,
    "cache_write_1h": 7,
    "audio_input": 6,
    "audio_cache_read": 5,
    "audio_output": 4,
    "web_search": 3,
}
CLAIM = {
    "scope": "s",
    "resource": 1,
    "traits": 2,
    "model": "m",
    "request_model": "rm",
    "provider": "p",
    "usage": USAGE,
    "response_id": "id",
    "tier": "t",
    "cost": 0.5,
    "resource_labels": {"a": "b"},
    "unread": ("u",),
    "parts": (),
}
OBSERVATION = {
    "span_id": "1",
    "parent_id": "2",
    "name": "n",
    "start": 3,
    "end": 4,
    "is_tool": True,
    "claim": CLAIM,
    "labels": {"c": "d"},
    "threshold": 5,
    "idle_model": "i",
    "is_free": False,
    "residue": None,
}
STORED = b"""[2,"",{"t":[["1","2","n",3,4,true,\
["s",1,2,"m","rm","p",\
{"input":100,"output":90,"cache_read":20,"cache_write":19,"reasoning":8,"cache_write_1h":7,\
"audio_input":6,"audio_cache_read":5,"audio_output":4,"web_search":3},"id","t",0.5,{"a":"b"},["u"],[]],\
{"c":"d"},5,"i",false,null]]}]"""


def test_the_stored_form_is_pinned():
    traces = {"t": [Observation(**OBSERVATION | {"claim": Claim(**CLAIM | {"usage": Usage(**USAGE)})})]}
    plain = msgspec.msgpack.encode(json.loads(STORED))
    assert rows.FORMAT == 2
    assert msgspec.msgpack.decode(zstandard.decompress(rows.pack(traces, ()).data)) == json.loads(STORED)
    assert rows.unpack(zstandard.compress(plain)) == traces
    for struct, stored in ((Observation, OBSERVATION), (Claim, CLAIM)):
        assert struct.__struct_fields__ == tuple(stored), "the ledger would lose a field: see ledger/rows.py"


def report(*paths, **options):
    return otelcost.analyze(paths, config=RATES_FILE, by="call,service,agent,user", **options).to_json()


@given(st.sampled_from(CAPTURES), st.randoms(use_true_random=False))
def test_any_delivery_gives_the_report_of_the_file(tmp_path, capture, shuffler):
    for old in tmp_path.glob("*.db"):
        old.unlink()
    assert report(write_ledger(tmp_path / "a.db", deliveries(read_spans(capture), shuffler))) == report(capture)


def test_ledgers_and_files_that_overlap_give_one_total(tmp_path):
    spans = [span for capture in CAPTURES[:12] for span in read_spans(capture)]
    third = len(spans) // 3
    (parts := tmp_path / "parts").mkdir()
    write_ledger(parts / "one", [spans[: 2 * third]])
    write(parts / "three.json", spans[::2])
    with closing(LedgerWriter(parts / "two.db")) as running:
        running.append([row_of(spans[third:])])
        assert report(parts) == report(write(tmp_path / "all.json", spans))


def test_a_large_ledger_is_read_in_parallel_through_a_temporary_file(tmp_path, monkeypatch):
    monkeypatch.setattr(local, "_ROOM_FOR_LEDGERS", 1000)
    monkeypatch.setattr(local, "PIECE_BYTES", 1)
    monkeypatch.setattr(ledgers, "_SPANS_PER_JOB", 300)
    monkeypatch.setenv("OTELCOST_WORKERS", "2")
    file = tmp_path / "spans.jsonl"
    file.write_text("".join(json.dumps(each) + "\n" for each in generate.requests(2000, prompts=False)))
    spans = read_spans(file)
    ledger = write_ledger(tmp_path / "a.db", [spans[at : at + 100] for at in range(0, len(spans), 100)])
    assert report(ledger) == report(file)
    assert otelcost.analysis.analyze_page(ledger, config=RATES) == otelcost.analysis.analyze_page(file, config=RATES)


def test_prompts_are_never_stored():
    row = row_of([chat(more={"gen_ai.input.messages": "a secret prompt", "user.id": "ada"})])
    assert b"secret" not in zstandard.decompress(row.data)
    assert b"ada" in zstandard.decompress(row.data)


def test_a_key_that_was_not_kept_is_an_error_and_one_kept_lately_a_problem(tmp_path):
    ledger = write_ledger(tmp_path / "a.db", [[chat(more={"tenant": "acme"})]])
    with pytest.raises(OtelcostError, match=r"Did you mean tenant.id\? .*ledger: \{keep: \[tenant\]\}"):
        otelcost.analyze(ledger, where={"tenant": "acme"})
    write_ledger(ledger, [[chat(more={"tenant": "acme"}, at=(100, 101))]], keep=["tenant"])
    found = otelcost.analyze(ledger, config=RATES, where={"tenant": "acme"})
    assert (found.cost.calls, found.cost.complete) == (1, False)
    assert "'tenant' was not kept for 1 span" in found.problems[0].message
    assert otelcost.analyze(ledger, by="tenant", since="2026-01-01T00:00:01").problems == []


def test_a_newer_format_and_a_foreign_database_are_refused(tmp_path):
    ledger = write_ledger(tmp_path / "a.db", [[chat()]])
    with closing(sqlite3.connect(ledger)) as db, closing(sqlite3.connect("other.db")) as other:
        db.execute("PRAGMA user_version = 99")
        other.execute("CREATE TABLE mine (x)")
    result = cli("analyze", ledger)
    assert result.exit_code == 2
    assert "ledger format 99" in result.stderr
    with pytest.raises(OtelcostError, match="upgrade"):
        LedgerWriter(ledger)
    with pytest.raises(OtelcostError, match="no ledger"):
        LedgerWriter(tmp_path / "other.db")


def test_a_careless_copy_and_damage_make_the_total_a_floor(tmp_path):
    ledger = write_ledger(tmp_path / "a.db", [[chat()], [chat()]])
    with closing(LedgerWriter(ledger)) as running:
        running.append([row_of([chat()])])
        shutil.copy(ledger, "copy.db")
        with closing(sqlite3.connect(ledger)) as db:
            db.execute("VACUUM INTO 'careful.db'")
    careful = otelcost.analyze("careful.db", config=RATES).cost
    assert (careful.calls, careful.complete) == (3, True)
    with closing(sqlite3.connect(ledger, isolation_level=None)) as db:
        db.execute("UPDATE batches SET data = substr(data, 1, 30) WHERE id = 1")
    for path, cause in (("copy.db", "-wal file"), ("copy.db", "-wal file"), (ledger, "cannot be read")):
        found = otelcost.analyze(path, config=RATES)
        assert (found.cost.calls, found.cost.complete) == (2, False)
        assert cause in found.problems[0].message
    ledger.write_bytes(ledger.read_bytes()[:5000])
    assert cli("analyze", ledger).exit_code == 2


def test_retention_deletes_only_what_arrived_before(tmp_path):
    ledger = write_ledger(tmp_path / "a.db", [[chat(trace=1)], [chat(trace=2)]])
    with closing(sqlite3.connect(ledger, isolation_level=None)) as db:
        db.execute("UPDATE batches SET received = received - 1000 WHERE id = 1")
        with closing(LedgerWriter(ledger)) as writer:
            assert sum(writer.prune(writer.expired(time.time() - 500))) == 1
        assert db.execute("SELECT batch FROM traces").fetchall() == [(2,)]
    with LedgerReader(ledger) as reader:
        assert [list(part) for _, _, part in reader.history({f"{1:032x}", f"{2:032x}"}, 9)] == [[f"{2:032x}"]]
