"""A year in a ledger: importing it, asking it, and starting a server on it."""

import re
import shutil
import subprocess
import sys
import tempfile
import time
import urllib.request
from contextlib import closing
from pathlib import Path

import duckdb
import orjson
from msgspec.structs import replace

from benchmarks import generate
from benchmarks.harness import CACHE, OTELCOST, RATES, analyze, cached, peak_megabytes, seconds, table
from otelcost.config.settings import load_config
from otelcost.core.times import DAY
from otelcost.ledger import chunks
from otelcost.ledger.call_table import CallTable, rules_of
from otelcost.ledger.reader import LedgerReader
from otelcost.ledger.writer import LedgerWriter

ONE_DAY = ("--since", "2026-07-01", "--until", "2026-07-02")
USER, SERVICE = map(chunks.label_column, ("user", "service"))
GROUPINGS = {
    "model": "kind",
    "user": USER,
    "service,day": f"{SERVICE}, start // {DAY}",
    "user,month": f"{USER}, date_trunc('month', make_timestamp_ns(start))",
}


def run(options):
    spans = 6 * options.spans
    requests = generate.requests(spans, seed=options.seed, prompts=False, days=365)
    file = cached(f"year-{spans}-{options.seed}.jsonl", (orjson.dumps(each) + b"\n" for each in requests))
    with tempfile.TemporaryDirectory(dir=CACHE) as folder:
        year, day = Path(folder, "year.db"), Path(folder, "day.db")
        times = seconds({"analyze": analyze(file), "import": importing(file, year)}, 1)
        seconds({"import": importing(of_one_day(file, Path(folder, "day.jsonl")), day)}, 1)
        commands = {
            "files": analyze(file, "--by", "user"),
            "ledger": analyze(year, "--by", "user"),
            "day of the year": analyze(year, *ONE_DAY),
            "day alone": analyze(day, *ONE_DAY),
            "again": importing(file, year),
            "page of files": analyze(file, "--format", "html"),
            "page": analyze(year, "--format", "html"),
            "export": [*OTELCOST, "export", year, "--config", RATES, "-o", Path(folder, "calls.parquet")],
        }
        times |= seconds(commands, options.rounds)
        times |= {
            name: min(restart(path) for _ in range(options.rounds)) for name, path in (("year", year), ("day", day))
        }
        pairs = [
            ("`analyze --by user`", "ledger", "the files", "files"),
            ("One day", "day of the year", "a ledger of that day", "day alone"),
            ("The page", "page", "the files", "page of files"),
            ("`ledger import`", "import", "`analyze`", "analyze"),
            ("The same import again", "again", "`analyze`", "analyze"),
            ("`export` to Parquet", "export", "`analyze` of the files", "analyze"),
            ("From a start of `serve` to its metrics", "year", "a ledger of one day", "day"),
        ]
        table(
            f"{spans:,} spans: {file.stat().st_size >> 20:,} MB of JSON, {year.stat().st_size >> 20:,} MB of ledger",
            ["Job", "Seconds", "Against", "Its seconds", "Time"],
            [
                [job, times[own], what, times[other], f"{times[own] / times[other]:.2f}x"]
                for job, own, what, other in pairs
            ],
        )
        many_calls(year, day, Path(folder), 20 * options.spans, options.rounds)


def importing(file, ledger):
    return [*OTELCOST, "ledger", "import", file, "--ledger", ledger, "--config", RATES]


def of_one_day(file, target):
    noon = 1_782_907_200
    with file.open("rb") as lines, target.open("wb") as kept:
        kept.writelines(each for each in lines if abs(int(re.search(rb'Nano":"(\d{10})', each)[1]) - noon) < 50_000)
    return target


def restart(ledger):
    command = [*OTELCOST, "serve", "--ledger", ledger, "--config", RATES, "--http", ":0", "--grpc", "off"]
    began = time.perf_counter()
    with subprocess.Popen(list(map(str, command)), stderr=subprocess.PIPE, text=True) as server:
        url = re.search(r"HTTP on (\S+)", server.stderr.readline())[1]
        while b"\notelcost_cost_usd{" not in urllib.request.urlopen(f"{url}/metrics").read():
            time.sleep(0.02)
        took = time.perf_counter() - began
        server.terminate()
        server.communicate()
    return took


def many_calls(year, day, folder, number, rounds):
    """The year's calls many times over, put straight into a table, against DuckDB on the same columns."""
    ledger, parquet, parts = folder / "many.db", folder / "many.parquet", folder / "parts"
    parts.mkdir()
    with LedgerReader(year) as source, closing(LedgerWriter(ledger, durable=False)) as writer:
        extents, target = source.table.extents(), CallTable(writer.db)
        copies = -(-number // sum(each.size for each in extents.values()))
        for chunk in extents:
            calls = source.table.calls(chunk)
            for copy in range(copies):
                renamed = [replace(call, trace_id=f"{copy:02x}{call.trace_id[2:]}") for call in calls]
                target.insert(packed := chunks.pack(renamed)._replace(columns=chunks.columns_of(renamed)))
                (parts / f"{chunk}-{copy}.parquet").write_bytes(packed.columns[1])
        number = sum(each.size for each in target.extents().values())
        writer.db.execute("INSERT INTO sqlite_sequence VALUES ('batches', 1)")
        writer.db.execute("INSERT INTO call_state VALUES (?, 1, 1)", (rules_of(load_config(RATES).rates().teachings),))
    duckdb.execute(f"COPY (FROM '{parts}/*.parquet') TO '{parquet}'")
    shutil.rmtree(parts)
    start_up = seconds({"day": analyze(day)}, rounds)["day"]
    rows = []
    for keys, columns in GROUPINGS.items():
        query = f"SELECT {columns}, count(*), sum(input), sum(output), sum(cache_read) FROM '{parquet}' GROUP BY ALL"
        bare = [sys.executable, "-c", f"import duckdb; duckdb.sql({query!r}).fetchall()"]
        times = seconds({"bare": bare, "ours": (ours := analyze(ledger, "--by", keys))}, rounds)
        ratio = f"{times['ours'] / (times['bare'] + start_up):.1f}x"
        rows.append([f"`{keys}`", times["bare"], times["ours"], ratio, round(peak_megabytes(ours))])
    table(
        f"{number:,} calls; start-up takes {start_up:.2f} s, and `serve` has its metrics after {restart(ledger):.2f} s "
        f"at its first start and {restart(ledger):.2f} s at the next",
        ["`--by`", "DuckDB s", "otelcost s", "Time, against DuckDB and start-up", "Peak MB"],
        rows,
    )
