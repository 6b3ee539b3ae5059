"""`analyze` and `serve` beside those of the last release, on the same input and libraries."""

import compileall
import subprocess
import sys

from benchmarks import captures
from benchmarks.harness import CACHE, RATES, ROOT, cached, seconds, table, trace_file
from benchmarks.suites.live import ingest_rates

RELEASE = "ac26f0f"


def run(options):
    spans, seed = options.spans, options.seed
    mix, lines = cached(f"{spans}-{seed}-captures.jsonl", captures.lines(spans, seed)), trace_file(spans, seed)
    doors = {
        "The captured traces, under fresh ids": [mix],
        "The same, `--by user,day`": [mix, "--by", "user,day"],
        "Agent traces with prompts": [lines],
        "The same, `--format html`": [lines, "--format", "html"],
        "The same, `--by call --format csv`": [lines, "--by", "call", "--format", "csv"],
        "Agent traces without prompts": [trace_file(spans, seed, prompts=False)],
        "One capture": [ROOT / "fixtures" / "captured" / "dual-openai" / "trace.jsonl"],
    }
    homes = {"released": checked_out(), "now": ROOT}
    rows = []
    for name, arguments in doors.items():
        analyze = [sys.executable, "-P", "-m", "otelcost", "analyze", *arguments, "--config", RATES]
        commands = {side: ["env", f"PYTHONPATH={home}", *analyze] for side, home in homes.items()}
        times = seconds(commands, options.rounds * (5 if name == "One capture" else 1))
        rows.append([name, times["released"], times["now"], f"{times['now'] / times['released']:.2f}x"])
    programs = {
        side: ["env", f"PYTHONPATH={home}", sys.executable, "-P", "-m", "otelcost"] for side, home in homes.items()
    }
    released, now = (spans / rate for rate in ingest_rates(programs, options).values())
    rows.append(["`serve`, taking agent traces with prompts", released, now, f"{now / released:.2f}x"])
    table(f"against the release, {spans:,} spans", ["Input", "Released s", "Now s", "Time"], rows)


def checked_out():
    home = CACHE / RELEASE
    if not home.exists():
        home.mkdir(parents=True)
        archive = subprocess.run(["git", "archive", RELEASE, "otelcost"], cwd=ROOT, capture_output=True, check=True)
        subprocess.run(["tar", "-x", "-C", home], input=archive.stdout, check=True)
        compileall.compile_dir(home, quiet=1)
    return home
