"""Traces and rates in the working folder, for tests that run commands on them."""

import itertools
import json
from decimal import Decimal
from pathlib import Path

from hypothesis import strategies as st

from tests.support.spans import RATES, chat, write

READ = "gen_ai.usage.cache_read.input_tokens"
WRITE = "gen_ai.usage.cache_creation.input_tokens"
REASONING = "gen_ai.usage.reasoning.output_tokens"
COST = "gen_ai.usage.cost"

_ids = itertools.count()


def saved(spans, name="trace.json", rates=RATES):
    Path("otelcost.yaml").write_text(json.dumps(rates))
    return write(Path(name), spans)


def exact(text):
    return json.loads(text, parse_float=Decimal)


def calls(number, *counts, **options):
    """Like calls, each in a trace of its own and with an id of its own."""
    return [chat(*counts, **{"trace": at + 1, "id": f"chatcmpl-{next(_ids):08}", **options}) for at in range(number)]


@st.composite
def any_call(draw, models=("gpt-4o", "gpt-4o-mini", "claude-sonnet-4-5", "mystery")):
    fresh, read, written, output = (draw(st.sampled_from([0, 0, 7, 130, 9001])) for _ in range(4))
    more = {READ: read, WRITE: written, REASONING: output // 3, "user.id": draw(st.sampled_from(["ann", "bo", None]))}
    more[COST] = draw(st.sampled_from([None, None, None, 0.0123]))
    start = draw(st.sampled_from([0, 3, 70, 4000, 90_000, 9_000_000, 90_000_000]))
    model, trace = draw(st.sampled_from(models)), draw(st.integers(1, 4))
    return chat(1 + fresh + read + written, 1 + output, model, more=more, trace=trace, at=(start, start + 1))
