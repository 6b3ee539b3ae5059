"""Reading files of any format in tests."""

import io
import json
import tempfile
from pathlib import Path

import otelcost
from otelcost.core.spans import Attributes
from otelcost.formats.framing import cut
from otelcost.formats.pieces import Log, decode_piece
from tests.support.spans import RATES, agent, chat, request, span, tool
from tests.support.tools import CAPTURED

CAPTURES = sorted(path.parent.name for path in CAPTURED.glob("*/trace.jsonl"))


def captured(name):
    return [json.loads(line) for line in (CAPTURED / name / "trace.jsonl").read_bytes().splitlines()]


def parquet(rows, **options):
    """The bytes of a Parquet file of a data frame, an Arrow table or a list of rows."""
    import pandas as pd  # slow to import
    import pyarrow as pa
    import pyarrow.parquet as pq

    table = rows if isinstance(rows, pa.Table) else pa.Table.from_pandas(pd.DataFrame(rows), preserve_index=None)
    pq.write_table(table, file := io.BytesIO(), **options)
    return file.getvalue()


def analyze(content, name="trace.json", config=RATES, **options):
    """The report on a file that holds these bytes, or this value as JSON."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, name)
        path.write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
        return otelcost.analyze(path, config=config, **options)


def totals(report):
    return report.cost.calls, report.cost.prompt_tokens, report.cost.completion_tokens


def decoded(content):
    """Each span of a sound file by its name, as (span, attributes, batch)."""
    log = Log()
    stream = io.BytesIO(content if isinstance(content, bytes) else json.dumps(content).encode())
    batches = [batch for piece in cut(stream) for batch in decode_piece(piece, log)]
    assert not log.faults
    return {
        each.name: (each, Attributes(each, keys, batch.codec), batch)
        for batch in batches
        for each, keys in zip(batch.spans, batch.keys, strict=True)
    }


def agent_run(trace=1):
    """Two requests that hold two calls of 3,000 + 300 tokens in all, a refusal, a tool and their wrappers."""
    root = span("ask", {"user.id": "ada"}, trace=trace, at=(0, 100))
    summed = agent(3000, 300, parent=root, scope="agents")
    said = {"name": "gen_ai.choice", "attributes": [{"key": "message", "value": {"stringValue": "déjà vu {}"}}]}
    cached = {"gen_ai.usage.cache_read.input_tokens": 500}
    spans = [
        chat(1000, 100, parent=summed, at=(1, 2), id=f"chatcmpl-first{trace}"),
        tool(parent=summed, at=(2, 3), events=[said]),
        chat(None, None, parent=summed, at=(3, 4), status={"code": 2, "message": "429 rate limited"}),
        chat(2000, 200, parent=summed, at=(4, 5), id=f"chatcmpl-second{trace}", more=cached),
        summed,
        root,
    ]
    return [request(spans[:2]), request(spans[2:])]
