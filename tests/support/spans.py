"""Small traces for tests, written as OTLP."""

import itertools
import json
import tempfile
import time
from pathlib import Path

import otelcost
from benchmarks.otlp import key_values

T0 = 1_767_225_600 * 10**9  # 2026-01-01T00:00Z
SECOND = 10**9

RATES = {
    "models": {
        "gpt-4o": {"input_per_million": 2, "output_per_million": 10, "cache_read_per_million": 1},
        "gpt-4o-mini": {"input_per_million": 1, "output_per_million": 4},
        "claude-sonnet-4-5": {
            "input_per_million": 3,
            "output_per_million": 15,
            "cache_read_per_million": 0.3,
            "cache_write_per_million": 3.75,
        },
    },
    "emitters": {"app": {"caching": False}},  # so that a span need not give cache counts of 0
}

_ids = itertools.count(1)


def span(name="work", attributes=None, *, parent=None, trace=None, scope="app", service="svc", at=(0, 1), **fields):
    """A span with its scope and resource. `at` is in seconds from T0; `fields` are OTLP/JSON fields."""
    body = {
        "traceId": parent["span"]["traceId"] if parent else f"{trace or 1:032x}",
        "spanId": f"{next(_ids):016x}",
        "name": name,
        "startTimeUnixNano": str(T0 + int(at[0] * SECOND)),
        "endTimeUnixNano": str(T0 + int(at[1] * SECOND)),
        "attributes": key_values(attributes or {}),
        **({"parentSpanId": parent["span"]["spanId"]} if parent else {}),
        **fields,
    }
    return {"span": body, "scope": {"name": scope}, "resource": {"attributes": key_values({"service.name": service})}}


def chat(tokens_in=1000, tokens_out=100, model="gpt-4o", *, id=None, more=None, operation="chat", **options):
    attributes = {
        "gen_ai.operation.name": operation,
        "gen_ai.request.model": model,
        "gen_ai.response.id": id,
        "gen_ai.usage.input_tokens": tokens_in,
        "gen_ai.usage.output_tokens": tokens_out,
        **(more or {}),
    }
    given = {key: value for key, value in attributes.items() if value is not None}
    return span(f"{operation} {model}", given, **options)


def now_call(*counts, ago=0, **options):
    """A call that started this many seconds ago."""
    at = time.time() - T0 / SECOND - ago
    return chat(*counts, at=(at, at + 1), **options)


def agent(tokens_in=None, tokens_out=None, model="gpt-4o", **options):
    return chat(tokens_in, tokens_out, model, operation="invoke_agent", **{"at": (0, 100), **options})


def tool(name="search", **options):
    return span(f"execute_tool {name}", {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": name}, **options)


def request(spans):
    return {
        "resourceSpans": [
            {"resource": each["resource"], "scopeSpans": [{"scope": each["scope"], "spans": [each["span"]]}]}
            for each in spans
        ]
    }


def read_spans(path):
    """The spans of an OTLP JSON lines file, in the form that `span` gives."""
    return [
        {"span": each, "scope": of_scope.get("scope", {}), "resource": of_resource.get("resource", {})}
        for line in Path(path).read_text(encoding="utf-8").splitlines()
        for of_resource in json.loads(line)["resourceSpans"]
        for of_scope in of_resource["scopeSpans"]
        for each in of_scope["spans"]
    ]


def write(path, spans):
    path.write_text(json.dumps(request(spans)) + "\n")
    return path


def report(*spans, config=RATES, **options):
    with tempfile.TemporaryDirectory() as folder:
        return otelcost.analyze(write(Path(folder, "trace.json"), spans), config=config, **options)
