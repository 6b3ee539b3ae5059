"""Parquet is one more format: from any writer, in any place, and told apart from tables of other things."""

import csv
import functools
import gzip
import http.server
import io
import json
import os
import random
import tarfile
import threading
import zipfile

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import otelcost
from benchmarks import exports
from otelcost.formats import limits
from otelcost.formats.framing import cut
from otelcost.formats.parquet import NO_ZONE
from tests.support.formats import CAPTURES, agent_run, analyze, captured, decoded, parquet, totals
from tests.support.spans import RATES
from tests.support.tools import RATES_FILE, cli, process

BILL = (2, 3000, 300)
CALL = {"trace_id": "ab" * 16, "span_id": "cd" * 8, "response_id": "a,b", "start": "2026-01-01T00:00:00Z"}
CALL |= {"name": "chat", "end": "2026-01-01T00:00:01Z", "input_tokens": 9, "cost_usd": 1, "low_usd": 1, "high_usd": 1}


def frame(requests, zone="UTC"):
    """As Phoenix's client returns it."""
    rows = pd.DataFrame(map(json.loads, exports.phoenix(requests).splitlines()))
    for column in ("start_time", "end_time"):
        rows[column] = pd.to_datetime(rows[column]).dt.tz_convert(zone)
    return rows.set_index("context.span_id")


def flat_rows(requests):
    return [
        {"trace_id": span.trace, "span_id": span.id, "parent_id": span.parent, "name": span.name}
        | {"start_time": span.start, "end_time": span.end, "status": span.code, "attributes": span.attributes}
        for span in exports.plain_spans(requests)
    ]


def csv_of(row, **options):
    csv.writer(text := io.StringIO(), **options).writerows([row, row.values()])
    return text.getvalue().encode()


def beside_a_trace(folder, name, content):
    (folder / "trace.jsonl").write_bytes(exports.FORMATS["OTLP JSON lines"](agent_run()))
    (folder / name).write_bytes(content)
    return otelcost.analyze(folder, config=RATES, budget_usd=1)


@pytest.fixture(scope="module")
def spans():
    return parquet(frame(agent_run()))


@pytest.mark.parametrize("capture", CAPTURES[::5])
def test_a_data_frame_gives_the_report_that_its_json_gives(capture):
    requests = captured(capture)
    rows = frame(requests)
    for column in rows.columns.difference(["events"]):  # Arrow needs one type for each
        if len({type(cell) for cell in rows[column].dropna()}) > 1:
            rows[column] = rows[column].map(json.dumps, na_action="ignore")
    rows["events"] = [
        [each | {"attributes": json.dumps(each["attributes"])} for each in events] for events in rows["events"]
    ]
    assert analyze(parquet(rows), config=RATES_FILE) == analyze(exports.phoenix(requests), config=RATES_FILE)


def test_a_struct_of_attributes_gives_a_span_only_its_own():
    pl.DataFrame(flat_rows(agent_run()), infer_schema_length=None).write_parquet(by_polars := io.BytesIO())
    for content in (parquet(flat_rows(agent_run())), by_polars.getvalue()):
        assert decoded(content)["ask"][1].keys == ("user.id",)
        assert totals(analyze(content)) == BILL


def test_binary_ids_are_hex_and_binary_text_is_text():
    rows = flat_rows(agent_run())
    for row in rows:
        row |= {key: row[key] and bytes.fromhex(row[key]) for key in ("trace_id", "span_id", "parent_id")}
        row |= {"name": row["name"].encode(), "attributes": json.dumps(row["attributes"]).encode()}
    found, expected = (
        decoded(content)["invoke_agent gpt-4o"][0] for content in (parquet(rows), flat_rows(agent_run()))
    )
    assert (found.trace_id, len(found.span_id), len(found.parent_id)) == (expected.trace_id, 16, 16)
    assert totals(analyze(parquet(rows))) == BILL


def test_text_that_is_not_utf8_and_numbers_that_json_lacks_lose_no_row():
    table = pa.Table.from_pandas(frame(agent_run()))
    table = table.append_column('attributes.a "prompt"', pa.array([b"\xff\n"] * len(table)).view(pa.string()))
    table = table.append_column("attributes.score", pa.array([float("nan"), float("inf")] * 3))
    report = analyze(parquet(table))
    assert (totals(report), report.problems) == (BILL, [])


def test_times_are_right_in_any_zone_of_the_column_or_the_machine(tmp_path):
    (tmp_path / "tokyo").write_bytes(parquet(frame(agent_run(), "Asia/Tokyo")))
    args = ("analyze", tmp_path / "tokyo", "--config", RATES_FILE, "--format", "json", "--by", "hour")
    groups = json.loads(process(*args, env=os.environ | {"TZ": "Pacific/Honolulu"}).stdout)["groups"]
    assert [each["key"] for each in groups] == [each.key for each in analyze(agent_run(), by="hour").groups]


def test_a_time_with_no_zone_is_utc_and_is_noted(spans):
    naive = parquet(frame(agent_run(), zone=None))
    assert decoded(naive)["ask"][0].start == decoded(agent_run())["ask"][0].start
    assert analyze(naive).notes == [*analyze(spans).notes, NO_ZONE]


@pytest.mark.parametrize("name", ["t.parquet", "no-suffix", "t.json", "t.gz", "[1] *?'.parquet", "name=x/t.parquet"])
def test_its_name_does_not_matter(spans, name, tmp_path):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_bytes(spans)
    assert otelcost.analyze(tmp_path / name, config=RATES) == analyze(spans)
    assert totals(otelcost.analyze(tmp_path, config=RATES)) == BILL


def test_it_is_read_from_archives_and_compressed_streams(spans):
    with zipfile.ZipFile(zipped := io.BytesIO(), "w") as archive:
        archive.writestr("t.parquet", spans)
    with tarfile.open(fileobj=(tarred := io.BytesIO()), mode="w:gz") as archive:
        (entry := tarfile.TarInfo("t.parquet")).size = len(spans)
        archive.addfile(entry, io.BytesIO(spans))
    packed = (zipped.getvalue(), tarred.getvalue(), gzip.compress(spans))
    assert [analyze(each) for each in packed] == [analyze(spans)] * 3


def test_it_is_read_from_stdin_and_leaves_no_copy(spans, tmp_path):
    args = ("analyze", "-", "--config", RATES_FILE, "--format", "json")
    done = process(*args, input=spans, env=os.environ | {"TMPDIR": str(tmp_path)})
    assert (done.returncode, json.loads(done.stdout)["cost"]["calls"], list(tmp_path.iterdir())) == (0, 2, [])


@pytest.mark.parametrize("padding", [0, 2 << 20], ids=["fetched whole", "streamed"])
def test_it_is_read_from_a_url(padding, tmp_path):
    rows = frame(agent_run()).assign(padding=[random.randbytes(padding).hex(), *[""] * 5])
    (tmp_path / "t").write_bytes(parquet(rows))
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever).start()
        try:
            url = f"http://127.0.0.1:{server.server_port}/t"
            done = process("analyze", url, "--config", RATES_FILE, "--format", "json")
        finally:
            server.shutdown()
    assert (done.returncode, json.loads(done.stdout)["cost"]["calls"]) == (0, 2)


def test_rows_come_in_pieces_of_a_bounded_size(monkeypatch):
    monkeypatch.setattr(limits, "PIECE_BYTES", 5000)
    content = parquet(frame([each for trace in range(1, 51) for each in agent_run(trace)]), row_group_size=70)
    pieces = list(cut(io.BytesIO(content)))
    assert max(piece.size for piece in pieces) < 7000
    assert sum(piece.data.count(b"\n") for piece in pieces) == 300


@pytest.mark.parametrize("kept", [4, 100, -1])
def test_a_file_that_is_cut_off_is_an_error_even_in_a_folder(spans, kept, tmp_path):
    report = beside_a_trace(tmp_path, "t.parquet", spans[:kept])
    (problem,) = report.problems
    assert (totals(report), report.cost.complete) == (BILL, False)
    assert problem.message.startswith("the Parquet file is corrupt or cut off (")


def test_no_damage_is_a_crash(spans):
    chance = random.Random(1)
    outcomes = set()
    for _ in range(40):
        at = chance.randrange(4, len(spans) - 8)
        outcomes.add(cli("analyze", "-", stdin=spans[:at] + chance.randbytes(8) + spans[at + 8 :]).exit_code)
    assert outcomes == {0, 2}


@pytest.mark.parametrize(
    ("row", "verdict"),
    [
        ({"city": "Oslo", "rain": 1.5}, "held"),
        ({"subject": "Hello", "body": "An email"}, "held"),
        ({"model": "gpt-4o", "input_tokens": 9}, "unverifiable"),
    ],
)
def test_a_table_of_other_data_is_no_trace(row, verdict, tmp_path):
    report = beside_a_trace(tmp_path, "t.parquet", parquet([row] * 100))
    assert (report.problems, report.budget.verdict) == ([], verdict)
    assert report.skipped[0].message.startswith(f"this Parquet file is no trace: found the columns {', '.join(row)}.")
    assert cli("analyze", tmp_path / "t.parquet").exit_code == 2


EXPORTS = {
    "calls.parquet": lambda: parquet([CALL]),
    "marked.parquet": lambda: parquet(
        pa.table({"span_id": ["1"], "input_tokens": [9]}, metadata={"schema": "otelcost.calls.v1"})
    ),
    "calls.jsonl": lambda: f"{json.dumps(CALL)}\n".encode() * 30,
    "calls.jsonl.gz": lambda: gzip.compress(json.dumps(CALL).encode()),
    "calls.csv": lambda: csv_of(CALL),
    "resaved.csv": lambda: b"\xef\xbb\xbf" + csv_of(CALL, delimiter=";", quoting=csv.QUOTE_ALL),
}


@pytest.mark.parametrize("name", EXPORTS)
def test_exported_calls_are_skipped_in_a_folder_and_refused_by_name(name, tmp_path):
    report = beside_a_trace(tmp_path, name, EXPORTS[name]())
    assert (totals(report), report.problems, report.gaps, len(report.skipped)) == (BILL, [], [], 1)
    done = cli("analyze", tmp_path / name)
    assert done.exit_code == 2
    assert "`otelcost export` wrote" in " ".join(done.stderr.split())
