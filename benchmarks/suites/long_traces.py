"""Live counting of one long trace, such as a batch job under a root span, against the same calls in separate traces."""

import asyncio
import resource
import subprocess
import sys
import time

import aiohttp
import orjson
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider

import otelcost
from benchmarks.harness import OTELCOST, RATES, cached, table
from benchmarks.otlp import key_values
from benchmarks.suites.live import SINK, serving

_CALLS = 20_000
_PER_REQUEST = 50
_SENDER = """
import os, sys, time, urllib.request
for line in open(sys.argv[1], "rb"):
    url = os.environ["OTEL_EXPORTER_OTLP_ENDPOINT"] + "/v1/traces"
    urllib.request.urlopen(urllib.request.Request(url, line, {"Content-Type": "application/json"}))
    time.sleep(0.02)
"""


def run(options):
    provider = TracerProvider()
    otelcost.instrument(tracer_provider=provider)
    doors = {
        "`serve --forward`": lambda is_one: asyncio.run(_forwarding(_requests(is_one))),
        "`exec --budget-usd`": lambda is_one: _exec(_requests(is_one)),
        "A run of nested agents, read after each span": lambda is_one: _nested(provider.get_tracer("app"), is_one),
    }
    rows = []
    for name, door in doors.items():
        apart, together = (min(door(is_one) for _ in range(options.rounds)) for is_one in (False, True))
        rows.append([name, apart, together, f"{together / apart:.2f}x"])
    table(f"{_CALLS:,} calls, in CPU seconds", ["Door", "Separate traces", "One trace", "Time"], rows)


def _usage(calls=1, operation="chat"):
    counts = {"gen_ai.usage.input_tokens": 900 * calls, "gen_ai.usage.output_tokens": 40 * calls}
    return {"gen_ai.operation.name": operation, "gen_ai.request.model": "gpt-4.1", **counts}


def _requests(is_one_trace):
    def span(at):
        start = 1_800_000_000 * 10**9 + at * 10**6
        ids = {"traceId": f"{1 if is_one_trace else at + 1:032x}", "spanId": f"{at + 2:016x}", "parentSpanId": "1" * 16}
        times = {"startTimeUnixNano": str(start), "endTimeUnixNano": str(start + 999)}
        return ids | times | {"name": "chat", "attributes": key_values(_usage())}

    batches = (list(map(span, range(first, first + _PER_REQUEST))) for first in range(0, _CALLS, _PER_REQUEST))
    lines = (orjson.dumps({"resourceSpans": [{"scopeSpans": [{"spans": spans}]}]}) + b"\n" for spans in batches)
    return cached(f"long-trace-{is_one_trace}.jsonl", lines)


async def _forwarding(path):
    with subprocess.Popen([sys.executable, "-c", SINK], stdout=subprocess.PIPE) as sink:
        try:
            with serving("--forward", f"http://127.0.0.1:{int(sink.stdout.readline())}") as server:
                before = sum(server.process.cpu_times()[:2])
                async with aiohttp.ClientSession(raise_for_status=True) as session:
                    for line in path.read_bytes().splitlines():
                        headers = {"Content-Type": "application/json"}
                        await session.post(f"{server.url}/v1/traces", data=line, headers=headers)
                return sum(server.process.cpu_times()[:2]) - before
        finally:
            sink.terminate()


def _exec(path):
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    command = [*OTELCOST, "exec", "--config", RATES, "--budget-usd", "999", "--", sys.executable, "-c", _SENDER, path]
    subprocess.run(command, check=True, capture_output=True)
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


def _nested(tracer, is_one_trace):
    """Each agent makes one call. In one trace it also starts the next agent, and sums all that is below it."""
    start = time.process_time()
    with otelcost.run(config=RATES, budget_usd=10**6) as run:
        spans, above = [], None
        for left in range(_CALLS, 0, -1):
            agent = tracer.start_span("agent", above, attributes=_usage(left if is_one_trace else 1, "invoke_agent"))
            inside = trace.set_span_in_context(agent)
            spans += agent, tracer.start_span("chat", inside, attributes=_usage())
            above = inside if is_one_trace else None
        for each in reversed(spans):
            each.end()
            assert run.spent_usd
    return time.process_time() - start
