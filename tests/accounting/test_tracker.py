"""Fed in any order and any pieces, the tracker holds what the batch gives, at a cost in proportion to what came."""

import random
from collections import Counter

import msgspec
import pytest

from otelcost.accounting import growing_trace, tracker
from otelcost.accounting.resolve import resolve
from otelcost.accounting.tracker import Tracker
from otelcost.core import traits
from otelcost.core.observations import Claim, Observation
from otelcost.core.times import SECOND
from otelcost.core.usage import Usage
from otelcost.dialects.signs import sign
from tests.support.ledgers import CAPTURES, observed
from tests.support.spans import T0, read_spans

NO_USAGE = traits.NO_USAGE
KINDS = [0] * 6 + [traits.SUM] * 3 + [traits.SUM | traits.RUNNING_TOTAL, traits.SUM | traits.OUTER, traits.GUESSED]
KINDS += [traits.STREAM_LOG, traits.MADE_UP_ID, traits.EMBEDDING, traits.RUNNING_TOTAL, traits.INPUT_IN_DOUBT]
KINDS += [
    traits.CONVENTION_UNKNOWN | traits.CACHE_UNPLACED,
    traits.SHOWS_CACHE_APART,
    traits.NO_READ_COUNT,
    traits.SUM | traits.QUOTED,
]
BLIND_KINDS = [0, 0, traits.UNSURE, traits.FAILED, traits.REPLIED, traits.INTERRUPTED, traits.STREAM_REQUEST]


def any_claim(draw):
    counts = draw.choice([(), (), (100, 10), (100, 10), (100, 20), (200, 20), (200, 10, 100), (300, 30), (900, 90)])
    found = draw.choice(KINDS) if counts else NO_USAGE | draw.choice(BLIND_KINDS)
    found &= ~traits.NO_READ_COUNT if counts[2:] else -1
    found |= traits.GATEWAY if draw.random() < 0.1 else 0
    if not counts and draw.random() < 0.3:
        return sign(
            draw.choice("ab"),
            1,
            draw.choice([traits.AGENT_SIGN, traits.ENDPOINT_SIGN, traits.TOOL_LOOP]),
            None,
        )
    scope = draw.choice("abc") + " (outer)" * bool(found & traits.OUTER)
    model, reply = draw.choice(["big", "big", "big", "small", ""]), draw.choice(["", "", "", "a" * 9, "b" * 9])
    parts = (Usage(100, 10), Usage(200, 20)) if found & traits.QUOTED else ()
    return Claim(
        scope, draw.choice([1, 1, 1, 2]), found, model, model, usage=Usage(*counts), response_id=reply, parts=parts
    )


def tangle(draw):
    """Spans with few values between them, so that every rule meets every other. Some parents are lost."""
    spans, horizon = [], draw.choice([2, 6, 20])
    for number in range(draw.randint(1, 24)):
        trace_id, parent = draw.choice([(draw.choice("123"), None), (draw.choice("123"), None), *spans[-6:]])
        parent_id = parent.span_id if parent else draw.choice(["", "", "lost", "gone", str(draw.randrange(24))])
        start = T0 + draw.randint(0, horizon) * SECOND + draw.choice([0, draw.randrange(99)])
        seen = Observation(str(number), parent_id, "span", start, start + draw.choice([0, 1, 2, 3, 9]) * SECOND)
        seen.claim = any_claim(draw) if draw.random() < 0.75 else None
        seen.is_tool = not seen.claim and draw.random() < 0.4
        seen.labels = {"user": draw.choice("uv")} if draw.random() < 0.2 else None
        seen.idle_model = "" if seen.claim else draw.choice(["", "", "big", "small"])
        seen.threshold = int(draw.random() < 0.01)
        spans.append((trace_id, seen))
    trace_id, seen = draw.choice(spans)  # it is sent again, and may have changed
    return [*spans, (trace_id, msgspec.structs.replace(seen, claim=any_claim(draw)))] if draw.random() < 0.2 else spans


def as_traces(spans):
    traces = {}
    for trace_id, seen in spans:
        traces.setdefault(trace_id, []).append(seen)
    return traces


def frozen(calls):
    return Counter(msgspec.json.encode(call, order="sorted") for call in calls)


def check(spans, draw):
    """After every piece, both what the tracker holds and the sum of its changes are the batch result."""
    spans = [*spans, *draw.choices(spans, k=draw.randint(0, 2))]
    draw.shuffle(spans)
    following, calls, doubts, done = Tracker(), Counter(), set(), 0
    while done < len(spans):
        size = draw.choice([1, 1, 2, 5, len(spans) // 4 + 1])
        change = following.add(as_traces(spans[done : done + size]))
        done += size
        calls.update(frozen(change.added))
        calls.subtract(frozen(change.withdrawn))
        doubts = doubts - change.settled | change.raised
        batch, held = resolve(as_traces(spans[:done])), following.resolution()
        assert (calls, sorted(doubts)) == (frozen(held.calls), held.doubts) == (frozen(batch.calls), batch.doubts)


@pytest.fixture(params=[0, 5, growing_trace.SMALL_TRACE], ids=["long", "growing", "small"])
def any_length(request, monkeypatch):
    monkeypatch.setattr(growing_trace, "SMALL_TRACE", request.param)
    return request.param


def test_tangled_spans(any_length):
    for seed in range(400):
        draw = random.Random(f"{any_length} {seed}")
        check(tangle(draw), draw)


def test_a_stream_request_that_joined_a_copy_still_finds_its_log(any_length):
    def seen(span_id, at, scope, found, tokens, response_id=""):
        claim = Claim(scope, 1, found, usage=Usage(tokens, tokens), response_id=response_id)
        return Observation(span_id, "", "span", T0 + at * SECOND, T0 + at * SECOND + 1, claim=claim)

    spans = [
        ("1", seen("request", 1, "a", traits.STREAM_REQUEST | NO_USAGE, 0, "abcdefghi")),
        ("1", seen("log", 5, "a", traits.STREAM_LOG, 100)),
        ("2", seen("copy", 9, "a", 0, 100, "abcdefghi")),
    ]
    for seed in range(40):
        check(spans, random.Random(seed))


def test_every_capture(any_length):
    for path in CAPTURES:
        spans = [(trace_id, seen) for trace_id, some in observed(read_spans(path)).items() for seen in some]
        check(spans, random.Random(f"{any_length} {path.parent.name}"))


def one(number, parent, tokens=8, scope="a", kind=0, calls=1):
    claim = Claim(scope, 1, kind | (0 if tokens else NO_USAGE), "m", usage=Usage(tokens * calls, tokens * calls))
    return Observation(str(number), str(parent), "span", T0 + number * SECOND, T0 + (number + 1) * SECOND, claim=claim)


def batch_job(size):
    yield from (one(at, "root") for at in range(size))
    yield Observation("root", "", "job", T0, T0 + size * SECOND, labels={"user": "u"})


def root_first(size):
    yield from reversed(list(batch_job(size)))


def agent_of_many_calls(size):
    yield from (one(at, size) for at in range(size))
    yield one(size, "", kind=traits.SUM, calls=size)


def many_agents(size):
    for at in range(0, size, 3):
        yield from (one(at, at + 2), one(at + 1, at + 2), one(at + 2, "root", kind=traits.SUM, calls=2))


def nested_agents(size):
    for at in range(0, size, 2):
        yield from (one(at, at + 1), one(at + 1, at + 3, kind=traits.SUM, calls=at // 2 + 1))


def overlapping_copies_without_counts(size):
    for at in range(0, size, 2):
        for seen in (one(at, "root"), one(at + 1, "root", tokens=0, scope="b")):
            yield msgspec.structs.replace(seen, end=seen.end + 6 * SECOND)


@pytest.mark.parametrize(
    "shape", [batch_job, root_first, agent_of_many_calls, many_agents, nested_agents, overlapping_copies_without_counts]
)
def test_the_work_for_each_span_does_not_grow_with_the_trace(monkeypatch, shape):
    looked_at = Counter()

    def counting(module, name, size):
        original = getattr(module, name)
        monkeypatch.setattr(module, name, lambda *args: looked_at.update({name: size(args)}) or original(*args))

    counting(growing_trace, "as_call", lambda args: 1)
    counting(growing_trace, "calls_in_trace", lambda args: len(args[1]))
    counting(tracker, "merge", lambda args: len(args[0]))

    def work(size):
        looked_at.clear()
        following, spans = Tracker(), list(shape(size))
        for seen in spans:
            following.add({"t": [seen]})
        assert frozen(following.resolution().calls) == frozen(resolve({"t": spans}).calls)
        return looked_at.total() / size

    assert work(2400) <= 1.1 * work(600)


def test_missing_parents_show_a_lost_batch_until_they_come(any_length):
    def plain(name, parent):
        return "1", Observation(name, parent, name, T0, T0 + SECOND)

    orphans, call = [plain(f"step {at}", f"parent {at}") for at in range(6)], ("1", one(1, ""))
    parents = [plain(f"parent {at}", "") for at in range(6)]
    served = [("1", Observation(str(at + 2), f"caller {at}", "GET /", T0, T0)) for at in range(9)]
    for spans, doubts in (
        ([call, *orphans], 1),
        ([call, *orphans, *parents], 0),
        ([*orphans, *served], 0),
        ([call, *served], 0),
    ):
        assert len(resolve(as_traces(spans)).doubts) == doubts
        for seed in range(20):
            check(spans, random.Random(seed))


def test_a_gateways_span_lifts_the_veto_of_its_copys_id(any_length):
    def seen(span_id, at, scope, found, tokens, response_id):
        claim = Claim(scope, 1, found, "m", usage=Usage(tokens, tokens), response_id=response_id)
        return span_id, Observation(span_id, "", "span", T0 + at[0] * SECOND, T0 + at[1] * SECOND, claim=claim)

    spans = [
        seen("blind", (0, 19), "c", NO_USAGE, 0, ""),
        seen("copy", (2, 21), "a", NO_USAGE, 0, "a" * 9),
        seen("counted", (1, 3), "c", 0, 100, "b" * 9),
        seen("gateway", (4, 6), "a", NO_USAGE | traits.GATEWAY, 0, "a" * 9),
    ]
    for seed in range(60):
        check(spans, random.Random(seed))
