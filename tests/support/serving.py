"""A real `otelcost serve` process, and things to send to it and receive from it."""

import http.client
import json
import os
import re
import ssl
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from prometheus_client.parser import text_string_to_metric_families

from otelcost.live.exports import Export
from otelcost.live.transcode import as_protobuf
from tests.support.spans import RATES, request
from tests.support.tools import COMMAND

EXPORTING = [sys.executable, str(Path(__file__).with_name("exporting.py"))]
PROTOBUF = {"Content-Type": "application/x-protobuf"}
JSON = {"Content-Type": "application/json"}
GRPC = ("--grpc", ":0")  # off unless asked for, as it slows the start
EXPORT = "/opentelemetry.proto.collector.trace.v1.TraceService/Export"


class Reply(NamedTuple):
    status: int
    headers: http.client.HTTPMessage
    body: bytes


class Post(NamedTuple):
    path: str
    headers: http.client.HTTPMessage
    body: bytes


def fetch(url, body=None, headers=None, context=None):
    parts = urlsplit(url)
    if context:
        connection = http.client.HTTPSConnection(parts.netloc, timeout=60, context=context)
    else:
        connection = http.client.HTTPConnection(parts.netloc, timeout=60)
    try:
        connection.request("GET" if body is None else "POST", url.partition(parts.netloc)[2], body, headers or {})
        response = connection.getresponse()
        return Reply(response.status, response.headers, response.read())
    finally:
        connection.close()


def encoded(*spans):
    return as_protobuf(Export(json.dumps(request(spans)).encode(), is_json=True))


def eventually(check, seconds=60):
    deadline = time.monotonic() + seconds
    while not (found := check()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
    return found


class Server:
    def __init__(self, folder, *args, config=RATES, env=None, **options):
        self.ledger, self.config, self._log = folder / "ledger.db", folder / "rates.yaml", folder / "serve.log"
        self.configure(config)
        command = [*COMMAND, "serve", "--ledger", self.ledger, "--config", self.config, "--http", ":0", "--grpc", "off"]
        with self._log.open("w") as log:
            self.process = subprocess.Popen([*command, *args], stderr=log, env=os.environ | (env or {}), **options)
        eventually(lambda: "ready:" in self.log or self.process.poll() is not None)
        assert self.process.poll() is None, self.log
        self.url = re.search(r"HTTP on (\S+)", self.log)[1]
        self.grpc = "".join(re.findall(r"gRPC on (\S+)", self.log))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()
        assert "Traceback" not in self.log, self.log

    @property
    def log(self):
        return self._log.read_text()

    def configure(self, config):
        self.config.write_text(config if isinstance(config, str) else json.dumps(config))

    def stop(self):
        self.process.terminate()
        return self.process.wait(60)

    def send(self, *spans):
        return fetch(f"{self.url}/v1/traces", encoded(*spans), PROTOBUF)

    def report(self, query=""):
        return json.loads(fetch(f"{self.url}/api/report?{query}").body)

    def samples(self, name):
        families = text_string_to_metric_families(fetch(f"{self.url}/metrics").body.decode())
        return [each for family in families for each in family.samples if each.name == name]

    def metric(self, name, **labels):
        """The sum of the series that have these labels, or None if there are none."""
        values = [each.value for each in self.samples(name) if labels.items() <= each.labels.items()]
        return sum(values) if values else None


class Listener:
    """An HTTP server that keeps what it accepts: a tracing backend, or a webhook."""

    def __init__(self, tls=None):
        self.accepted = []
        self.status, self.reply = 200, b""
        self.is_awake = threading.Event()
        self.is_awake.set()
        listener = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = self.rfile.read(int(self.headers["Content-Length"]))
                status = listener.status
                listener.is_awake.wait()
                if status == 200:
                    listener.accepted.append(Post(self.path, self.headers, body))
                self.send_response(status)
                self.send_header("Content-Length", str(len(listener.reply)))
                self.send_header("Retry-After", "2")
                self.end_headers()
                self.wfile.write(listener.reply)

            def log_message(self, *_):
                pass

        class Roomy(ThreadingHTTPServer):
            request_queue_size = 128

        self._server = Roomy(("127.0.0.1", 0), Handler)
        if tls:
            context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
            context.load_cert_chain(*tls)
            self._server.socket = context.wrap_socket(self._server.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.is_awake.set()
        self._server.shutdown()
        self._server.server_close()

    @property
    def bodies(self):
        return [each.body for each in self.accepted]

    def spans(self):
        return [span for body in self.bodies for span in spans_in(body)]


def spans_in(body):
    resources = ExportTraceServiceRequest.FromString(body).resource_spans
    return [span for resource in resources for scope in resource.scope_spans for span in scope.spans]


def stamps(span):
    values = {pair.key: pair.value for pair in span.attributes if pair.key.startswith("otelcost.")}
    return {key.removeprefix("otelcost."): getattr(value, value.WhichOneof("value")) for key, value in values.items()}
