"""Gemini and Bedrock on a loopback port, for their real clients. Every served request has the same counts."""

import base64
import json
import socket
import struct
import threading
import uuid
from collections import deque
from decimal import Decimal
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from zlib import crc32

GEMINI, CLAUDE, LLAMA = (
    "gemini-2.5-flash",
    "us.anthropic.claude-sonnet-4-5-20250929-v1:0",
    "meta.llama3-8b-instruct-v1:0",
)
RATE = {"input_per_million": 1, "output_per_million": 10, "cache_read_per_million": "0.5"}
CONFIG = {"models": dict.fromkeys((GEMINI, CLAUDE, LLAMA), RATE)}
PRICE = Decimal("0.0018")  # 600 fresh tokens, 400 cached and 100 out

_THOUGHT = {"promptTokenCount": 1000, "cachedContentTokenCount": 400, "thoughtsTokenCount": 30}
_CONVERSED = {"inputTokens": 600, "outputTokens": 100, "totalTokens": 1100, "cacheReadInputTokens": 400}
_CLAUDE = {"input_tokens": 600, "cache_read_input_tokens": 400, "cache_creation_input_tokens": 0}
_METRICS = {"inputTokenCount": 600, "outputTokenCount": 100, "cacheReadInputTokenCount": 400}


class Cloud(ThreadingHTTPServer):
    """`script` takes "refuse", "drop" and "tool", for the next requests."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url, self.script, self.served = f"http://127.0.0.1:{self.server_port}", deque(), 0
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *error):
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        """Clients hang up on purpose."""

    def gemini(self, **options):
        from google import genai

        return genai.Client(api_key="test", http_options={"base_url": self.url, **options})

    def bedrock(self, attempts=1):
        import boto3
        from botocore.config import Config

        session = boto3.Session("test", "test", region_name="us-east-1")
        config = Config(retries={"total_max_attempts": attempts, "mode": "standard"}, defaults_mode="legacy")
        return session.client("bedrock-runtime", endpoint_url=self.url, config=config)


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *arguments):
        pass

    def do_POST(self):
        self.rfile.read(int(self.headers["content-length"]))
        step = self.server.script.popleft() if self.server.script else ""
        if step == "refuse":
            return self._send(429, json.dumps({"message": "slow down", "error": {"code": 429}}).encode())
        if self.path.endswith("countTokens"):
            return self._send(200, b'{"totalTokens": 7}')
        self.server.served += 1
        if step == "drop":
            return self.connection.shutdown(socket.SHUT_RDWR)
        return self._send(200, *(_bedrock(self.path) if self.path.startswith("/model/") else _gemini(self.path, step)))

    def _send(self, status, body, headers=None):
        self.send_response(status)
        common = {"content-length": len(body), "content-type": "application/json", "x-amzn-requestid": uuid.uuid4()}
        for name, value in (common | (headers or {})).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)


def _gemini(path, step):
    head = {"responseId": uuid.uuid4().hex, "modelVersion": GEMINI}
    said = {"functionCall": {"name": "weather", "args": {}}} if step == "tool" else {"text": "ok"}
    content = {"content": {"role": "model", "parts": [said]}}
    first = head | {"candidates": [content], "usageMetadata": _THOUGHT | {"candidatesTokenCount": 5}}
    last = head | {"candidates": [content | {"finishReason": "STOP"}]}
    last["usageMetadata"] = _THOUGHT | {"candidatesTokenCount": 70, "totalTokenCount": 1100}
    if "stream" in path:
        return ("".join(f"data: {json.dumps(each)}\n\n" for each in (first, last)).encode(),)
    return (json.dumps(last).encode(),)


def _bedrock(path):
    message = {"id": f"msg_{uuid.uuid4().hex}", "type": "message", "model": "claude-sonnet-4-5", "content": []}
    if path.endswith("/converse"):
        return (json.dumps({"stopReason": "end_turn", "usage": _CONVERSED}).encode(),)
    if path.endswith("/converse-stream"):
        return (_event("messageStop", {"stopReason": "end_turn"}) + _event("metadata", {"usage": _CONVERSED}),)
    if path.endswith("/invoke"):
        counts = {"input": 600, "output": 100, "cache-read-input": 400}
        body = message | {"usage": _CLAUDE | {"output_tokens": 100}} if "claude" in path else {"generation": "ok"}
        return json.dumps(body).encode(), {f"x-amzn-bedrock-{name}-token-count": each for name, each in counts.items()}
    chunks = [{"generation": "ok"}, {"amazon-bedrock-invocationMetrics": _METRICS}]
    if "claude" in path:
        begun = {"type": "message_start", "message": message | {"usage": _CLAUDE | {"output_tokens": 1}}}
        chunks[:1] = begun, {"type": "message_delta", "usage": {"output_tokens": 100}}
    encoded = (base64.b64encode(json.dumps(each).encode()).decode() for each in chunks)
    return (b"".join(_event("chunk", {"bytes": each}) for each in encoded),)


def _event(kind, payload):
    """In AWS's event stream framing."""
    pairs = {b":event-type": kind.encode(), b":message-type": b"event"}
    headers = b"".join(
        bytes([len(name)]) + name + struct.pack(">BH", 7, len(each)) + each for name, each in pairs.items()
    )
    body = json.dumps(payload).encode()
    prelude = struct.pack(">II", 16 + len(headers) + len(body), len(headers))
    frame = prelude + struct.pack(">I", crc32(prelude)) + headers + body
    return frame + struct.pack(">I", crc32(frame))
