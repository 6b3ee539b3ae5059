"""`serve` against a bare loop that parses the same batches, then its memory, its page and its ledger."""

import asyncio
import contextlib
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import aiohttp
import grpc
import psutil
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from benchmarks.harness import OTELCOST, RATES, analyze, seconds, table, trace_file

_SENDERS = 4
_MOST_DISTINCT = 100_000  # more spans than this are these again, under new ids
_EXPORT = "/opentelemetry.proto.collector.trace.v1.TraceService/Export"
SINK = """
import socket
from aiohttp import web
async def take(request):
    await request.release()
    return web.Response()
app = web.Application()
app.router.add_post("/v1/traces", take)
listening = socket.create_server(("127.0.0.1", 0))
print(listening.getsockname()[1], flush=True)
web.run_app(app, sock=listening, print=None, access_log=None)
"""


class _Server(NamedTuple):
    process: psutil.Popen
    url: str
    grpc: str
    ledger: Path

    def megabytes(self):
        total = 0
        for each in (self.process, *self.process.children()):
            with contextlib.suppress(psutil.Error):
                total += each.memory_info().rss
        return round(total / 1e6)


class _Load:
    """Real batches, made new on each pass by changing four bytes of every trace id and response id."""

    def __init__(self, path):
        data, self.bodies, self.counts, self._ids = path.read_bytes(), [], [], []
        at = 0
        while at < len(data):
            size = int.from_bytes(data[at : at + 4])
            body = data[at + 4 : at + 4 + size]
            at += 4 + size
            spans = list(_spans(body))
            marks = b"|".join(re.escape(each) for each in {span.trace_id for span in spans}) + b"|(?<=chatcmpl-).{4}"
            self.bodies.append(body)
            self.counts.append(len(spans))
            self._ids.append([found.start() for found in re.finditer(marks, body)])

    def batches(self, spans, first_pass=0):
        number = first_pass
        while True:
            mark = b"%04d" % number
            for body, count, places in zip(self.bodies, self.counts, self._ids, strict=True):
                if spans <= 0:
                    return
                spans -= count
                fresh = bytearray(body)
                for at in places:
                    fresh[at : at + 4] = mark
                yield bytes(fresh), count
            number += 1


def _spans(body):
    for of_resource in ExportTraceServiceRequest.FromString(body).resource_spans:
        for of_scope in of_resource.scope_spans:
            yield from of_scope.spans


def _bare_loop(load):
    start = time.perf_counter()
    for body in load.bodies:
        for span in _spans(body):
            {pair.key: pair.value for pair in span.attributes}
    return sum(load.counts) / (time.perf_counter() - start)


@contextlib.contextmanager
def serving(*flags, program=OTELCOST):
    with tempfile.TemporaryDirectory() as folder:
        ledger, log = Path(folder, "ledger.db"), Path(folder, "log")
        command = [*program, "serve", "--ledger", ledger, "--config", RATES, "--http", ":0", "--grpc", ":0", *flags]
        with log.open("w") as file, psutil.Popen(list(map(str, command)), stderr=file) as process:
            try:
                while "ready:" not in (text := log.read_text()):
                    assert process.poll() is None, text
                    time.sleep(0.05)
                yield _Server(process, *re.findall(r"OTLP/\w+ on (\S+)", text), ledger)
            finally:
                process.terminate()


async def _send(server, batches, over_grpc=False):
    """Spans acknowledged in a second. Any refusal is an error."""
    sent, start = 0, time.perf_counter()

    async def sender():
        nonlocal sent
        for body, count in batches:
            if over_grpc:
                await channel.unary_unary(_EXPORT)(body)
            else:
                headers = {"Content-Type": "application/x-protobuf"}
                async with session.post(f"{server.url}/v1/traces", data=body, headers=headers):
                    pass
            sent += count

    async with (
        aiohttp.ClientSession(raise_for_status=True) as session,
        grpc.aio.insecure_channel(server.grpc) as channel,
    ):
        await asyncio.gather(*(sender() for _ in range(_SENDERS)))
    return sent / (time.perf_counter() - start)


def ingest_rates(programs, options):
    """The best rate over HTTP of each of these versions of otelcost, which take turns."""
    load, best = _load(options), dict.fromkeys(programs, 0)
    for _ in range(options.rounds):
        for name, program in programs.items():
            with serving(program=program) as server:
                best[name] = max(best[name], asyncio.run(_send(server, load.batches(options.spans))))
                for each in (*server.process.children(), server.process):  # with no time to catch up
                    each.kill()
    return best


def _load(options):
    return _Load(trace_file(min(options.spans, _MOST_DISTINCT), options.seed, protobuf=True))


async def _get(url):
    async with aiohttp.request("GET", url, raise_for_status=True) as response:
        return response.status, await response.text()


async def _counted(server):
    """Seconds until the metrics cover all that was sent."""
    start = time.perf_counter()
    while "otelcost_uncounted_requests 0.0" not in (await _get(f"{server.url}/metrics"))[1]:
        await asyncio.sleep(0.05)
    return time.perf_counter() - start


async def _peak_during(server, path):
    asking, peak = asyncio.create_task(_get(server.url + path)), 0
    while not asking.done():
        peak = max(peak, server.megabytes())
        await asyncio.sleep(0.05)
    await asking
    return peak


async def _throughput(load, options):
    with subprocess.Popen([sys.executable, "-c", SINK], stdout=subprocess.PIPE) as sink:
        forward = ("--forward", f"http://127.0.0.1:{int(sink.stdout.readline())}")
        cases = {"HTTP": ((), False), "gRPC": ((), True), "HTTP, forwarding": (forward, False)}
        best, lag, bare = dict.fromkeys(cases, 0), {}, 0
        try:
            for _ in range(options.rounds):
                bare = max(bare, _bare_loop(load))
                for name, (flags, over_grpc) in cases.items():
                    with serving(*flags) as server:
                        best[name] = max(best[name], await _send(server, load.batches(options.spans), over_grpc))
                        lag[name] = await _counted(server)
        finally:
            sink.terminate()
    rows = [[name, f"{rate:,.0f}", f"{rate / bare:.2f}x", lag[name]] for name, rate in best.items()]
    headers = ["Path", "Spans a second", "To the bare loop", "Metrics caught up after s"]
    table(f"serve, {options.spans:,} spans with prompts", headers, [["bare loop", f"{bare:,.0f}", "1x", ""], *rows])


async def _long_run(load, options):
    """Ten times the spans, in five legs. The page is watched during the second."""
    leg = 2 * options.spans
    passes = leg // sum(load.counts) + 1
    rows = []
    with serving() as server:
        for number in range(5):
            if number == 1:
                while (await _get(f"{server.url}/"))[0] != 200:
                    await asyncio.sleep(0.1)
            sending = asyncio.create_task(_send(server, load.batches(leg, number * passes)))
            waits = []
            while number == 1 and not (waits and sending.done()):
                start = time.perf_counter()
                await _get(f"{server.url}/")
                waits.append(time.perf_counter() - start)
                await asyncio.sleep(0.2)
            rate = await sending
            await _counted(server)
            while len(server.process.children()) > 1:  # a page that is still being renewed
                await asyncio.sleep(0.1)
            rows.append([f"{(number + 1) * leg:,}", f"{rate:,.0f}", server.megabytes(), max(waits, default="")])
            rows[-1].append(await _peak_during(server, "/api/report") if number in (0, 4) else "")
        size = round(server.ledger.stat().st_size / (5 * leg))
    headers = ["Spans so far", "Spans a second", "Server and its helper MB", "Slowest page s", "With a report MB"]
    table(f"serve, a long run ({size} bytes a span on disk)", headers, rows)


async def _reports(load, options):
    with serving() as server:
        await _send(server, load.batches(options.spans))
        await _counted(server)
        file = server.ledger.with_name("spans.pb")
        with file.open("wb") as output:
            output.writelines(len(body).to_bytes(4) + body for body, _ in load.batches(options.spans))
        lines = trace_file(options.spans, options.seed)
        inputs = {"ledger": server.ledger, "protobuf file": file, "JSON lines file": lines}
        times = seconds({name: analyze(path) for name, path in inputs.items()}, options.rounds)
    rows = [[name, took, f"{took / times['ledger']:.1f}x"] for name, took in times.items()]
    table(f"analyze, {options.spans:,} spans", ["Input", "Seconds", "Time, to the ledger's"], rows)


def run(options):
    load = _load(options)

    async def measure():
        for part in (_throughput, _reports, _long_run):
            await part(load, options)

    asyncio.run(measure())
