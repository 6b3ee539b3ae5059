"""Seeded agent traces: a request, an agent that sums its calls, and chat, HTTP and tool spans."""

import random
from collections import defaultdict

import orjson
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from benchmarks.otlp import key_values

BATCH = 512  # spans in one request, as the SDK's batch processor sends them
MODELS = (
    ("openai", "gpt-4o-mini", "gpt-4o-mini-2024-07-18"),
    ("openai", "gpt-4.1", "gpt-4.1-2025-04-14"),
    ("openai", "o4-mini", "o4-mini-2025-04-16"),
    ("anthropic", "claude-sonnet-4-5", "claude-sonnet-4-5-20250929"),
    ("anthropic", "claude-haiku-4-5", "claude-haiku-4-5-20251001"),
    ("gcp.gemini", "gemini-2.5-flash", "gemini-2.5-flash"),
)
_SERVICES = ("support", "search", "billing", "docs")
_TOOLS = ("search_kb", "verify_identity", "lookup_order", "issue_refund")
_WORDS = "the refund order policy customer within days please check account status shipped item and for".split()  # noqa: SIM905
_MILLISECOND = 10**6


class _Writer:
    def __init__(self, seed, prompts, pace=1):
        self.pace = pace
        self.random = random.Random(seed)
        self.clock = 1_767_225_600 * 10**9
        self.texts = prompts and [
            " ".join(self.random.choices(_WORDS, k=self.random.randint(40, 220))) for _ in range(500)
        ]

    def span(self, trace, parent, name, start, end, attributes, span_id=None):
        return {
            "traceId": trace,
            "spanId": span_id or self.new_id(),
            **({"parentSpanId": parent} if parent else {}),
            "name": name,
            "kind": 3,
            "startTimeUnixNano": str(start),
            "endTimeUnixNano": str(end),
            "attributes": key_values(attributes),
            "status": {},
            "flags": 256,
        }

    def new_id(self, digits=16):
        return f"{self.random.getrandbits(4 * digits):0{digits}x}"

    def messages(self, count):
        parts = [[{"type": "text", "content": text}] for text in self.random.choices(self.texts, k=count)]
        return orjson.dumps([{"role": "user", "parts": each} for each in parts]).decode()

    def trace(self):
        """(scope, span) pairs, children first, as they end."""
        pick, between = self.random.choice, self.random.randint
        trace, root, agent = self.new_id(32), self.new_id(), self.new_id()
        provider, requested, served = pick(MODELS)
        self.clock += int(between(10, 4000) * _MILLISECOND * self.pace)
        begun = now = self.clock
        total_in = total_out = 0
        calls = between(1, 5)
        for step in range(calls):
            tokens_in, tokens_out = between(200, 12000), between(10, 900)
            total_in, total_out = total_in + tokens_in, total_out + tokens_out
            chat, end = self.new_id(), now + between(200, 3000) * _MILLISECOND
            attributes = {
                "gen_ai.operation.name": "chat",
                "gen_ai.provider.name": provider,
                "gen_ai.request.model": requested,
                "gen_ai.request.temperature": 0.2,
                "gen_ai.request.max_tokens": 1024,
                "server.address": "llm.example",
                "gen_ai.response.model": served,
                "gen_ai.response.id": f"chatcmpl-{self.new_id(24)}",
                "gen_ai.response.finish_reasons": ["stop"],
                "gen_ai.usage.input_tokens": tokens_in,
                "gen_ai.usage.output_tokens": tokens_out,
            }
            if step:
                attributes["gen_ai.usage.cache_read.input_tokens"] = between(0, tokens_in // 128) * 128
            if self.texts:
                attributes["gen_ai.input.messages"] = self.messages(step + 2)
                attributes["gen_ai.output.messages"] = self.messages(1)
            http = {
                "http.request.method": "POST",
                "url.full": "https://llm.example/v1",
                "http.response.status_code": 200,
            }
            yield "httpx", self.span(trace, chat, "POST", now + 1000, end - 1000, http)
            yield "genai", self.span(trace, agent, f"chat {requested}", now, end, attributes, chat)
            now = end + between(5, 200) * _MILLISECOND
            name = pick(_TOOLS)
            used = {
                "gen_ai.operation.name": "execute_tool",
                "gen_ai.tool.name": name,
                "gen_ai.tool.call.id": self.new_id(),
            }
            if self.texts:
                used["gen_ai.tool.call.result"] = pick(self.texts)
            yield "agents", self.span(trace, agent, f"execute_tool {name}", end, now, used)
        name = pick(("triage", "research", "writer"))
        summed = {
            "gen_ai.operation.name": "invoke_agent",
            "gen_ai.agent.name": name,
            "gen_ai.request.model": requested,
            "gen_ai.usage.input_tokens": total_in,
            "gen_ai.usage.output_tokens": total_out,
        }
        yield "agents", self.span(trace, root, f"invoke_agent {name}", begun, now, summed, agent)
        served_to = {"http.request.method": "POST", "http.route": "/ask", "user.id": f"user-{between(1, 2000)}"}
        yield "server", self.span(trace, None, "POST /ask", begun - 1000, now + 1000, served_to, root)


def requests(spans, *, seed=1, prompts=True, days=None):
    """OTLP/JSON requests holding at least this many spans, in whole traces. A trace may cross requests."""
    writer = _Writer(seed, prompts, days * 86400 / (2 * spans / 11) if days else 1)  # 11 spans each 2 seconds
    pending = defaultdict(list)
    while spans > 0:
        service = writer.random.choice(_SERVICES)
        for scoped in writer.trace():
            spans -= 1
            pending[service].append(scoped)
            if len(pending[service]) == BATCH:
                yield _request(service, pending.pop(service))
    yield from (_request(service, scoped) for service, scoped in pending.items())


def _request(service, scoped):
    by_scope = defaultdict(list)
    for scope, span in scoped:
        by_scope[scope].append(span)
    resource = {"service.name": service, "telemetry.sdk.language": "python", "telemetry.sdk.name": "opentelemetry"}
    scopes = [{"scope": {"name": name, "version": "1.0"}, "spans": spans} for name, spans in by_scope.items()]
    return {"resourceSpans": [{"resource": {"attributes": key_values(resource)}, "scopeSpans": scopes}]}


def as_protobuf(request):
    """For these requests only, and many times faster than `otlp.to_message`."""

    def value(held):
        ((kind, content),) = held.items()
        if kind == "arrayValue":
            return {"array_value": {"values": [value(each) for each in content["values"]]}}
        return {kind.replace("V", "_v"): int(content) if kind == "intValue" else content}

    def pairs(attributes):
        return [{"key": each["key"], "value": value(each["value"])} for each in attributes]

    def span(given):
        return {
            "trace_id": bytes.fromhex(given["traceId"]),
            "span_id": bytes.fromhex(given["spanId"]),
            "parent_span_id": bytes.fromhex(given.get("parentSpanId", "")),
            "start_time_unix_nano": int(given["startTimeUnixNano"]),
            "end_time_unix_nano": int(given["endTimeUnixNano"]),
            "attributes": pairs(given["attributes"]),
            **{key: given[key] for key in ("name", "kind", "status", "flags")},
        }

    resources = [
        {
            "resource": {"attributes": pairs(each["resource"]["attributes"])},
            "scope_spans": [{"scope": of["scope"], "spans": list(map(span, of["spans"]))} for of in each["scopeSpans"]],
        }
        for each in request["resourceSpans"]
    ]
    return ExportTraceServiceRequest(resource_spans=resources).SerializeToString()
