import csv
import io
import json
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path

import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import otelcost
from tests.support.ledgers import CAPTURES
from tests.support.spans import RATES, agent, chat, write
from tests.support.tools import RATES_FILE, cli


def read_csv(text):
    return list(csv.DictReader(io.StringIO(text)))


READERS = {
    "parquet": lambda path: pq.read_table(path).to_pylist(),
    "csv": lambda path: read_csv(path.read_text()),
    "jsonl": lambda path: [json.loads(line, parse_float=Decimal) for line in path.read_text().splitlines()],
}


@pytest.mark.parametrize("form", READERS)
def test_each_row_is_its_call_in_the_report(form):
    assert cli("export", *CAPTURES, "--config", RATES_FILE, "-o", f"calls.{form}").exit_code == 0
    rows = READERS[form](Path(f"calls.{form}"))
    groups = otelcost.analyze(CAPTURES, config=RATES_FILE, by="call").groups

    def number(value):
        return None if value in (None, "") else Decimal(value)

    assert {
        f"{row['trace_id']}/{row['span_id']}": (
            *(number(row[name]) for name in ("cost_usd", "low_usd", "high_usd")),
            number(row["input_tokens"]) or 0,
        )
        for row in rows
    } == {
        each.key["call"]: (each.cost_usd, each.low_usd, each.high_usd, each.prompt_tokens)
        for each in groups
        if each.calls
    }
    assert [row["start"] for row in rows] == sorted(row["start"] for row in rows)


def test_the_rows_go_to_pandas_polars_and_duckdb(tmp_path):
    spans = [chat(more={"team": "cx", "plan": "pro"}, at=(60, 62.5)), chat(5, None, "unheard-of", at=(70, 71))]
    calls = otelcost.calls(
        write(tmp_path / "a.json", spans), config=RATES, by="plan", what_if={"gpt-4o": "gpt-4o-mini"}
    )
    first, second = pa.table(calls).to_pylist()
    assert (
        first.items()
        >= {
            "start": datetime(2026, 1, 1, 0, 1, tzinfo=UTC),
            "duration_seconds": 2.5,
            "class": "derived",
            "cost_usd": Decimal("0.003"),
            "what_if_usd": Decimal("0.0014"),
            "team": "cx",
            "plan": "pro",
            "total_complete": False,
        }.items()
    )
    assert [second[name] for name in ("cost_usd", "low_usd", "high_usd", "output_tokens")] == [None, 0, None, None]
    assert pd.DataFrame.from_arrow(calls)["input_tokens"].sum() == 1005
    assert pl.DataFrame(calls)["cost_usd"].sum() == calls.report.cost.total_usd
    assert duckdb.sql("SELECT sum(cost_usd), count(*) FROM calls").fetchall() == [(Decimal("0.003"), len(calls))]


def test_doubts_of_no_call_travel_with_the_rows(tmp_path):
    file = write(tmp_path / "a.json", [wrapper := agent(9000, 900), chat(parent=wrapper)])
    with pytest.warns(UserWarning, match="may not be all of the calls"):
        assert [doubt.kind for doubt in otelcost.calls(file, config=RATES).doubts] == ["lost_spans"]
    Path("otelcost.yaml").write_text(json.dumps(RATES))
    assert "warning: Spans or their counts are missing" in cli("export", file, "-o", "a.parquet").stderr
    assert json.loads(pq.read_metadata("a.parquet").metadata[b"doubts"])[0]["kind"] == "lost_spans"
    (row,) = read_csv(cli("export", file).stdout)
    assert (row["complete"], row["total_complete"]) == ("true", "false")
    assert "Spans or their counts are missing" in row["note"]


def test_text_stays_text(tmp_path):
    key = """a'"; DROP --"""
    file = write(tmp_path / "a.json", [chat(model="=1+1", more={key: "@x\n", "Start": "-2"})])
    (row,) = read_csv(cli("export", file, "--by", f"{key},Start").stdout)
    assert (row["model"], row[key][:3], row["label.Start"]) == ("'=1+1", "'@x", "'-2")
    assert pa.table(otelcost.calls(file, by=[key])).to_pylist()[0][key] == "@x\n"


@pytest.mark.parametrize("form", READERS)
def test_an_export_beside_its_traces_adds_nothing(tmp_path, form):
    write(tmp_path / "a.json", [chat()])
    assert cli("export", ".", "-o", f"calls.{form}").exit_code == 0
    found = otelcost.analyze(".", config=RATES)
    assert (found.cost.calls, found.cost.complete, len(found.skipped)) == (1, True, 1)


def test_no_calls_make_an_empty_table_and_no_input_leaves_the_file(tmp_path):
    assert cli("export", write(tmp_path / "a.json", [chat()]), "--until", "2020-01", "-o", "a.parquet").exit_code == 0
    before = Path("a.parquet").read_bytes()
    assert pq.read_table("a.parquet").num_rows == 0
    assert cli("export", "missing.json", "-o", "a.parquet").exit_code == 2
    assert Path("a.parquet").read_bytes() == before
