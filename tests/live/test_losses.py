"""Spans that the server refuses for good are on record, and nothing that they held is."""

import json
import time

import grpc
import pytest

from otelcost.ledger.reader import LedgerReader
from otelcost.ledger.writer import LedgerWriter
from otelcost.live.exports import MOST_BYTES
from tests.support.serving import EXPORT, JSON, PROTOBUF, Server, encoded, eventually, fetch
from tests.support.spans import RATES, SECOND, chat, request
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
        ("/v1/traces", as_json(chat()), {"Content-Type": SECRET}, 415, 1),
        ("/v1/traces", as_json(chat()), JSON | {"Content-Encoding": SECRET}, 415, 1),
        ("/", encoded(chat()), PROTOBUF, 404, 1),
        ("/v1/traces/v1/traces", encoded(chat()), PROTOBUF, 404, 1),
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


def test_a_loss_concerns_no_later_range_and_ends_with_retention(tmp_path):
    writer = LedgerWriter(tmp_path / "a.db", durable=False)
    writer.note_loss("too large")
    with LedgerReader(tmp_path / "a.db") as ledger:
        (loss,) = ledger.losses()
        assert ledger.losses(loss.latest * SECOND + 1) == [loss]
        assert ledger.losses((loss.latest + 1) * SECOND) == []
        list(writer.prune(time.time() + 1))
        assert ledger.losses() == []
    writer.close()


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
