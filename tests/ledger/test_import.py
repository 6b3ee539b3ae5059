import gzip
import json
import subprocess
from contextlib import closing
from pathlib import Path
from unittest.mock import Mock

import pytest

import otelcost
from benchmarks import generate
from otelcost.ledger.writer import LedgerWriter
from tests.support.ledgers import write_ledger
from tests.support.serving import encoded
from tests.support.spans import RATES, chat, request, write
from tests.support.tools import CAPTURED, COMMAND, RATES_FILE, cli


def imported(*arguments, code=0):
    result = cli("ledger", "import", *arguments, "--ledger", "a.db")
    assert result.exit_code == code, result.stderr
    return result.stdout.strip()


def cost(path="a.db", **options):
    return otelcost.analyze(path, config=RATES, **options).cost


def line(*spans):
    return json.dumps(request(spans)).encode() + b"\n"


def append(path, data):
    with path.open("ab") as file:
        file.write(data)


def test_a_ledger_of_every_capture_gives_their_report():
    files = sorted(CAPTURED.glob("*/*.jsonl"))
    imported(*files, "--config", RATES_FILE)
    for by in ("call,service,agent,user", "model,week"):
        ours, theirs = (otelcost.analyze(paths, config=RATES_FILE, by=by).to_json() for paths in ("a.db", files))
        assert ours == theirs


def test_a_large_file_is_imported_in_parallel_and_a_killed_import_goes_on(tmp_path, monkeypatch):
    monkeypatch.setenv("OTELCOST_WORKERS", "2")
    file = tmp_path / "spans.jsonl"
    file.write_text("".join(json.dumps(each) + "\n" for each in generate.requests(30_000, prompts=False)))
    with subprocess.Popen([*COMMAND, "ledger", "import", file, "--ledger", "a.db"], stdout=subprocess.PIPE) as process:
        while process.poll() is None and not (Path("a.db-wal").exists() and Path("a.db-wal").stat().st_size > 1e5):
            pass
        process.kill()
        process.communicate(timeout=60)  # until its workers have gone too
    imported(file)
    assert otelcost.analyze("a.db", config=RATES, by="user") == otelcost.analyze(file, config=RATES, by="user")


@pytest.mark.parametrize(
    "record",
    [line, lambda span: gzip.compress(line(span)), lambda span: len(each := encoded(span)).to_bytes(4) + each],
    ids=["lines", "gzip", "length-prefixed"],
)
def test_only_what_is_new_is_read(tmp_path, record):
    (folder := tmp_path / "archive").mkdir()
    append(file := folder / "traces", record(chat(1)))
    assert imported(folder) == "Added 1 span from 1 file to a.db."
    assert imported(folder) == "Added 0 spans from 0 files to a.db. 1 file had not changed."
    append(file, record(chat(2)))
    assert imported(folder) == "Added 1 span from 1 file to a.db."
    append(file, record(chat(3)))
    file.rename(folder / "traces.1")
    append(file, record(chat(4)))
    assert imported(folder) == "Added 2 spans from 2 files to a.db."
    assert cost() == cost(folder)
    assert (cost().calls, cost().complete) == (4, True)


def test_a_file_that_is_rewritten_or_copied_counts_once(tmp_path):
    spans = [chat(1), chat(2)]
    imported(file := write(tmp_path / "a.json", spans))
    imported(write(file, [*spans, chat(3)]))
    (packed := tmp_path / "a.json.gz").write_bytes(gzip.compress(file.read_bytes()))
    imported(packed)
    assert cost() == cost(file)


def test_spans_with_no_ids_count_as_in_their_file(tmp_path):
    twin = line(chat(traceId="", spanId=""))
    append(file := tmp_path / "a.jsonl", twin * 2)
    imported(file)
    append(file, twin)
    imported(file)
    assert cost() == cost(file)
    assert cost().calls == 3


def test_a_line_that_is_half_written_is_a_doubt_until_it_is_whole(tmp_path):
    append(file := tmp_path / "a.jsonl", line(chat(1)))
    imported(file)
    append(file, (last := line(chat(2)))[:50])
    imported(file, code=2)
    assert otelcost.analyze("a.db", config=RATES).problems == otelcost.analyze(file, config=RATES).problems
    imported(file, code=2)
    append(file, last[50:])
    imported(file)
    assert (cost().calls, cost().complete) == (2, True)


def in_traces(*numbers):
    return b"".join(line(chat(number, trace=number, spanId=f"{number:016x}")) for number in numbers)


@pytest.mark.parametrize("before", [in_traces(1, 2), b""], ids=["among others", "alone"])
def test_a_loss_outlasts_the_name_of_its_file_until_that_comes_whole(tmp_path, before):
    (folder := tmp_path / "logs").mkdir()
    append(file := folder / "t.jsonl", before + (last := in_traces(3))[:-20])
    imported(folder, code=2)
    file.rename(away := tmp_path / "away")
    append(file, in_traces(4, 5, 6))
    imported(folder, code=2)
    assert not cost().complete
    whole = away.read_bytes() + last[-20:]
    (folder / "t.1.gz").write_bytes(gzip.compress(whole)) if before else file.write_bytes(whole)
    imported(folder)
    assert (cost().calls, cost().complete) == (6 if before else 4, True)


def test_a_file_that_is_replaced_by_a_longer_one_is_read_again(tmp_path):
    append(file := tmp_path / "a.jsonl", in_traces(*range(100, 700)))
    imported(file)
    append(other := tmp_path / "new", in_traces(*range(100, 400), 999, *range(401, 701)))
    other.replace(file)
    imported(file)
    assert cost().calls == 602


def test_an_import_that_stops_halfway_is_on_record_until_it_is_run_again(tmp_path, monkeypatch):
    append(one := tmp_path / "1.jsonl", in_traces(1))
    append(other := tmp_path / "2.jsonl", in_traces(2))
    with monkeypatch.context() as patch:
        patch.setattr(LedgerWriter, "note_keys", Mock(side_effect=KeyboardInterrupt))
        imported(one, code=1)
    imported(other, code=2)
    assert (cost().calls, cost().complete) == (2, False)
    imported(one)
    assert cost().complete


def test_a_mapping_of_what_was_not_stored_makes_a_floor(tmp_path):
    file = write(tmp_path / "a.json", [chat(), chat(5, more={"acme.hit": 700, "acme.tokens.saved": 9})])
    imported(file)
    for key, is_stored in (("acme.tokens.saved", True), ("acme.hit", False)):
        units = {"acme.tokens.saved": "ignore", key: "cache_read"}
        taught = RATES | {"emitters": {"app": {"units": units, "input_includes_cache": False}}}
        ours, theirs = (otelcost.analyze(each, config=taught).cost for each in ("a.db", file))
        assert (ours == theirs, ours.complete, theirs.complete) == (is_stored, is_stored, True)
    Path("otelcost.yaml").write_text(json.dumps(taught))
    Path("a.db").unlink()
    imported(file)
    assert otelcost.analyze("a.db").cost == theirs


def test_a_copy_without_its_log_stays_a_floor_after_a_writer_until_it_is_cleared(tmp_path):
    with closing(LedgerWriter(Path("live.db"))):
        subprocess.run(["cp", "live.db", "a.db"], check=True)
    assert "-wal" in cli("ledger", "info", "a.db").stdout
    imported(write(tmp_path / "a.json", [chat()]), code=2)
    assert not cost().complete
    assert cli("ledger", "clear-losses", "a.db").exit_code == 0
    assert cost().complete


def test_a_key_is_kept_from_an_import_that_added_nothing(tmp_path):
    imported(file := write(tmp_path / "a.json", [chat()]))
    assert "from now on keep plan" in cli("ledger", "import", file, "--ledger", "a.db", "--keep", "plan").stderr
    imported(write(tmp_path / "b.json", [chat(more={"plan": "pro"}, trace=2)]))
    assert "pro" in [group.key["plan"] for group in otelcost.analyze("a.db", by="plan").groups]


@pytest.mark.parametrize("into_a_page", [0, 10, 700, 2048, 4000])
def test_a_ledger_that_is_cut_off_gives_what_is_left(tmp_path, into_a_page):
    whole = write_ledger(tmp_path / "whole.db", [[chat(at, trace=at)] for at in range(1, 2001)]).read_bytes()
    Path("cut.db").write_bytes(whole[: len(whole) * 3 // 4 // 4096 * 4096 + into_a_page])
    assert 500 < cost("cut.db").calls < 2000
    imported("cut.db", code=2)
    assert (cost().calls, cost().complete, cost("cut.db").complete) == (cost("cut.db").calls, False, False)


def test_ledgers_are_imported_and_the_target_is_not(tmp_path):
    write_ledger(tmp_path / "old.db", [[chat(1)]])
    write(tmp_path / "a.json", [chat(2)])
    imported(".")
    write_ledger(tmp_path / "old.db", [[chat(3)]])
    assert imported(".") == "Added 1 span from 1 file to a.db. 1 file had not changed."
    assert (cost().calls, cost().complete) == (3, True)


def test_what_people_charge_by_is_kept_and_other_keys_are_named(tmp_path):
    labels = {"team": "cx", "tenant.id": "acme", "region": "eu", "plan": "pro", "letter": "x" * 200}
    imported(write(tmp_path / "a.json", [chat(more=labels)]), "--keep", "plan")
    imported(write(tmp_path / "b.json", [chat(more=labels)]))
    report = otelcost.analyze("a.db", config=RATES, by="team,tenant.id,plan,span.name,week")
    assert [list(group.key.values()) for group in report.groups] == [["cx", "acme", "pro", "chat gpt-4o", "2026-W01"]]
    assert report.cost.complete
    info = json.loads(cli("ledger", "info", "a.db", "--format", "json").stdout)
    assert (info["calls"], info["first_call"], info["other_keys"]) == (2, "2026-01-01T00:00:00Z", ["region"])
    assert "not kept them: region" in cli("analyze", "a.db", "--by", "region").stderr
    assert "Did you mean tenant.id?" in otelcost.analyze("a.json", config=RATES, by="tenant").notes[0]


@pytest.mark.parametrize("command", ["info", "clear-losses", "rebuild", "import"])
def test_a_wrong_path_makes_no_ledger(tmp_path, command):
    assert cli("ledger", command, "missing.db").exit_code == 2
    assert list(tmp_path.glob("*.db*")) == []
