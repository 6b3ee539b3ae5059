"""Deadlines, size limits, proxies and keys, for every kind of request."""

import base64
import gzip
import socket
import time
from pathlib import Path

import pytest

from tests.support.evals import OK, RATE, endpoint, questions, report, run, write_suite

KEY = "made-up-0123456789abcdefghij"
KINDS = ["http", "openai-compatible", "anthropic", "gemini"]


def target(kind, url, **more):
    own = {"url": url + "/?q={{input}}"} if kind == "http" else {"url": url, "model": "m", "cost": RATE}
    return {"type": kind, "max_retries": 0, **own, **more}


def failure(kind, url, *options, **more):
    write_suite(questions(1), target=target(kind, url, **more))
    found = report(*options, code=1)
    return found["cases"][0]["reasons"][0], found["cost"]


@pytest.fixture
def closed_port():
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{held.getsockname()[1]}"


@pytest.fixture(autouse=True)
def no_proxy_of_the_developers(monkeypatch):
    for name in ("http_proxy", "https_proxy", "all_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("start", [OK + b"\r\n", OK + b"X-Wait: "], ids=["body", "headers"])
def test_a_reply_that_trickles_for_ever_meets_the_deadline_and_may_be_billed(kind, start):
    def trickle():
        yield start
        while True:
            yield b" "
            time.sleep(0.02)

    with endpoint(trickle) as server:
        reason, cost = failure(kind, server.url, timeout_seconds=0.5)
    assert "did not answer within 0.5 s" in reason
    assert (cost["unpriced_calls"], cost["complete"]) == (int(kind != "http"), False)


@pytest.mark.parametrize(("kind", "is_packed"), [("http", False), ("anthropic", False), ("gemini", True)])
def test_a_reply_has_a_size_limit_and_is_not_asked_for_again(kind, is_packed):
    def flood():
        yield OK + b"Content-Encoding: gzip\r\n" * is_packed + b"\r\n"
        yield (gzip.compress if is_packed else bytes)(b" " * (65 << 20))

    with endpoint(flood) as server:
        reason, cost = failure(kind, server.url, max_retries=2)
    assert (reason, len(server.requests), cost["complete"]) == ("the reply is over the limit of 64 MiB", 1, False)


@pytest.mark.parametrize("kind", KINDS[1:])
def test_only_a_request_that_may_have_been_served_is_unpriced(kind, closed_port):
    def counts(cost):
        return cost["failed_calls"], cost["unpriced_calls"]

    assert counts(failure(kind, closed_port)[1]) == (1, 0)
    with endpoint(lambda: [b"HTTP/1.1 400 Bad\r\n\r\nthe timeout was cancelled"]) as server:
        assert counts(failure(kind, server.url)[1]) == (1, 0)
    for said in (b"", OK + b"Content-Length: 99\r\n\r\n{", OK + b"\r\n<html>", OK + b"\r\n[]", OK + b"\r\n{}"):
        with endpoint(lambda said=said: [said]) as server:
            assert counts(failure(kind, server.url)[1]) == (0, 1), said


@pytest.mark.parametrize("method", ["GET", "PUT"])
def test_a_dropped_request_is_repeated_only_as_the_suite_says(method):
    with endpoint(list) as server:
        failure("http", server.url, method=method)
    assert len(server.requests) == 1


@pytest.mark.parametrize("variable", ["HTTP_PROXY", "all_proxy"])
def test_the_environments_proxy_is_used_unless_the_host_is_exempt(monkeypatch, closed_port, variable):
    with endpoint("ok") as proxy:
        monkeypatch.setenv(variable, proxy.url.replace("http://", "me:secret@"))
        write_suite(questions(1), target=target("http", closed_port))
        report()
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        report(code=1)
    (request,) = proxy.requests
    assert request.line == f"POST {closed_port}/?q=question%200"
    assert request.headers["proxy-authorization"] == "Basic " + base64.b64encode(b"me:secret").decode()


def test_a_proxy_that_refuses_costs_nothing_and_keeps_its_password(monkeypatch, closed_port):
    with endpoint(lambda: [b"HTTP/1.1 407 No\r\n\r\n"]) as proxy:
        monkeypatch.setenv("HTTPS_PROXY", proxy.url.replace("//", f"//me:{KEY}@"))
        reason, cost = failure("anthropic", closed_port.replace("http", "https"))
    assert (reason, cost["unpriced_calls"]) == ("no answer from 127.0.0.1: the proxy answered 407", 0)


def test_passwords_in_netrc_are_not_sent(monkeypatch):
    Path("netrc").write_text("default login me password secret")
    monkeypatch.setenv("NETRC", str(Path("netrc").absolute()))
    with endpoint("ok") as server:
        write_suite(questions(1), target=target("http", server.url))
        report()
    assert "authorization" not in server.requests[0].headers


def test_a_base_url_keeps_its_query_and_password_and_neither_is_quoted(monkeypatch):
    monkeypatch.setenv("MY_KEY", "other")
    with endpoint(lambda: [b"HTTP/1.1 401 No\r\n\r\npass-word-1 or query-key-2"]) as server:
        url = server.url.replace("//", "//me:pass-word-1@") + "/v1/?key=query-key-2"
        reason, _ = failure("openai-compatible", url, api_key_env="MY_KEY")
    assert reason == "the endpoint answered 401: [redacted] or [redacted]"
    assert server.requests[0].line == "POST /v1/chat/completions?key=query-key-2"
    assert server.requests[0].headers["authorization"] == "Basic " + base64.b64encode(b"me:pass-word-1").decode()


@pytest.mark.parametrize("pasted", [KEY, "AKIAMADEUPMADEUPMADE", "gsk_MadeUp0123456789", "A1B2_C3D4_E5F6", [KEY]])
@pytest.mark.parametrize(("cache", "code"), [("off", 2), ("auto", 1)])
def test_a_key_pasted_into_api_key_env_is_never_printed(closed_port, pasted, cache, code):
    write_suite(questions(1), target=target("openai-compatible", closed_port, api_key_env=pasted))
    done = run("--cache", cache, "--format", "json")
    assert done.exit_code == (2 if isinstance(pasted, list) else code)
    assert "such as OPENAI_API_KEY" in done.output
    assert "".join(pasted) not in done.output


@pytest.mark.parametrize("typed", ["api_key_env:{}", "api_key_env {}", "api_key_env={}", "api_key_env: NAME, {}"])
def test_a_key_that_is_pasted_with_a_typo_is_not_printed(typed):
    write_suite(questions(1), target=target("anthropic", "http://127.0.0.1:1", mark=1))
    pasted = typed.format("sk-made-up-Abcd0123")
    Path("evals.yaml").write_text(f"targets:\n  a: {{type: anthropic, model: m, {pasted}}}\ndatasets: [{{file: x}}]\n")
    done = run()
    assert (done.exit_code, "Abcd" in done.stderr, "looks like a secret" in done.stderr) == (2, False, True)
