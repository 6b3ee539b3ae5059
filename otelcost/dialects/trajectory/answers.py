"""The agent's final answer."""

import re
from collections import defaultdict
from typing import Any

import msgspec

from otelcost.core import traits
from otelcost.dialects import names
from otelcost.dialects.description import as_text
from otelcost.dialects.payloads import parse
from otelcost.dialects.trajectory.model import Node
from otelcost.dialects.trajectory.replies import REDACTED, read_reply, read_transcript

_OUTPUT = ("output.value", "gen_ai.completion")
_JSON_OUTPUT = ("mlflow.spanOutputs", "langfuse.observation.output", "traceloop.entity.output")
_STATE_KEYS = {
    "langchain": ("messages", "generations", "data", "kwargs"),
    "langsmith": ("messages", "generations"),
    "haystack": ("agent", "messages"),
    "google_adk": ("content", "invocation_id"),
}
_OBJECT = re.compile(r"<[\w. <>]+ at 0x\w+>")  # a stream that was recorded unread
_PYTHON_REPR = re.compile(r"[A-Z]\w+\(\w+=")


def read_answer(nodes: list[Node]) -> str | None:
    """The latest root's own output, else the last thing that an agent or a model said below it."""
    children: dict[Node | None, list[Node]] = defaultdict(list)
    for node in nodes:
        children[node.parent].append(node)
    for root in sorted(children[None], key=lambda node: node.seen.start)[::-1]:
        for node in _last_first(root, children):
            if (said := _said(node)) is not None:
                # A run that stopped at a request for a tool has no answer, whatever was said before.
                return said or None
    return None


def _last_first(root: Node, children: dict[Node | None, list[Node]]) -> list[Node]:
    """Each span before those below it, and later ones first. A sub-agent answers its caller, not the user."""
    found, pending = [], [root]
    while pending:
        node = pending.pop()
        claim = node.seen.claim
        if node.attributes.get(names.ROLE) == "judge" or (claim and claim.traits & traits.EMBEDDING):
            continue
        found.append(node)
        if not node.is_tool and node in children:
            pending += sorted((each for each in children[node] if not each.is_tool), key=lambda each: each.seen.end)
    return found


def _said(node: Node) -> str | None:
    span, claim = node.attributes, node.seen.claim
    if (result := span.get("final_result")) is not None:
        return _text(result)
    is_model = claim is not None and not claim.traits & traits.SUM
    if not node.is_tool and (reply := read_reply(node, is_model=is_model)):
        return reply.text
    if reply := read_transcript(node):
        return reply.text
    if (answer := _own_field(node)) is not None:
        return answer
    if node.parent and not is_model and as_text(span.get("openinference.span.kind")).upper() != "AGENT":
        return None
    if (output := span.get(*_OUTPUT)) is not None:
        if "crewai" in node.scope and isinstance(result := parse(output), dict) and "raw" in result:
            output = result["raw"]
        return (
            None if output == REDACTED or _OBJECT.fullmatch(str(output)) or _is_state(node, output) else _text(output)
        )
    answer = None if node.is_tool else parse(span.get(*_JSON_OUTPUT))
    return answer if isinstance(answer, str) else None


def _own_field(node: Node) -> str | None:
    """Where an agent's span has its answer in a place of the framework's own."""
    span, answer = node.attributes, None
    if isinstance(result := parse(span.get("mastra.agent_run.output")), dict):
        answer = result.get("text")
    elif node.scope.startswith("@voltagent/") and "agent.state" in span.keys:
        answer = span.get("output")
    elif span.get("span.type") == "agentic.invocation":  # Monocle
        answer = next(
            (event.attributes.get("response") for event in span.events() if event.name == "data.output"), None
        )
    return answer if isinstance(answer, str) else None


def _is_state(node: Node, output: Any) -> bool:
    """Some frameworks put their whole state where the output belongs."""
    for framework, keys in _STATE_KEYS.items():
        if framework in node.scope:
            return isinstance(state := parse(output), dict) and not state.keys().isdisjoint(keys)
    return "llama_index" in node.scope and bool(_PYTHON_REPR.match(str(output)))


def _text(value: Any) -> str:
    return value if isinstance(value, str) else msgspec.json.encode(value, enc_hook=str).decode()
