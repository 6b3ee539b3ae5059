import gzip
import json
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import grpc
import pytest
from google.rpc.error_details_pb2 import DebugInfo, RetryInfo
from google.rpc.status_pb2 import Status
from hypothesis import given
from hypothesis import strategies as st

import otelcost
from benchmarks.otlp import key_values, to_message
from otelcost.config.settings import load_config
from otelcost.ledger import rows
from otelcost.ledger.writer import LedgerWriter
from otelcost.live import stamp_attributes
from otelcost.live.exports import Receipt
from otelcost.live.replies import GRPC_SERVICES, acceptance
from otelcost.live.stamps import Stamper
from otelcost.pricing.pricer import Pricer
from tests.support.ledgers import CAPTURES, row_of
from tests.support.serving import EXPORT, GRPC, JSON, PROTOBUF, Listener, Server, encoded, fetch, spans_in, stamps
from tests.support.spans import RATES, agent, chat, read_spans, request, span
from tests.support.tools import RATES_FILE

UNKNOWN_FIELD = b"\xfa\x3f\x06future"  # field 1023
CONFIG = load_config(RATES_FILE)


def stamped(path, *requests, config=CONFIG):
    """Each request's bytes as they would be forwarded."""
    pricer, bodies = Pricer(load_config(config).rates()), []
    with (
        closing(LedgerWriter(path, durable=False)) as writer,
        closing(Stamper(path, writer.last_id, pricer)) as stamper,
    ):
        for spans in requests:
            traces = rows.unpack((row := row_of(spans)).data)
            (batch,) = writer.append([row._replace(replies=rows.reply_keys(traces))])
            bodies.append(stamp_attributes.apply(stamper.stamps(traces, batch), encoded(*spans)))
    return bodies


def dollars(*bodies):
    return sum(stamps(span).get("cost_usd", 0) for body in bodies for span in spans_in(body))


@pytest.mark.parametrize("capture", CAPTURES, ids=lambda path: path.parent.name)
def test_stamps_sum_to_the_bill_and_leave_it_as_it_was(tmp_path, capture):
    (body,) = stamped(tmp_path / "a.db", read_spans(capture))
    report = otelcost.analyze(capture, config=CONFIG)
    assert dollars(body) == pytest.approx(float(report.cost.total_usd), rel=1e-12)
    calls = otelcost.analyze(capture, config=CONFIG, by="call").groups
    further = sum("+" in each.key["call"] for each in calls)  # a span whose reply lists several has one class
    assert (
        sum("class" in stamps(span) for span in spans_in(body)) + further
        == report.cost.calls + report.cost.failed_calls
    )
    (tmp_path / "out.pb").write_bytes(body)
    assert otelcost.analyze(tmp_path / "out.pb", config=CONFIG) == report


def test_a_late_parent_is_no_call_and_resends_get_the_same_stamps_however_batched(tmp_path):
    wrapper = agent(2000, 200)
    one, two = chat(parent=wrapper, at=(5, 6)), chat(parent=wrapper)
    inner = chat(parent=two, scope="sdk")
    first = stamped(tmp_path / "a.db", [one], [inner], [two, wrapper], config=RATES)
    assert [dollars(body) for body in first] == [0.003, 0.003, 0]
    assert stamped(tmp_path / "a.db", [one], [inner], [two, wrapper], config=RATES) == first
    spans = [one, inner, two, wrapper]
    random.Random(1).shuffle(spans)
    (again,) = stamped(tmp_path / "a.db", spans, config=RATES)
    assert {span.span_id: span for span in spans_in(again)} == {
        span.span_id: span for body in first for span in spans_in(body)
    }


def test_a_wrapper_that_came_first_has_paid_for_its_calls_up_to_its_own_cost(tmp_path):
    wrapper = agent(1500, 150)
    requests = [[wrapper], [chat(parent=wrapper)], [chat(parent=wrapper, at=(5, 6))]]
    bodies = stamped(tmp_path / "a.db", *requests, config=RATES)
    call = {"class": "derived", "rate": "gpt-4o"}
    covered = call | {"charged_to": wrapper["span"]["spanId"]}
    found = [stamps(each) for body in bodies for each in spans_in(body)]
    assert found == [call | {"cost_usd": 0.0045}, covered, covered | {"cost_usd": 0.0015}]
    assert stamped(tmp_path / "a.db", *requests, config=RATES) == bodies


@given(st.randoms(use_true_random=False))
def test_nested_wrappers_and_their_calls_sum_to_the_bill_in_any_order_after_the_root(tmp_path, shuffler):
    (tmp_path / "a.db").unlink(missing_ok=True)
    outer = agent(7000, 700)
    inner = agent(3000, 300, parent=outer, at=(1, 50))
    spans = [chat(1000, 100, parent=inner, at=(2, 3)), chat(2000, 200, parent=inner, at=(4, 5))]
    spans.append(chat(4000, 400, parent=outer, at=(60, 61)))
    shuffler.shuffle(spans)
    requests = [[outer], [inner], *([each] for each in spans), [shuffler.choice(spans)]]
    *bodies, resend = stamped(tmp_path / "a.db", *requests, config=RATES)
    assert dollars(*bodies) == pytest.approx(0.021)
    assert resend in bodies


def test_a_stamp_that_turns_out_too_high_or_too_low_is_corrected_on_the_span_that_shows_it(tmp_path):
    wrapper = agent(1000, 100)
    link = span(parent=wrapper)
    cached = chat(parent=link, more={"gen_ai.usage.cache_read.input_tokens": 800}, at=(100, 101))
    bodies = stamped(tmp_path / "a.db", [wrapper], [cached], [link], config=RATES)
    assert [dollars(body) for body in bodies] == [0.003, 0.0022, -0.003]
    assert stamps(spans_in(bodies[2])[0]) == {"cost_usd": -0.003, "correction_usd": -0.003}


def test_stamps_say_where_the_bill_may_differ(tmp_path):
    wrapper = agent(9000, 900, trace=2)
    written = chat(more={"gen_ai.usage.cache_creation.input_tokens": 500})
    read = chat(model="gpt-4o-mini", more={"gen_ai.usage.cache_read.input_tokens": 500}, parent=wrapper)
    (body,) = stamped(tmp_path / "a.db", [written, read, wrapper], config=RATES)
    assert [stamps(each) for each in spans_in(body)] == [
        {"class": "derived", "rate": "gpt-4o", "cost_usd": 0.003, "high_usd": 0.0045, "complete": False},
        {"class": "derived", "rate": "gpt-4o-mini", "cost_usd": 0.0014, "low_usd": 0.0009},
        {"complete": False},
    ]


def test_copies_with_one_response_id_are_stamped_once_across_traces_and_requests(tmp_path):
    copies = [[chat(id="chatcmpl-a1b2c3d4", trace=at, scope=f"library{at}")] for at in (1, 2, 3)]
    others = [[chat(2000, 200, id="chatcmpl-a1b2c3d4", trace=4)], [chat(id="chatcmpl-e5f6a7b8", trace=5, at=(7, 8))]]
    bodies = stamped(tmp_path / "a.db", *copies, *others, copies[1], config=RATES)
    assert [dollars(body) for body in bodies] == [0.003, 0, 0, 0.006, 0.003, 0]


@pytest.mark.parametrize(
    "key",
    [
        "cost_usd",
        "low_usd",
        "high_usd",
        "class",
        "complete",
        "rate",
        "reason",
        "estimate",
        "charged_to",
        "correction_usd",
    ],
)
def test_no_stamp_that_a_sender_wrote_goes_on_wherever_it_was(tmp_path, key):
    forged = {f"otelcost.{key}": 9.0}
    holder = {"attributes": key_values(forged)}
    sent = span(attributes=forged | {"otelcost.role": "judge"}, events=[holder], links=[holder])
    (body,) = stamped(tmp_path / "a.db", [sent | {"resource": holder, "scope": holder}])
    assert body.count(b"otelcost.") == body.count(b"otelcost.role") == 1


def test_an_unpriced_call_has_a_reason_and_no_dollars_even_if_it_came_with_some(tmp_path):
    forged = {"otelcost.cost_usd": 9.0, "otelcost.class": "derived"}
    (body,) = stamped(tmp_path / "a.db", [chat(model="unheard-of", more=forged), chat(more=forged)], config=RATES)
    assert [stamps(span) for span in spans_in(body)] == [
        {"class": "unpriced", "reason": "no_rate"},
        {"class": "derived", "cost_usd": 0.003, "rate": "gpt-4o"},
    ]


def test_over_http_fields_and_headers_survive_and_failures_go_back_to_the_sender(tmp_path, listener):
    flags = ["--forward", listener.url, "--forward-header", "x-team=ml", "--forward-timeout", "60", "--forward-gzip"]
    with Server(tmp_path, *flags, env={"OTELCOST_FORWARD_HEADERS": "Authorization=Bearer%20key"}) as server:
        call = chat(links=[{"traceId": "ab" * 16, "spanId": "cd" * 8}], events=[{"name": "first token"}])
        assert fetch(f"{server.url}/v1/traces", encoded(call) + UNKNOWN_FIELD, PROTOBUF).status == 200
        assert fetch(f"{server.url}/v1/traces", json.dumps(request([call])), JSON).status == 200
        from_protobuf, from_json = map(gzip.decompress, listener.bodies)
        assert from_protobuf == from_json + UNKNOWN_FIELD
        (sent,) = spans_in(from_json)
        del sent.attributes[-3:]
        assert [sent] == spans_in(to_message(request([call])).SerializeToString())
        assert (listener.accepted[0].headers["x-team"], listener.accepted[0].headers["Authorization"]) == (
            "ml",
            "Bearer key",
        )

        listener.reply = (partial := acceptance(Receipt(1, "too old")).SerializeToString())
        assert server.send(call).body == partial
        for listener.status, answer in ((429, (503, "2")), (502, (503, "2")), (400, (424, None)), (302, (424, None))):
            reply = server.send(call)
            assert (reply.status, reply.headers["Retry-After"]) == answer
        listener.status, listener.reply = 401, Status(message="no such key").SerializeToString()
        assert b"no such ***" in server.send(call).body
        unfit = json.dumps(request([chat(events=[{"timeUnixNano": "a secret prompt"}])]))
        assert fetch(f"{server.url}/v1/traces", unfit, JSON).status == 400
        assert "secret" not in server.log
    assert otelcost.analyze(server.ledger, config=RATES).cost.calls == 1


def test_a_slow_downstream_is_retryable(tmp_path, listener):
    listener.is_awake.clear()
    with Server(tmp_path, "--forward", listener.url, "--forward-timeout", "0.1") as server:
        assert server.send(chat()).status == 503


def test_over_grpc_through_a_downstream_that_goes_down(tmp_path):
    (folder := tmp_path / "next").mkdir()
    with (
        Listener() as backend,
        Server(folder, *GRPC, "--forward", backend.url, "--token-env", "KEY", env={"KEY": "k"}) as following,
        Server(
            tmp_path, "--forward", f"grpc://{following.grpc}", "--forward-header", "Authorization=Bearer k"
        ) as first,
    ):
        assert first.send(chat()).status == 200
        assert [len(span.attributes) for span in backend.spans()] == [4 + 3]
        for backend.status, status in ((400, 424), (503, 503)):
            assert first.send(chat()).status == status
        backend.__exit__()
        assert first.send(chat()).status == 503
        following.stop()
        assert first.send(chat()).status == 503


def test_over_tls_only_to_a_certificate_that_is_trusted(tmp_path, tls):
    trust = dict.fromkeys(("SSL_CERT_FILE", "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH"), str(tls.certificate))
    serving = [*GRPC, "--tls-cert", tls.certificate, "--tls-key", tls.key]
    (folder := tmp_path / "next").mkdir()
    with Listener(tls) as backend, Server(folder, *serving, "--forward", backend.url, env=trust) as following:
        secure = f"grpcs://{following.grpc}"
        for url, env, status in ((secure, trust, 200), (secure, {}, 503), (backend.url, {}, 503)):
            with Server(tmp_path, "--forward", url, env=env) as first:
                reply = first.send(chat())
            assert reply.status == status
            assert status == 200 or b"certificate" in reply.body.lower()
        assert [stamps(each)["cost_usd"] for each in backend.spans()] == [0.003]


DETAILS, HINT = "grpc-status-details-bin", "google.rpc.retryinfo-bin"
NOON = {"Date": "Sun, 06 Nov 1994 12:00:00 GMT"}


def hint(seconds, nanos=0):
    return RetryInfo(retry_delay={"seconds": seconds, "nanos": nanos})


def status_with(*details):
    status = Status(message="busy")
    for each in details:
        status.details.add().Pack(each)
    return status.SerializeToString()


def waits_asked_of_senders(server):
    """The seconds in each place where a sender may look for them, over HTTP and over gRPC."""
    reply = server.send(chat())
    with grpc.insecure_channel(server.grpc) as channel, pytest.raises(grpc.RpcError) as refusal:
        channel.unary_unary(EXPORT)(encoded(chat()), timeout=30)
    assert (reply.status, refusal.value.code()) == (503, grpc.StatusCode.UNAVAILABLE)
    trailers = dict(refusal.value.trailing_metadata())
    hints = [trailers[HINT], *(Status.FromString(each).details[0].value for each in (reply.body, trailers[DETAILS]))]
    return {int(reply.headers["Retry-After"]), *(RetryInfo.FromString(each).retry_delay.seconds for each in hints)}


@pytest.fixture(scope="module")
def busy_http(tmp_path_factory):
    """A server whose downstream answers 429, with the headers and body that a test sets."""
    busy = SimpleNamespace()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            self.send_response_only(429)
            for name, value in busy.headers.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(busy.body[:3])
            time.sleep(0.02)  # so that the body comes in two packets
            self.wfile.write(busy.body[3:])

    with HTTPServer(("127.0.0.1", 0), Handler) as downstream:
        threading.Thread(target=downstream.serve_forever, args=(0.02,), daemon=True).start()
        url = f"http://127.0.0.1:{downstream.server_port}"
        with Server(tmp_path_factory.mktemp("http"), *GRPC, "--forward", url, env={"TZ": "EST5"}) as busy.server:
            yield busy
        downstream.shutdown()


@pytest.fixture(scope="module")
def busy_grpc(tmp_path_factory):
    """A server whose downstream refuses, with the code and trailers that a test sets."""
    busy = SimpleNamespace()

    def export(_, context):
        context.set_trailing_metadata(tuple(busy.trailers.items()))
        context.abort(grpc.StatusCode[busy.code], "busy")

    methods = {"Export": grpc.unary_unary_rpc_method_handler(export)}
    handler = grpc.method_handlers_generic_handler(GRPC_SERVICES["traces"], methods)
    downstream = grpc.server(ThreadPoolExecutor(1), [handler])
    url = f"grpc://127.0.0.1:{downstream.add_insecure_port('127.0.0.1:0')}"
    downstream.start()
    with Server(tmp_path_factory.mktemp("grpc"), *GRPC, "--forward", url) as busy.server:
        yield busy
    downstream.stop(None).wait()


@pytest.mark.parametrize(
    ("headers", "body", "seconds"),
    [
        pytest.param({"Retry-After": "17"}, b"<html>Busy</html>", 17, id="seconds"),
        pytest.param(NOON | {"Retry-After": "Sun, 06 Nov 1994 12:01:30 GMT"}, b"", 90, id="date"),
        pytest.param(NOON | {"Retry-After": "Sunday, 06-Nov-94 12:01:30 GMT"}, b"", 90, id="rfc 850 date"),
        pytest.param(NOON | {"Retry-After": "Sun Nov  6 12:01:30 1994"}, b"", 90, id="date with no zone"),
        pytest.param({}, status_with(DebugInfo(), hint(7, 1)), 8, id="body"),
        pytest.param({"Retry-After": "5"}, status_with(hint(40)), 40, id="longer body"),
        pytest.param({"Retry-After": "50"}, status_with(hint(40)), 50, id="longer header"),
        pytest.param({"Retry-After": "9" * 5000}, b"", 86400, id="endless"),
        pytest.param(NOON | {"Retry-After": "Sun, 06 Nov 1994 11:00:00 GMT"}, b"", 1, id="past"),
        pytest.param({"Retry-After": "Sun, 99 Nov 1994 12:00:00 GMT"}, b"\xff", 1, id="unreadable"),
    ],
)
def test_the_wait_that_an_http_downstream_asks_for_reaches_senders(busy_http, headers, body, seconds):
    busy_http.headers, busy_http.body = headers, body
    assert waits_asked_of_senders(busy_http.server) == {seconds}


def test_a_date_is_read_by_our_clock_if_the_downstream_does_not_give_its_own(busy_http):
    busy_http.headers, busy_http.body = {"Retry-After": formatdate(time.time() + 600, usegmt=True)}, b""
    assert waits_asked_of_senders(busy_http.server) <= set(range(540, 601))


@pytest.mark.parametrize(
    ("code", "trailers", "seconds"),
    [
        pytest.param("UNAVAILABLE", {DETAILS: status_with(DebugInfo(), hint(30))}, 30, id="details"),
        pytest.param("UNAVAILABLE", {HINT: hint(2, 500_000_000).SerializeToString()}, 3, id="key"),
        pytest.param("RESOURCE_EXHAUSTED", {DETAILS: status_with(hint(30))}, 30, id="exhausted, details"),
        pytest.param("RESOURCE_EXHAUSTED", {HINT: hint(12).SerializeToString()}, 12, id="exhausted, key"),
        pytest.param("RESOURCE_EXHAUSTED", {DETAILS: status_with(RetryInfo())}, 1, id="exhausted, no delay"),
        pytest.param("UNAVAILABLE", {DETAILS: status_with(hint(-5))}, 1, id="negative"),
        pytest.param("UNAVAILABLE", {DETAILS: b"\xff", HINT: b"\xff"}, 1, id="unreadable"),
    ],
)
def test_the_wait_that_a_grpc_downstream_asks_for_reaches_senders(busy_grpc, code, trailers, seconds):
    busy_grpc.code, busy_grpc.trailers = code, trailers
    assert waits_asked_of_senders(busy_grpc.server) == {seconds}


@pytest.mark.parametrize(
    ("code", "detail"), [("RESOURCE_EXHAUSTED", DebugInfo(detail="no RetryInfo")), ("INVALID_ARGUMENT", hint(30))]
)
def test_a_lasting_grpc_refusal_asks_for_no_retry(busy_grpc, code, detail):
    busy_grpc.code, busy_grpc.trailers = code, {DETAILS: status_with(detail)}
    reply = busy_grpc.server.send(chat())
    assert (reply.status, reply.headers["Retry-After"]) == (424, None)
