"""What one wallet across processes adds: to a call in a worker, and to a test suite."""

import multiprocessing
import sys
import tempfile
import time
from pathlib import Path

import otelcost
from benchmarks.harness import RATES, seconds, table

CALLS = 2000
SUITE = f"""
import otelcost, pytest

@pytest.mark.parametrize("case", range({CALLS}))
def test_one(case):
    with otelcost.call("openai", "gpt-4o-mini") as call:
        call.record(input_tokens=100 + case % 800, output_tokens=10)
"""


def milliseconds_a_call():
    began = time.perf_counter()
    for number in range(CALLS):
        with otelcost.call("openai", "gpt-4o-mini") as call:
            call.record(input_tokens=100 + number % 800, output_tokens=10)
    return (time.perf_counter() - began) / CALLS * 1000


def run(options):
    with otelcost.run(budget_usd=1000, config=RATES), multiprocessing.get_context("spawn").Pool(1) as pool:
        here = min(milliseconds_a_call() for _ in range(options.rounds))
        there = min(pool.apply(milliseconds_a_call) for _ in range(options.rounds))
    table("a call under a budget, with no request", ["In the run's process ms", "In a worker ms"], [[here, there]])

    with tempfile.TemporaryDirectory() as folder:
        (file := Path(folder, "test_calls.py")).write_text(SUITE)
        pytest = ["env", "PYTEST_DISABLE_PLUGIN_AUTOLOAD=1", sys.executable, "-m", "pytest", "-q", file, "-p", "xdist"]
        metered = ["-p", "otelcost", "--otelcost-config", RATES, "--otelcost-budget-usd", "1000"]
        rows = []
        for name, more in (("One process", []), ("`-n 2`", ["-n", "2"])):
            times = seconds({"bare": [*pytest, *more], "ours": [*pytest, *more, *metered]}, options.rounds)
            added = (times["ours"] - times["bare"]) / CALLS * 1000
            rows.append([name, times["bare"], times["ours"], f"{times['ours'] / times['bare']:.1f}x", added])
    table(f"{CALLS:,} tests of one call", ["", "pytest s", "With a budget s", "Time", "Added ms a test"], rows)
