"""Starting, stopping, crashing and running out of room."""

import http.client
import itertools
import json
import random
import ssl
import time
from base64 import b64encode
from concurrent.futures import ThreadPoolExecutor

import grpc
import psutil
import pytest

import otelcost
from otelcost.live.intake import MOST_REQUESTS
from tests.support.serving import EXPORT, GRPC, PROTOBUF, Server, encoded, eventually, fetch
from tests.support.spans import RATES, chat
from tests.support.tools import needs, process


def stored_calls(server):
    return {group.key["call"] for group in otelcost.analyze(server.ledger, config=RATES, by="call").groups}


def test_kill_9_under_load_loses_nothing_acknowledged_and_counts_nothing_twice(tmp_path):
    numbers, acknowledged, unanswered = itertools.count(1), [], []

    def load(server):
        while True:
            spans = [chat(trace=next(numbers)) for _ in range(10)]
            try:
                assert server.send(*spans).status == 200
            except OSError, http.client.HTTPException:
                return unanswered.extend(spans)
            acknowledged.extend(spans)

    def names(spans):
        return {f"{each['span']['traceId']}/{each['span']['spanId']}" for each in spans}

    pauses = random.Random(1)
    for _ in range(3):
        server = Server(tmp_path)
        with ThreadPoolExecutor(4) as pool:
            enough = len(acknowledged) + 50
            senders = [pool.submit(load, server) for _ in range(4)]
            eventually(lambda enough=enough: len(acknowledged) > enough)
            time.sleep(pauses.uniform(0, 0.1))
            helpers = psutil.Process(server.process.pid).children()
            server.process.kill()
        server.process.wait()
        assert [each.result() for each in senders] == [None] * 4
        assert stored_calls(server) >= names(acknowledged)

    with Server(tmp_path) as server:
        assert server.send(*unanswered, *acknowledged[:100]).status == 200
        everything = len(acknowledged) + len(unanswered)
        eventually(lambda: server.metric("otelcost_calls") == everything)
    assert otelcost.analyze(server.ledger, config=RATES).cost.calls == everything
    eventually(lambda: not any(each.is_running() and each.status() != psutil.STATUS_ZOMBIE for each in helpers))


def test_overload_is_retryable_and_sigterm_drains(tmp_path, listener):
    listener.is_awake.clear()
    with Server(tmp_path, *GRPC, "--forward", listener.url, "--forward-timeout", "60") as server:
        with ThreadPoolExecutor(MOST_REQUESTS) as pool:
            held = [pool.submit(server.send, chat()) for _ in range(MOST_REQUESTS)]
            eventually(lambda: server.metric("otelcost_requests_in_flight") == MOST_REQUESTS)
            refused = server.send(chat())
            with grpc.insecure_channel(server.grpc) as channel:
                call = channel.unary_unary(EXPORT).future(encoded(chat()), timeout=60)
                code, trailers = call.code(), dict(call.trailing_metadata())
            server.process.terminate()
            eventually(lambda: "stopping" in server.log)
            listener.is_awake.set()
        assert (refused.status, refused.headers["Retry-After"]) == (503, "1")
        assert code is grpc.StatusCode.UNAVAILABLE
        assert trailers.keys() >= {"grpc-status-details-bin", "google.rpc.retryinfo-bin"}
        assert {each.result().status for each in held} == {200}
        assert server.process.wait(60) == 0
    assert len(stored_calls(server)) == len(listener.spans()) == MOST_REQUESTS
    assert [path.name for path in tmp_path.glob("ledger*")] == ["ledger.db"]


def test_a_full_disk_is_retryable_and_recovers(tmp_path):
    needs(hasattr(psutil, "RLIMIT_FSIZE"), "a way to limit the size of another process's files")
    with Server(tmp_path) as server:
        limited = psutil.Process(server.process.pid)
        before = limited.rlimit(psutil.RLIMIT_FSIZE)
        limited.rlimit(psutil.RLIMIT_FSIZE, (200_000, before[1]))
        accepted = 0
        while (reply := server.send(call := chat())).status == 200 and accepted < 1000:
            accepted += 1
        assert (reply.status, reply.headers["Retry-After"]) == (503, "5")
        assert fetch(f"{server.url}/healthz").status == 503
        assert server.metric("otelcost_ledger_writable") == 0
        assert not otelcost.analyze(server.ledger, config=RATES).cost.complete
        limited.rlimit(psutil.RLIMIT_FSIZE, before)
        assert server.send(call).status == 200
        assert otelcost.analyze(server.ledger, config=RATES).cost.complete
        assert fetch(f"{server.url}/healthz").status == 200
    assert len(stored_calls(server)) == accepted + 1


def test_a_token_guards_all_but_health_over_tls(tmp_path, tls):
    context = ssl.create_default_context(cafile=tls.certificate)
    credentials = grpc.ssl_channel_credentials(tls.certificate.read_bytes())
    flags = [*GRPC, "--token-env", "SECRET", "--tls-cert", tls.certificate, "--tls-key", tls.key]
    with Server(tmp_path, *flags, env={"SECRET": "s3cret"}) as server:

        def statuses(authorization):
            headers = PROTOBUF | {"Authorization": authorization}
            asked = [("/healthz", None), ("/metrics", None), ("/v1/traces", encoded(chat())), ("/api/report?x", None)]
            with grpc.secure_channel(server.grpc, credentials) as channel:
                code = channel.unary_unary(EXPORT).future(b"", 60, [("authorization", authorization)]).code()
            return [*(fetch(server.url + path, body, headers, context).status for path, body in asked), code.name]

        for wrong in ("", "Bearer", "Bearer s3cre", "Basic !", "s3cret"):
            assert statuses(wrong) == [200, 401, 401, 401, "UNAUTHENTICATED"]
        assert fetch(f"{server.url}/", context=context).status == 401
        for right in ("Bearer s3cret", f"Basic {b64encode(b'anyone:s3cret').decode()}"):
            assert statuses(right) == [200, 200, 200, 400, "OK"]
    assert "s3cret" not in server.log


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--http", "0.0.0.0:0"], "needs a token"),
        (["--grpc", "[::]:0"], "needs a token"),
        (["--token-env", "NO_SUCH_VARIABLE"], "empty or not set"),
        (["--http", "localhost"], "is not HOST:PORT"),
        (["--forward", "localhost:4318"], "--forward needs http://"),
        (["--http", ":1", "--forward", "http://localhost:1"], "is this server itself"),
        (["--ledger", "notes.txt"], "cannot use notes.txt as a ledger"),
        (["--ledger", "nowhere/ledger.db"], "check the path"),
    ],
)
def test_a_bad_start_says_why(tmp_path, flags, message):
    notes = tmp_path / "notes.txt"
    notes.write_text(text := json.dumps(RATES))
    result = process("serve", "--http", ":0", "--grpc", "off", *flags, text=True)
    assert (result.returncode, notes.read_text()) == (2, text)
    assert message in result.stderr


def test_a_port_in_use_is_an_error(server):
    for flags in (["--http", server.url.removeprefix("http://")], ["--grpc", server.grpc]):
        result = process("serve", "--http", ":0", "--grpc", "off", *flags, text=True)
        assert result.returncode == 2
        assert f"cannot listen on {flags[1]}" in result.stderr
