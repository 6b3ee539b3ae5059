"""Every capture, in random order and pieces, gives the batch result at every entry point: total, bounds and verdict."""

import json
import random
import sys
import time
from decimal import Decimal
from pathlib import Path

import pytest
import yaml

import otelcost
from otelcost.formats.otlp_proto import decode_request
from tests.support import evals
from tests.support.bills import exact
from tests.support.ledgers import CAPTURES, deliveries
from tests.support.serving import Listener, Server, encoded, eventually, stamps
from tests.support.spans import SECOND, read_spans, request
from tests.support.tools import RATES_FILE, process

CONFIG = yaml.safe_load(RATES_FILE.read_text())
# Without these, many captures have doubts of a known size.
del CONFIG["models"]["gpt-4o-mini"]["cache_read_per_million"]
CONFIG["models"]["claude-sonnet-4-5"]["cache_write_1h_per_million"] = 6

SENDER = """
import os, sys, urllib.request
for line in open(sys.argv[1] if sys.argv[1:] else sys.stdin.read(), "rb"):
    url = os.environ["OTEL_EXPORTER_OTLP_ENDPOINT"] + "/v1/traces"
    urllib.request.urlopen(urllib.request.Request(url, line, {"Content-Type": "application/json"}))
"""


def name(path):
    return path.parent.name


def pieces(path):
    return list(deliveries(read_spans(path), random.Random(name(path))))


def batch(paths, limit=None):
    return otelcost.analyze(paths, config=CONFIG, budget_usd=limit)


def limit_near(cost, path):
    """Just below the total, at it, or at the upper bound."""
    choices = [cost.total_usd * Decimal("0.99"), cost.total_usd, cost.high_usd or 1]
    return random.Random(name(path)).choice(choices) or Decimal(1)


def outcome(cost, verdict):
    cost = cost if isinstance(cost, dict) else dict(cost)
    return cost["calls"], cost["low_usd"], cost["total_usd"], cost["high_usd"], cost["complete"], verdict


def expected(paths, limit):
    result = batch(paths, limit)
    return outcome(result.cost, result.budget.verdict)


def written(file, requests):
    Path(file).write_text("".join(json.dumps(request(spans)) + "\n" for spans in requests))
    Path("send.py").write_text(SENDER)
    Path("otelcost.yaml").write_text(json.dumps(CONFIG))
    return file


def test_the_captures_cover_every_kind_of_bound_and_verdict():
    found = [expected(path, limit_near(batch(path).cost, path)) for path in CAPTURES]
    assert {each[-1] for each in found} == {"held", "exceeded", "unverifiable"}
    assert {(low < total, high and high > total) for _, low, total, high, *_ in found} >= {
        (False, False),
        (True, False),
        (False, True),
        (False, None),
    }


@pytest.mark.parametrize("path", CAPTURES, ids=name)
def test_a_run(path):
    limit = limit_near(batch(path).cost, path)
    with otelcost.run(config=CONFIG, budget_usd=limit) as run:
        for spans in pieces(path):
            run.feed(decode_request(encoded(*spans)))
            assert run.spent_usd == run.report.cost.total_usd
    assert outcome(run.report.cost, run.report.budget.verdict) == expected(path, limit)


def test_eval_with_commands():
    cases = [{"id": name(path), "input": written(f"{name(path)}.jsonl", pieces(path))} for path in CAPTURES]
    evals.write_suite(cases, target={"type": "shell", "cmd": f"{sys.executable} -S send.py"})
    for path, case in zip(CAPTURES, evals.report()["cases"], strict=True):
        cost = batch(path).cost
        spans = read_spans(path)
        # A command whose spans name a parent that it never sent may have left without a flush.
        is_flushed = {each["span"].get("parentSpanId") or None for each in spans} <= {
            None,
            *(each["span"]["spanId"] for each in spans),
        }
        high = cost.high_usd if is_flushed and cost.calls + cost.failed_calls else None
        assert (case["low_usd"], case["cost_usd"] or 0, case["high_usd"]) == (cost.low_usd, cost.total_usd, high), path


@pytest.mark.parametrize("path", CAPTURES, ids=name)
def test_eval_with_traces(path):
    limit = limit_near(batch(path).cost, path)
    evals.write_suite([{"id": "a", "trace": written("a.jsonl", pieces(path))}], target={"type": "trace"})
    found = exact(evals.run("--budget-usd", limit, "--format", "json").stdout)
    assert outcome(found["cost"], found["budget"]["verdict"]) == expected(path, limit)


@pytest.mark.parametrize("is_bounded", [True, False])
def test_exec(is_bounded):
    paths = [path for path in CAPTURES if (batch(path).cost.high_usd is not None) == is_bounded]
    requests = [spans for path in paths for spans in pieces(path)]
    random.Random(1).shuffle(requests)
    limit = 2 * batch(paths).cost.total_usd  # room for a copy to come before the span that links it
    options = ["--budget-usd", limit, "--allow-unpriced", "--format", "json", "-o", "cost.json"]
    done = process("exec", *options, "--", sys.executable, "send.py", written("all.jsonl", requests))
    found = exact(Path("cost.json").read_text())
    assert (done.returncode, outcome(found["cost"], found["budget"]["verdict"])) == (
        0,
        outcome(batch(paths).cost, "held"),
    )


def moved(spans, service, start):
    """Into the present, which budgets need, and under a service of its own."""
    shift = start - min(int(each["span"]["startTimeUnixNano"]) for each in spans)
    for each in spans:
        times = {key: str(int(each["span"][key]) + shift) for key in ("startTimeUnixNano", "endTimeUnixNano")}
        attributes = [pair for pair in each["resource"].get("attributes", ()) if pair["key"] != "capture"]
        attributes.append({"key": "capture", "value": {"stringValue": service}})
        yield each | {"span": each["span"] | times, "resource": {"attributes": attributes}}


def test_the_servers_metrics_budgets_and_stamps(tmp_path):
    start = time.time_ns() - time.time_ns() % (86_400 * SECOND)
    costs = {name(path): batch(path).cost for path in CAPTURES}
    limits = {name(path): limit_near(costs[name(path)], path) for path in CAPTURES}
    budgets = [
        {"name": each, "limit_usd": str(limits[each]), "period": "month", "where": {"capture": each}, "warn_at": []}
        for each in costs
    ]
    requests = [
        spans
        for path in CAPTURES
        for spans in deliveries(list(moved(read_spans(path), name(path), start)), random.Random(name(path)))
    ]
    random.Random(2).shuffle(requests)
    config = CONFIG | {"budgets": budgets}
    with Listener() as backend, Server(tmp_path, "--forward", backend.url, config=config) as server:
        assert {server.send(*spans).status for spans in requests} == {200}
        eventually(lambda: server.metric("otelcost_uncounted_requests") == 0)
        whole = batch(written("all.jsonl", requests)).cost
        assert whole.total_usd == batch(CAPTURES).cost.total_usd
        assert server.metric("otelcost_cost_usd") == pytest.approx(float(whole.total_usd))
        assert server.metric("otelcost_cost_low_usd") == pytest.approx(float(whole.low_usd))
        assert (server.metric("otelcost_cost_high_usd"), whole.high_usd) == (float("inf"), None)
        states = {
            sample.labels["budget"]: sample.labels["state"].replace("ok", "held")
            for sample in server.samples("otelcost_budget_groups")
            if sample.value
        }
        stamped = {(each.trace_id.hex(), each.span_id.hex()): stamps(each) for each in backend.spans() if stamps(each)}
    for path in CAPTURES:
        cost, keys = costs[name(path)], {(each["span"]["traceId"], each["span"]["spanId"]) for each in read_spans(path)}
        assert sum(stamped[key].get("cost_usd", 0) for key in keys & stamped.keys()) == pytest.approx(
            float(cost.total_usd)
        ), path
        # A period with no calls is within its budget, where a gate with none has verified nothing.
        assert states[name(path)] == batch(path, limits[name(path)]).budget.verdict or not cost.calls, path
