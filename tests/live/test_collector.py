"""Each config in collector-config/, run by a real OpenTelemetry Collector."""

import gzip
import json
import os
import random
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from decimal import Decimal

import pytest
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest

import otelcost
from tests.support.ledgers import CAPTURES
from tests.support.serving import GRPC, PROTOBUF, Server, encoded, eventually, fetch, spans_in, stamps
from tests.support.spans import RATES, agent, chat, read_spans
from tests.support.tools import RATES_FILE, ROOT, free_ports, needs

CONFIGS = ROOT / "collector-config"
ALL = sorted(path.name for path in CONFIGS.glob("*.yaml"))
SERVED = [name for name in ALL if name != "archive.yaml"]
SOME = [CAPTURES[0], CAPTURES[-1]]
METRICS = ExportMetricsServiceRequest(
    resource_metrics=[{"scope_metrics": [{"metrics": [{"name": "up", "gauge": {"data_points": [{"as_int": 1}]}}]}]}]
)
LOGS = ExportLogsServiceRequest(resource_logs=[{"scope_logs": [{"log_records": [{"time_unix_nano": 1}]}]}])


@pytest.fixture(scope="module")
def binary():
    path = os.environ.get("OTELCOST_COLLECTOR") or ROOT / ".cache" / "collector" / "out" / "otelcol"
    return needs(os.path.exists(path) and path, "a Collector: run .ci/build-collector, or set OTELCOST_COLLECTOR")


@pytest.fixture
def ports():
    names = ("OTLP_GRPC", "OTLP_HTTP", "OTLP_COSTED", "OTELCOST")
    return {name: f"127.0.0.1:{port}" for name, port in zip(names, free_ports(len(names)), strict=True)}


@pytest.fixture
def collector(binary, ports, listener, tmp_path):
    @contextmanager
    def running(name, *flags, trace_wait="1s"):
        env = ports | {
            "BACKEND_ENDPOINT": listener.url,
            "OTELCOST_ENDPOINT": f"http://{ports['OTELCOST']}",
            "TRACE_WAIT": trace_wait,
        }
        command = [binary, "--config", CONFIGS / name, "--set=service.telemetry.metrics.level=none", *flags]
        log = tmp_path / "collector.log"
        with log.open("w") as file, subprocess.Popen(command, env=env, stderr=file) as process:
            try:
                eventually(lambda: "Everything is ready" in log.read_text() or process.poll() is not None)
                assert process.poll() is None, log.read_text()
                yield lambda body, signal="traces": post(f"http://{ports['OTLP_HTTP']}/v1/{signal}", body)
            finally:
                process.terminate()
        assert process.returncode == 0, log.read_text()

    return running


def post(url, body):
    assert fetch(url, body, PROTOBUF).status == 200


def received(listener, signal="traces"):
    return [gzip.decompress(body) for path, _, body in listener.accepted if path == f"/v1/{signal}"]


def backend_spans(listener):
    return [span for body in received(listener) for span in spans_in(body)]


def send_other_signals(send, listener):
    send(METRICS.SerializeToString(), "metrics")
    send(LOGS.SerializeToString(), "logs")
    eventually(lambda: received(listener, "metrics") and received(listener, "logs"))


def report(*paths):
    return otelcost.analyze(paths, config=RATES_FILE, by="trace")


def test_the_tap_copies_spans_and_waits_for_a_server_that_is_down(collector, listener, ports, tmp_path):
    spans = [span for capture in SOME for span in read_spans(capture)]
    with collector("tap.yaml") as send:
        send(encoded(*spans))
        send_other_signals(send, listener)
        eventually(lambda: len(backend_spans(listener)) == len(spans))
        with Server(tmp_path, "--http", ports["OTELCOST"]) as server:
            eventually(lambda: server.metric("otelcost_received_spans_total") == len(spans))
    assert not any(map(stamps, backend_spans(listener)))
    assert report(server.ledger) == report(*SOME)


def test_inline_stamps_sum_to_the_total_of_every_capture(collector, listener, ports, tmp_path):
    flags = ["--http", ports["OTELCOST"], "--forward", f"http://{ports['OTLP_COSTED']}"]
    with Server(tmp_path, *flags, config=RATES_FILE.read_text()), collector("inline.yaml") as send:
        send_other_signals(send, listener)
        captures = {capture: read_spans(capture) for capture in CAPTURES}
        for body in [encoded(*spans) for spans in captures.values()]:
            send(body)
        eventually(lambda: len(backend_spans(listener)) >= sum(map(len, captures.values())))
    stamped = backend_spans(listener)
    for capture, spans in captures.items():
        traces = {span.trace_id for span in spans_in(encoded(*spans))}
        total = sum(stamps(span).get("cost_usd", 0) for span in stamped if span.trace_id in traces)
        assert total == pytest.approx(float(report(capture).cost.total_usd), rel=1e-12), capture


def test_sampling_thins_the_backend_and_not_the_bill(collector, listener, ports, tmp_path):
    calls = [chat(trace=at * 0x9E3779B97F4A7C15F39CC0605CEDC835 % 2**128, at=(at, at + 1)) for at in range(1, 201)]
    with Server(tmp_path, "--http", ports["OTELCOST"]) as server, collector("before-sampling.yaml") as send:
        send(encoded(*calls))
        send_other_signals(send, listener)
        eventually(lambda: backend_spans(listener) and server.metric("otelcost_received_spans_total") == 200)
    cost = otelcost.analyze(server.ledger, config=RATES).cost
    assert (cost.total_usd, cost.complete) == (Decimal("0.6"), True)
    assert len(backend_spans(listener)) < 100


@pytest.mark.parametrize("form", ["json", "proto"])
@pytest.mark.parametrize(("compression", "gate"), [('""', "-"), ("zstd", "-"), ("zstd", "+")])
def test_the_archive_is_read_in_each_format_and_survives_a_restart(collector, form, compression, gate):
    flags = [f"--set=exporters.file.format={form}", f"--set=exporters.file.compression={compression}"]
    for capture in SOME:
        with collector("archive.yaml", *flags, f"--feature-gates={gate}exporter.file.nativeCompression") as send:
            send(encoded(*read_spans(capture)))
    assert report("traces") == report(*SOME)


def test_two_replicas_give_the_exact_total_however_spans_are_routed(collector, ports, tmp_path):
    """Each span goes to one replica, the other or both, by the door through which it enters the Collector."""
    shuffler = random.Random(1)
    spans = [span for capture in CAPTURES for span in read_spans(capture)]
    shuffler.shuffle(spans)
    shares = {"OTLP_HTTP": spans[0::3], "OTLP_COSTED": spans[1::3], "OTELCOST": spans[2::3]}
    routes = {"OTLP_HTTP": ["otlp_http"], "OTLP_COSTED": ["otlp_grpc"], "OTELCOST": ["otlp_http", "otlp_grpc"]}
    for name in ("one", "two"):
        (tmp_path / name).mkdir()
    with Server(tmp_path / "one") as one, Server(tmp_path / "two", *GRPC) as two:
        config = {
            "receivers": {f"otlp/{door}": {"protocols": {"http": {"endpoint": ports[door]}}} for door in routes},
            "exporters": {
                "otlp_http": {"endpoint": one.url, "compression": "zstd"},
                "otlp_grpc": {"endpoint": two.grpc, "tls": {"insecure": True}},
            },
            "service": {
                "pipelines": {
                    f"traces/{door}": {"receivers": [f"otlp/{door}"], "exporters": exporters}
                    for door, exporters in routes.items()
                }
            },
        }
        (path := tmp_path / "replicas.yaml").write_text(json.dumps(config))
        with collector(path):
            for door, share in shares.items():
                for at in range(0, len(share), 100):
                    post(f"http://{ports[door]}/v1/traces", encoded(*share[at : at + 100]))
            sent = len(spans) + len(shares["OTELCOST"])
            eventually(lambda: sum(each.metric("otelcost_received_spans_total") for each in (one, two)) == sent)
        whole = report(*CAPTURES)
        assert report(one.ledger, two.ledger) == whole
    alone = [report(each.ledger).cost.total_usd for each in (one, two)]
    assert max(alone) < whole.cost.total_usd < sum(alone)


@pytest.fixture
def serve(ports, tmp_path):
    """Start otelcost as the opening comment of a config says."""

    def running(name):
        forward = ["--forward", f"http://{ports['OTLP_COSTED']}"] if name == "inline.yaml" else []
        return Server(tmp_path, "--http", ports["OTELCOST"], *forward)

    return running


def send_trace(send, number):
    """An agent and its call, in two requests and in either order. The agent failed, so the sampler keeps them."""
    start = number * 10
    named = {"gen_ai.agent.name": "planner"}
    wrapper = agent(1000, 100, more=named, trace=number, at=(start, start + 5), status={"code": 2})
    call = chat(model="gpt-4o-mini", parent=wrapper, at=(start + 1, start + 2))
    for each in (wrapper, call) if number % 2 else (call, wrapper):
        send(encoded(each))
    return {span.span_id for span in spans_in(encoded(wrapper, call))}


def assert_all_arrive(name, traces, listener, bill):
    def billed():
        # Only the agent's span has its name, and only the call's has the model, so this needs both.
        cost = otelcost.analyze(bill, config=RATES, where={"agent": "planner", "model": "gpt-4o-mini"}).cost
        return cost.total_usd, cost.complete

    sent, total = set().union(*traces), len(traces) * Decimal("0.0014")
    eventually(lambda: {span.span_id for span in backend_spans(listener)} == sent, 20)
    eventually(lambda: billed() == (total, True), 20)
    if name == "inline.yaml":
        dollars = {span.span_id: stamps(span).get("cost_usd", 0) for span in backend_spans(listener)}
        assert sum(dollars.values()) == pytest.approx(float(total))


@pytest.mark.parametrize("name", ALL)
def test_a_collector_that_stops_with_spans_in_hand_delivers_them_when_it_starts(collector, serve, listener, name):
    with serve(name) as server:
        listener.status = 503  # keeps spans in the queue, as the long wait keeps them in processors
        with collector(name, trace_wait="10m") as send:
            traces = [send_trace(send, number) for number in range(1, 11)]
            time.sleep(0.4)  # the first batch is being retried, and the second is still gathering
            traces += [send_trace(send, number) for number in range(11, 21)]
        listener.status = 200
        with collector(name):
            assert_all_arrive(name, traces, listener, server.ledger if name in SERVED else "traces")


@pytest.mark.parametrize("name", SERVED)
def test_a_collector_that_stops_while_otelcost_is_down_loses_nothing(collector, serve, listener, name):
    with collector(name, trace_wait="10m") as send:
        traces = [send_trace(send, number) for number in range(1, 21)]
    with collector(name), serve(name) as server:
        assert_all_arrive(name, traces, listener, server.ledger)


@pytest.mark.parametrize("name", SERVED)
def test_otelcost_restarts_while_spans_flow_and_nothing_is_lost(collector, serve, listener, name):
    traces, done = [], threading.Event()

    def flow(send):
        while not done.wait(0.01):
            traces.append(send_trace(send, len(traces) + 1))

    with collector(name) as send, ThreadPoolExecutor(1) as pool:
        try:
            with serve(name) as server:
                flowing = pool.submit(flow, send)
                eventually(lambda: server.metric("otelcost_received_spans_total"))
            with serve(name) as server:
                eventually(lambda: server.metric("otelcost_received_spans_total"))
                done.set()
                flowing.result()
                assert_all_arrive(name, traces, listener, server.ledger)
        finally:
            done.set()


@pytest.mark.parametrize("name", SERVED)
def test_a_full_queue_tells_the_sender_to_retry(collector, ports, name):
    queue = "--set=exporters.otlp_http/otelcost.sending_queue"
    with collector(name, f"{queue}.sizer=requests", f"{queue}.queue_size=3"):
        url = f"http://{ports['OTLP_HTTP']}/v1/traces"
        assert [fetch(url, encoded(chat()), PROTOBUF).status for _ in range(5)] == [200, 200, 200, 503, 503]
