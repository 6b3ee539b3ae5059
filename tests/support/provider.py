"""A model provider on a loopback port that keeps its own bill, with none of otelcost's arithmetic.

    with Provider() as provider:
        provider.script(Reply(text="yes", input=100, output=5), Reply(status=500))
        provider.openai().chat.completions.create(model="gpt-4o-mini", messages=[...])
        assert provider.bill == ...

Replies come from the script, then from `provider.answer(request)`, which a test may replace.
`CONFIG` declares the same prices to otelcost.
"""

import json
import socket
import threading
import time
import uuid
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from decimal import Decimal
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

GPT, JUDGE, CLAUDE, EMBEDDER = "gpt-4o-mini", "gpt-4o", "claude-sonnet-4-5", "text-embedding-3-small"
UNLISTED = "house-model"  # billed, but missing from CONFIG

PRICES = {  # dollars per million tokens
    GPT: {"input": "0.15", "output": "0.60", "cache_read": "0.075"},
    JUDGE: {"input": "2.50", "output": "10", "cache_read": "1.25"},
    CLAUDE: {"input": "3", "output": "15", "cache_read": "0.30", "cache_write": "3.75", "cache_write_1h": "6"},
    EMBEDDER: {"input": "0.02"},
}
_OTHER_PRICES = {"input": "1", "output": "2", "cache_read": "1"}
_TIERS = {"flex": Decimal("0.5"), "batch": Decimal("0.5"), "priority": Decimal(2)}
_SEARCH = Decimal("0.01")


def _declared(prices):
    rate = {f"{bucket}_per_million": price for bucket, price in prices.items()}
    if "output" not in prices:
        return rate
    tiers = {
        tier: {f"{bucket}_per_million": str(Decimal(prices[bucket]) * factor) for bucket in ("input", "output")}
        for tier, factor in _TIERS.items()
    }
    return {**rate, "web_search_per_thousand": str(_SEARCH * 1000), "tiers": tiers}


CONFIG = {"models": {model: _declared(prices) for model, prices in PRICES.items()}}


@dataclass
class Reply:
    text: str = "ok"
    input: int = 1000  # includes the cache
    output: int = 100  # includes reasoning
    cache_read: int = 0
    cache_write: int = 0
    cache_write_1h: int = 0  # part of cache_write
    reasoning: int = 0
    searches: int = 0
    tier: str = ""
    more_usage: dict = field(default_factory=dict)  # further fields of Anthropic's usage object, which it does not bill
    cost: float | None = None  # charged instead of the list price, and sent as OpenRouter does
    tool_calls: list[tuple[str, dict]] = field(default_factory=list)  # chat and messages, not streamed
    embedding: list[float] | Callable[[str], list[float]] = (1.0, 0.0, 0.0)
    status: int = 200  # anything else is a refusal, and free
    headers: dict[str, str] = field(default_factory=dict)
    usage: bool = True  # False leaves the counts out, though the call is billed
    broken: bool = False  # the connection drops after the first words, though the call is billed
    delay: float = 0
    hold: threading.Event | None = None  # the reply waits for this


class Request(NamedTuple):
    path: str
    headers: dict[str, str]  # names in lower case
    body: dict


class Charge(NamedTuple):
    model: str
    usd: Decimal
    input: int
    output: int


class Provider:
    def __init__(self, answer=None):
        self.answer = answer or (lambda request: Reply())
        self.requests = []
        self.charges = []
        self._script = deque()
        self._lock = threading.Lock()
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.provider = self
        self.root = f"http://127.0.0.1:{self._server.server_port}"
        self.url = f"{self.root}/v1"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *error):
        self._server.shutdown()
        self._server.server_close()

    @property
    def bill(self):
        return sum((charge.usd for charge in self.charges), Decimal(0))

    def script(self, *replies):
        self._script.extend(replies)

    def wait_for(self, requests):
        deadline = time.monotonic() + 30
        while len(self.requests) < requests:
            assert time.monotonic() < deadline, f"only {len(self.requests)} of {requests} requests came"
            time.sleep(0.002)

    def openai(self, *, asynchronous=False, **options):
        import openai

        client = openai.AsyncOpenAI if asynchronous else openai.OpenAI
        return client(**{"base_url": self.url, "api_key": "test", "max_retries": 0, **options})

    def anthropic(self, *, asynchronous=False, **options):
        import anthropic

        client = anthropic.AsyncAnthropic if asynchronous else anthropic.Anthropic
        return client(**{"base_url": self.root, "api_key": "test", "max_retries": 0, **options})

    def _serve(self, request):
        with self._lock:
            reply = self._script.popleft() if self._script else None
            self.requests.append(request)
        reply = reply or self.answer(request)
        reply = Reply(text=reply) if isinstance(reply, str) else reply
        if reply.status == 200 and "model" in request.body and not request.path.endswith("count_tokens"):
            output = 0 if request.path.endswith("/embeddings") else reply.output
            model = request.body["model"]
            self.charges.append(Charge(model, _price(model, reply, output), reply.input, output))
        time.sleep(reply.delay)
        if reply.hold:
            reply.hold.wait(30)
        return reply


def _price(model, reply, output):
    if reply.cost is not None:
        return Decimal(str(reply.cost))
    tokens = {
        "input": reply.input - reply.cache_read - reply.cache_write,
        "cache_read": reply.cache_read,
        "cache_write": reply.cache_write - reply.cache_write_1h,
        "cache_write_1h": reply.cache_write_1h,
        "output": output,
    }
    prices = PRICES.get(model, _OTHER_PRICES)
    millionths = sum(count * Decimal(prices[bucket]) for bucket, count in tokens.items() if count)
    return Decimal(millionths) * _TIERS.get(reply.tier, 1) / 10**6 + reply.searches * _SEARCH


class _Server(ThreadingHTTPServer):
    request_queue_size = 128

    def handle_error(self, request, client_address):
        """Clients hang up on purpose in some tests."""


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *args):
        pass

    def do_GET(self):
        self._send(200, {}, {"object": "list", "data": []})

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        path = self.path.partition("?")[0]
        reply = self.server.provider._serve(Request(path, {k.lower(): v for k, v in self.headers.items()}, body))
        route = next((route for end, route in _ROUTES.items() if path.endswith(end)), None)
        if reply.status != 200 or not route:
            error = {"type": "error", "error": {"type": "api_error", "message": reply.text}}
            return self._send(reply.status if route else 404, reply.headers, error)
        whole, events = route(body, reply)
        if body.get("stream"):
            return self._stream(events, reply)
        if reply.broken:
            return self._hang_up()
        return self._send(200, reply.headers, whole)

    def _send(self, status, headers, document):
        data = json.dumps(document).encode()
        self._start(status, {"content-type": "application/json", "content-length": len(data), **headers})
        self.wfile.write(data)

    def _stream(self, events, reply):
        self._start(200, {"content-type": "text/event-stream", "transfer-encoding": "chunked", **reply.headers})
        for event in events[:3] if reply.broken else events:
            name = f"event: {event['type']}\n" if "type" in event else ""
            data = f"{name}data: {event if isinstance(event, str) else json.dumps(event)}\n\n".encode()
            self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))
        if reply.broken:
            return self._hang_up()
        return self.wfile.write(b"0\r\n\r\n")

    def _start(self, status, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, str(value))
        self.end_headers()

    def _hang_up(self):
        self.close_connection = True
        self.connection.shutdown(socket.SHUT_RDWR)


def _id(prefix):
    return prefix + uuid.uuid4().hex


def _halves(text):
    return text[: len(text) // 2], text[len(text) // 2 :]


def _openai_usage(reply, sent, received):
    usage = {
        f"{sent}_tokens": reply.input,
        f"{received}_tokens": reply.output,
        "total_tokens": reply.input + reply.output,
        f"{sent}_tokens_details": {"cached_tokens": reply.cache_read},
        f"{received}_tokens_details": {"reasoning_tokens": reply.reasoning},
    }
    return usage | ({} if reply.cost is None else {"cost": reply.cost}) if reply.usage else None


def chat(body, reply):
    """The whole response, and the same as stream events. So for each route."""
    head = {"id": _id("chatcmpl-"), "created": 1, "model": body["model"], "service_tier": reply.tier or "default"}
    usage = _openai_usage(reply, "prompt", "completion")
    message = {"role": "assistant", "content": reply.text}
    if reply.tool_calls:
        message["tool_calls"] = [
            {"id": _id("call_"), "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
            for name, arguments in reply.tool_calls
        ]
    choice = {"index": 0, "message": message, "finish_reason": "tool_calls" if reply.tool_calls else "stop"}
    chunk = {**head, "object": "chat.completion.chunk"}
    deltas = [{"role": "assistant", "content": ""}, *({"content": half} for half in _halves(reply.text)), {}]
    events = [
        {**chunk, "choices": [{"index": 0, "delta": delta, "finish_reason": None if delta else "stop"}]}
        for delta in deltas
    ]
    if usage and (body.get("stream_options") or {}).get("include_usage"):
        events.append({**chunk, "choices": [], "usage": usage})
    return {**head, "object": "chat.completion", "choices": [choice], "usage": usage}, [*events, "[DONE]"]


def completions(body, reply):
    choice = {"index": 0, "text": reply.text, "finish_reason": "stop"}
    whole = {"id": _id("cmpl-"), "object": "text_completion", "created": 1, "model": body["model"], "choices": [choice]}
    whole |= {"usage": _openai_usage(reply, "prompt", "completion"), "service_tier": reply.tier or "default"}
    return whole, [whole, "[DONE]"]


def responses(body, reply):
    part = {"type": "output_text", "text": reply.text, "annotations": []}
    item = {"type": "message", "id": _id("msg_"), "role": "assistant", "status": "completed", "content": [part]}
    searches = [
        {"type": "web_search_call", "id": _id("ws_"), "status": "completed", "action": {"type": "search", "query": "q"}}
        for _ in range(reply.searches)
    ]
    begun = {"id": _id("resp_"), "object": "response", "created_at": 1, "model": body["model"], "output": []}
    begun |= {"status": "in_progress", "tools": [], "tool_choice": "auto", "parallel_tool_calls": True}
    whole = begun | {"status": "completed", "output": [item, *searches], "service_tier": reply.tier or "default"}
    whole["usage"] = _openai_usage(reply, "input", "output")
    place = {"item_id": item["id"], "output_index": 0, "content_index": 0}
    events = [
        {"type": "response.created", "response": begun},
        {"type": "response.output_item.added", "output_index": 0, "item": {**item, "content": []}},
        {"type": "response.content_part.added", **place, "part": {**part, "text": ""}},
        {"type": "response.output_text.delta", **place, "delta": reply.text, "logprobs": []},
        {"type": "response.completed", "response": whole},
    ]
    return whole, [{**event, "sequence_number": number} for number, event in enumerate(events)]


def embeddings(body, reply):
    texts = body["input"] if isinstance(body["input"], list) else [body["input"]]
    vectors = [reply.embedding(text) if callable(reply.embedding) else reply.embedding for text in texts]
    data = [{"object": "embedding", "index": at, "embedding": list(vector)} for at, vector in enumerate(vectors)]
    usage = {"prompt_tokens": reply.input, "total_tokens": reply.input}
    usage |= {} if reply.cost is None else {"cost": reply.cost}
    return {"object": "list", "model": body["model"], "data": data, "usage": usage if reply.usage else None}, []


def messages(body, reply):
    usage = {
        "input_tokens": reply.input - reply.cache_read - reply.cache_write,
        "output_tokens": reply.output,
        "cache_read_input_tokens": reply.cache_read,
        "cache_creation_input_tokens": reply.cache_write,
        "cache_creation": {
            "ephemeral_5m_input_tokens": reply.cache_write - reply.cache_write_1h,
            "ephemeral_1h_input_tokens": reply.cache_write_1h,
        },
        "service_tier": reply.tier or "standard",
    }
    late = {"output_tokens": reply.output, "output_tokens_details": {"thinking_tokens": reply.reasoning}}
    late |= {"server_tool_use": {"web_search_requests": reply.searches, "web_fetch_requests": 0}}
    late |= reply.more_usage | ({} if reply.cost is None else {"cost": reply.cost})
    tools = [{"type": "tool_use", "id": _id("toolu_"), "name": name, "input": args} for name, args in reply.tool_calls]
    head = {"id": _id("msg_"), "type": "message", "role": "assistant", "model": body["model"], "stop_sequence": None}
    stop = "tool_use" if tools else "end_turn"
    begun = {**head, "content": [], "stop_reason": None, "usage": {**usage, "output_tokens": 1}}
    events = [
        {"type": "message_start", "message": begun},
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
        {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": reply.text}},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": stop, "stop_sequence": None}, "usage": late},
        {"type": "message_stop"},
    ]
    content = [{"type": "text", "text": reply.text}, *tools]
    return {**head, "content": content, "stop_reason": stop, "usage": usage | late if reply.usage else None}, events


_ROUTES = {
    "/chat/completions": chat,
    "/completions": completions,
    "/responses": responses,
    "/embeddings": embeddings,
    "/messages": messages,
    "/count_tokens": lambda body, reply: ({"input_tokens": reply.input}, []),
    "/images/generations": lambda body, reply: ({"created": 1, "data": [{"b64_json": ""}]}, []),
}
