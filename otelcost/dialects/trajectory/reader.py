"""From decoded spans to a trajectory."""

from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from otelcost.core import traits
from otelcost.core.observations import Traces
from otelcost.core.spans import Attributes, Batch
from otelcost.core.token_metrics import SERIES_MARK
from otelcost.dialects import names
from otelcost.dialects.trajectory.answers import read_answer
from otelcost.dialects.trajectory.model import Node, Trajectory
from otelcost.dialects.trajectory.steps import read_steps

# By the start of the scope's name.
_HOW_TO_RECORD = {
    "pydantic-ai": "set include_content=True in Pydantic AI's InstrumentationSettings",
    "openinference.": "unset the OPENINFERENCE_HIDE_* variables",
    "opentelemetry.instrumentation.langchain": "set TRACELOOP_TRACE_CONTENT=true",
    "gcp.vertex.agent": "set ADK_CAPTURE_MESSAGE_CONTENT_IN_SPANS=true and "
    "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT=SPAN_ONLY",
    "agent_framework": "set ENABLE_SENSITIVE_DATA=true",
}
_VERCEL = "set recordInputs and recordOutputs in the AI SDK's telemetry settings"
_STANDARD = "set OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT=SPAN_ONLY, or the emitter's own content option"
_TOOL_NAMES = frozenset(names.TOOL_NAME)
_NO_TIME = 1 << 64


def read_trajectory(batches: Sequence[Batch], traces: Traces) -> Trajectory:
    """`traces` is what an Observer made of exactly these batches."""
    nodes = _tree(batches, traces)
    return Trajectory(read_steps(nodes), read_answer(nodes), _how_to_record(batch.scope.name for batch in batches))


def _tree(batches: Sequence[Batch], traces: Traces) -> list[Node]:
    """Each span once, in start order. A parent comes before a child that starts with it."""
    observations = {trace_id: iter(each) for trace_id, each in traces.items()}
    by_id: dict[tuple[str, str | int], Node] = {}
    for batch in batches:
        codec, scope = batch.codec, batch.scope.name
        for span, keys in zip(batch.spans, batch.keys, strict=True):
            seen = next(observations[span.trace_id])
            if span.trace_id.startswith(SERIES_MARK):
                continue
            if seen.claim and seen.claim.traits & traits.SIGN:
                seen = replace(seen, claim=None)
            is_tool = seen.is_tool or (not seen.claim and not _TOOL_NAMES.isdisjoint(keys))
            node = Node(seen, Attributes(span, keys, codec), scope, is_tool)
            by_id.setdefault((span.trace_id, span.span_id or len(by_id)), node)
    for (trace_id, _), node in by_id.items():
        node.parent = by_id.get((trace_id, node.seen.parent_id))
    depths = _depths(by_id.values())
    return sorted(by_id.values(), key=lambda node: (node.seen.start or _NO_TIME, depths[node], node.seen.end))


def _depths(nodes: Iterable[Node]) -> dict[Node | None, int]:
    """Also cuts any loop of parents, so that every walk up the tree ends."""
    depths: dict[Node | None, int] = {None: 0}
    for node in nodes:
        path: dict[Node, None] = {}
        above: Node | None = node
        while above and above not in depths:
            path[above] = None
            if above.parent in path:
                above.parent = None
            above = above.parent
        for each in reversed(path):
            depths[each] = depths[each.parent] + 1
    return depths


def _how_to_record(scopes: Iterable[str]) -> str:
    for scope in sorted(set(scopes)):
        if scope in ("ai", "gen_ai"):
            return _VERCEL
        for prefix, how in _HOW_TO_RECORD.items():
            if scope.startswith(prefix):
                return how
    return _STANDARD
