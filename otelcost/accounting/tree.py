"""One trace's observations as a tree: each span once, with no cycles, at any depth."""

import msgspec
from msgspec.structs import replace

from otelcost.core import traits
from otelcost.core.observations import UNNAMED, Labels, Observation

Tree = dict[str, Observation]  # by span id

# The nearest span that has a claim, from a span upwards, and whether a tool span is on the way.
Owner = tuple[Observation | None, bool]


def build_tree(observations: list[Observation]) -> Tree:
    """A span delivered twice is one span. Spans without an id are all distinct, and get `#1`, `#2`, ..."""
    tree = {seen.span_id: seen for seen in observations}
    if len(tree) == len(observations) and "" not in tree:
        return tree
    tree = {}
    nameless = []
    for seen in observations:
        if not seen.span_id:
            nameless.append(seen)
        elif (known := tree.setdefault(seen.span_id, seen)) != seen:
            tree[seen.span_id] = fuller(known, seen)
    for number, seen in enumerate(sorted(nameless, key=_completeness), 1):
        tree[f"#{number}"] = replace(seen, span_id=f"#{number}")
    return tree


def fuller(one: Observation, other: Observation) -> Observation:
    """Of two deliveries of one span."""
    return max(one, other, key=_completeness)


def _completeness(seen: Observation) -> tuple[int, int, bytes]:
    tokens = seen.claim.usage.input + seen.claim.usage.output if seen.claim else -1
    return tokens, seen.end, msgspec.msgpack.encode(seen, order="sorted")


class CycleError(Exception):
    """Call `cut_cycles`, and start again."""


def owner_of(tree: Tree, seen: Observation, known: dict[str, Owner]) -> Owner:
    """`known` keeps the answers for the spans on the way, so that no path is walked twice."""
    path = []
    at: Observation | None = seen
    while at is not None and at.claim is None and at.span_id not in known:
        path.append(at)
        if len(path) > len(tree):
            raise CycleError
        at = tree.get(at.parent_id)
    owner, behind_tool = (at, False) if at is None or at.claim else known[at.span_id]
    for at in reversed(path):
        behind_tool = behind_tool or at.is_tool
        known[at.span_id] = owner, behind_tool
    return owner, behind_tool


def inherited_labels(tree: Tree, spans: list[Observation]) -> dict[str, Labels | None]:
    """The labels in force at each of these spans: its own, else those of its nearest ancestor."""
    known: dict[str, Labels | None] = {}
    for seen in spans:
        path = []
        at = seen.span_id
        while at not in known and at in tree:
            path.append(seen := tree[at])
            if len(path) > len(tree):
                raise CycleError
            at = seen.parent_id
        labels = known.get(at)
        for seen in reversed(path):
            if seen.labels:
                labels = labels | seen.labels if labels else seen.labels
            known[seen.span_id] = labels
    return known


def model_passed_on(seen: Observation, from_above: str) -> str:
    """The model of the calls below this span that name none. A tool may use any, and an embedder's is no chat's."""
    model = seen.claim.model if seen.claim and seen.claim.model else seen.idle_model
    is_another_agent = model == UNNAMED or (not model and seen.claim and seen.claim.traits & traits.SUM)
    return "" if seen.is_tool or is_another_agent or "embed" in model else model or from_above


def model_above(tree: Tree, seen: Observation, known: dict[str, str]) -> str:
    """`known` keeps what the spans on the way pass on, so that no path is walked twice."""
    path = []
    while seen.parent_id not in known and seen.parent_id in tree:
        path.append(seen := tree[seen.parent_id])
        if len(path) > len(tree):
            raise CycleError
    model = known.get(seen.parent_id, "")
    for seen in reversed(path):
        known[seen.span_id] = model = model_passed_on(seen, model)
    return model


def cut_cycles(tree: Tree) -> None:
    """Make the earliest span of each cycle a root."""
    reached_from: dict[str, str] = {}
    for origin in tree:
        at = origin
        while at in tree and at not in reached_from:
            reached_from[at] = origin
            at = tree[at].parent_id
        if reached_from.get(at) == origin:
            cycle = [tree[at]]
            while cycle[-1].parent_id != at:
                cycle.append(tree[cycle[-1].parent_id])
            root = min(cycle, key=lambda seen: (seen.start, seen.span_id))
            tree[root.span_id] = replace(root, parent_id="")
