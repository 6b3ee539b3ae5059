"""Spans that the server refuses for good are on record, and nothing that they held is."""

import gzip
import json
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import grpc
import pytest

import otelcost
from otelcost.ledger.reader import LedgerReader
from otelcost.live.exports import MOST_BYTES
from otelcost.live.intake import MOST_REQUESTS
from tests.support.serving import EXPORT, GRPC, JSON, PROTOBUF, Server, encoded, eventually, fetch
from tests.support.spans import RATES, chat, now_call, request
from tests.support.tools import cli

SECRET = "a secret prompt"
BUDGETS = [
    {"name": "all", "limit_usd": 5, "period": "month"},
    {"name": "each", "limit_usd": 1, "period": "day", "by": "user.id"},
]


def losses(server):
    with LedgerReader(server.ledger) as ledger:
        return sum(loss.requests for loss in ledger.losses())


def as_json(*spans):
    return json.dumps(request(spans))


@pytest.mark.parametrize(
    ("path", "body", "headers", "status", "lost"),
    [
        ("/v1/traces", b"\xff" + SECRET.encode(), PROTOBUF, 400, 1),
        ("/v1/traces", f'{{"resourceSpans": "{SECRET}"}}', JSON, 400, 1),
        ("/v1/traces", as_json(chat(), chat(startTimeUnixNano=SECRET)), JSON, 200, 1),
        ("/v1/logs", as_json(chat()), JSON, 404, 1),
        ("/v1/metrics", as_json(chat()), JSON, 404, 1),
        ("/v1/metrics", encoded(chat(traceId="ff" * 16)), PROTOBUF, 404, 1),
        ("/v1/traces", as_json(chat()), {"Content-Type": SECRET}, 415, 1),
        ("/v1/traces", as_json(chat()), JSON | {"Content-Encoding": SECRET}, 415, 1),
        ("/", encoded(chat()), PROTOBUF, 404, 1),
        ("/v1/traces/v1/traces", encoded(chat()), PROTOBUF, 404, 1),
        ("/v1/traces", "test", {"Content-Type": "application/x-www-form-urlencoded"}, 415, 0),
        ("/v1/traces", "test", PROTOBUF, 400, 0),
        ("/v1/traces", '{"hello": 1}', JSON, 400, 0),
        ("/v1/traces", "", {}, 415, 0),
        ("/api/report", '{"by": "user"}', JSON, 404, 0),
        ("/api/v2/spans", '[{"traceId": "1"}]', JSON, 404, 1),
        ("/v1/metrics", b"", PROTOBUF, 200, 0),
        ("/v1/profiles", b"", PROTOBUF, 404, 0),
        ("/v1/traces", encoded(chat()), PROTOBUF | {"Origin": "https://other.example"}, 403, 0),
        ("/healthz", encoded(chat()), PROTOBUF | {"Origin": "https://other.example"}, 403, 0),
        ("/v1/traces", b"", PROTOBUF, 200, 0),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_loss_is_on_record_by_the_time_of_the_answer(server, path, body, headers, status, lost):
    before = losses(server)
    reply = fetch(server.url + path, body, headers)
    assert (reply.status, losses(server) - before) == (status, lost)
    assert "secret" not in server.log + reply.body.decode(errors="replace")


@pytest.mark.parametrize("compression", [None, grpc.Compression.Gzip])
def test_so_is_a_message_that_grpc_itself_refuses(server, compression):
    before = losses(server)
    with grpc.insecure_channel(server.grpc, compression=compression) as channel:
        assert channel.unary_unary(EXPORT).future(bytes(MOST_BYTES + 1), 60).code().name == "RESOURCE_EXHAUSTED"
    eventually(lambda: losses(server) == before + 1)


def test_a_loss_makes_metrics_and_budgets_doubtful(tmp_path):
    with Server(tmp_path, config=RATES | {"budgets": BUDGETS}) as server:
        server.send(chat())
        eventually(lambda: server.metric("otelcost_cost_complete") == 1)
        fetch(f"{server.url}/v1/traces", b"\xff", PROTOBUF)
        eventually(lambda: server.metric("otelcost_alerts_total", kind="unverifiable") == 2)
        assert server.metric("otelcost_cost_complete") == 0
        assert server.metric("otelcost_budget_groups", budget="all", state="unverifiable") == 1
    assert "cannot be verified, as the server refused spans" in server.log


def test_a_loss_concerns_only_the_time_that_it_could_cover(tmp_path):
    with Server(tmp_path) as server:
        server.send(chat())
        assert fetch(f"{server.url}/", encoded(now_call()), PROTOBUF).status == 404
        assert server.report("until=2d")["cost"]["complete"]
        assert not server.report("since=1h")["cost"]["complete"]
        backlog = gzip.compress(encoded(chat()))
        assert fetch(f"{server.url}/", backlog, PROTOBUF | {"Content-Encoding": "gzip"}).status == 404
        assert not server.report("until=2d")["cost"]["complete"]


def test_losses_can_be_cleared_beside_the_server(tmp_path):
    with Server(tmp_path) as server:
        server.send(chat())
        fetch(f"{server.url}/v1/traces", b"\xff", PROTOBUF)
        eventually(lambda: b"refused spans" in fetch(f"{server.url}/").body)
        assert "refused spans" in cli("ledger", "info", server.ledger).stdout.replace("\n" + " " * 16, " ")
        assert cli("ledger", "clear-losses", server.ledger).stdout == "Cleared 1 record of lost spans.\n"
        eventually(lambda: server.metric("otelcost_cost_complete") == 1)
        eventually(lambda: b"refused spans" not in fetch(f"{server.url}/").body)
        assert server.report()["cost"]["complete"]


def test_a_wrong_token_is_shown_and_spoils_nothing(tmp_path):
    right = {"Authorization": "Bearer right"}
    with Server(tmp_path, "--token-env", "TOKEN", env={"TOKEN": "right"}) as server:
        assert fetch(f"{server.url}/v1/traces", encoded(chat()), PROTOBUF | right).status == 200
        assert {server.send(chat()).status for _ in range(30)} == {401}
    found = otelcost.analyze(server.ledger, config=RATES)
    assert found.cost.complete
    assert "refused 30 requests with a missing or wrong token" in found.notes[0]
    assert otelcost.analyze(server.ledger, config=RATES, until="2d").notes == []


def test_a_request_that_is_to_come_again_is_a_doubt_until_it_comes_here_or_to_a_replica(tmp_path, listener):
    listener.is_awake.clear()
    first, second = chat(trace=2), chat(trace=3)
    with Server(tmp_path, "--forward", listener.url, "--forward-timeout", "60") as server:
        with ThreadPoolExecutor(MOST_REQUESTS) as pool:
            for _ in range(MOST_REQUESTS):
                pool.submit(server.send, chat())
            eventually(lambda: server.metric("otelcost_requests_in_flight") == MOST_REQUESTS)
            assert (server.send(first).status, server.send(second).status) == (503, 503)
            listener.is_awake.set()
        assert "asked for 2 requests to be sent again" in server.report()["problems"][0]["message"]
        eventually(lambda: server.metric("otelcost_cost_complete") == 0)
    with Server(tmp_path) as server:
        assert server.send(first).status == 200
        assert "asked for 1 request to be sent again" in server.report()["problems"][0]["message"]
    (other := tmp_path / "other").mkdir()
    with Server(other) as replica:
        assert replica.send(second).status == 200
    both = otelcost.analyze([server.ledger, replica.ledger], config=RATES).cost
    assert (both.calls, both.complete) == (MOST_REQUESTS + 2, True)


@pytest.mark.parametrize("sent", [1, 2_200_000], ids=["at once", "with all the room"])
def test_stalled_senders_lock_nobody_out(tmp_path, sent):
    head = b"POST /v1/traces HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
    with Server(tmp_path, *GRPC) as server, ExitStack() as stack:
        host, port = server.url.removeprefix("http://").split(":")
        for _ in range(MOST_REQUESTS):
            stalled = stack.enter_context(socket.create_connection((host, int(port))))
            stalled.sendall(head + b"Content-Length: 9999999\r\n\r\n" + b" " * sent)
        channel = stack.enter_context(grpc.insecure_channel(server.grpc))
        stack.callback((never := threading.Event()).set)
        streams = [channel.stream_unary(EXPORT).future(iter(never.wait, True), 60) for _ in range(MOST_REQUESTS + 8)]
        time.sleep(2.5)
        large = chat(more={"gen_ai.input.messages": "x" * 5_000_000})
        assert server.send(large).status == 200
        assert channel.unary_unary(EXPORT).future(encoded(chat()), 60).code() is grpc.StatusCode.OK
        eventually(lambda: all(each.done() for each in streams))
        cost = server.report()["cost"]
        assert (cost["calls"], cost["complete"]) == (2, True)


def test_a_loss_makes_every_report_a_floor_until_a_later_start(tmp_path):
    with Server(tmp_path) as server:
        server.send(chat(), chat(at=(10**9, 10**9 + 1)))
        assert server.report()["cost"]["complete"]
        fetch(f"{server.url}/v1/traces", b"\xff", PROTOBUF)
        report = server.report()
        eventually(lambda: b"the server refused spans in 1 request" in fetch(f"{server.url}/").body)
    assert not report["cost"]["complete"]
    gate = ["analyze", server.ledger, "--config", server.config, "--budget-usd", 5]
    assert cli(*gate).exit_code == 2
    since = report["problems"][0]["message"].partition("--since ")[2].split()[0]
    assert cli(*gate, "--since", since).exit_code == 0
