"""The calls of one whole trace: each span with a claim goes below the nearest other, and is judged in its turn."""

from bisect import bisect_right
from collections.abc import Sequence
from operator import attrgetter

from msgspec import Struct
from msgspec.structs import replace

from otelcost.accounting.losses import Shortfall
from otelcost.accounting.siblings import LEARNS, Siblings
from otelcost.accounting.tree import (
    CycleError,
    Owner,
    Tree,
    build_tree,
    cut_cycles,
    inherited_labels,
    model_above,
    owner_of,
)
from otelcost.accounting.wrappers import Child, Judgement, judge
from otelcost.core import traits
from otelcost.core.absences import doubts_from
from otelcost.core.model_names import may_serve
from otelcost.core.observations import Call, Claim, Labels, Observation

IN_START_ORDER = attrgetter("start", "span_id")
START = attrgetter("start")
MOST_ADOPTERS = 64
PART_MARK = "+"  # between a span's id and the number of a further call that it stands for


class TraceCalls(Struct, gc=False):
    calls: list[Call]  # copies that are not nested are still apart
    shortfalls: Sequence[Shortfall] = ()
    judgements: dict[str, Judgement] | None = None  # by span id


def calls_in_trace(trace_id: str, observations: list[Observation]) -> TraceCalls:
    if len(observations) == 1 and (only := observations[0]).span_id:  # as most are, where nothing else is traced
        return TraceCalls(in_parts([as_call(trace_id, only, only.labels or None)]) if only.claim else [])
    tree = build_tree(observations)
    try:
        return _calls_in_tree(trace_id, tree, observations)
    except CycleError:
        cut_cycles(tree)
        return _calls_in_tree(trace_id, tree, observations)


def as_call(trace_id: str, seen: Observation, labels: Labels | None, model: str = "") -> Call:
    """A span with a claim, and the labels and the model that are in force at it."""
    claim: Claim = seen.claim  # type: ignore[assignment]
    if (
        model
        and not claim.model
        and not claim.traits & (traits.SIGN | traits.EMBEDDING)
        and may_serve(claim.provider, model)
    ):
        # Only as the request's, so that a copy that knows better still merges with it, and wins.
        claim = replace(
            claim, request_model=model, traits=claim.traits | doubts_from(claim.traits, model, claim.provider)
        )
    if claim.resource_labels:
        labels = claim.resource_labels | labels if labels else claim.resource_labels
    return Call(trace_id, seen.span_id, seen.start, seen.end, claim, labels, seen.threshold, [], seen.name)


def in_parts(calls: list[Call]) -> list[Call]:
    """A sum with no call below it is the calls that its reply lists, if it does."""
    for call in calls:  # grows as it goes
        if not call.claim.parts:
            continue
        whole, found = call.claim, call.claim.traits & ~(traits.SUM | traits.RUNNING_TOTAL)
        call.claim, *rest = (replace(whole, traits=found, usage=usage, parts=()) for usage in whole.parts)
        calls += [
            replace(call, span_id=f"{call.span_id}{PART_MARK}{number}", claim=claim, merged=[])
            for number, claim in enumerate(rest, 2)
        ]
    return calls


def is_agent(seen: Observation) -> bool:
    return seen.claim is not None and seen.claim.traits & traits.SUM != 0


def is_orphan(seen: Observation, tree: Tree) -> bool:
    return bool(seen.parent_id) and seen.parent_id not in tree and not is_agent(seen)


def adopter(orphan: Observation, agents: list[Observation]) -> Observation | None:
    """A call whose parent was lost still belongs to the agent around it. `agents` are roots, in start order."""
    begun = bisect_right(agents, orphan.start, key=START)
    for agent in reversed(agents[max(begun - MOST_ADOPTERS, 0) : begun]):
        if orphan.start < orphan.end <= agent.end:
            # With the agent's own parent missing too, the two may just be siblings.
            return None if agent.parent_id == orphan.parent_id else agent
    return None


def _calls_in_tree(trace_id: str, tree: Tree, delivered: list[Observation]) -> TraceCalls:
    claimants = []
    has_labels, found = False, 0
    for seen in tree.values():
        if seen.claim is not None:
            claimants.append(seen)
            found |= seen.claim.traits
        if seen.labels is not None:
            has_labels = True
    if not claimants:
        return TraceCalls([])
    if found & LEARNS or len(tree) < len(delivered):
        (siblings := Siblings()).learn(delivered if len(tree) < len(delivered) else claimants)
        amended = {seen.span_id: siblings.amended(seen) for seen in claimants}
        tree, claimants = tree | amended, [seen for seen in amended.values() if seen.claim]
    if len(claimants) == 1 and not has_labels and (only := claimants[0]).claim.model:  # type: ignore[union-attr]
        return TraceCalls(in_parts([as_call(trace_id, only, None)]))
    claimants.sort(key=IN_START_ORDER)
    inherited = inherited_labels(tree, claimants) if has_labels else None

    roots: list[Observation] = []
    children: dict[str, list[tuple[Call, bool]]] = {}
    calls: dict[str, Call] = {}
    owners: dict[str, Owner] = {}
    models: dict[str, str] = {}
    has_orphans = False
    for seen in claimants:
        model = "" if seen.claim.model else model_above(tree, seen, models)  # type: ignore[union-attr]
        calls[seen.span_id] = call = as_call(trace_id, seen, inherited[seen.span_id] if inherited else None, model)
        owner, is_behind_tool = tree.get(seen.parent_id), False
        if owner is None:
            has_orphans = has_orphans or bool(seen.parent_id)
        elif owner.claim is None:
            owner, is_behind_tool = owner_of(tree, owner, owners) if owner.parent_id else (None, False)
        if owner is None:
            roots.append(seen)
        elif owner.span_id in children:
            children[owner.span_id].append((call, is_behind_tool or seen.is_tool))
        else:
            children[owner.span_id] = [(call, is_behind_tool or seen.is_tool)]
    if has_orphans and len(roots) > 1 and (agents := list(filter(is_agent, roots))):
        adopted = {seen.span_id: agent for seen in roots if is_orphan(seen, tree) and (agent := adopter(seen, agents))}
        for span_id, agent in adopted.items():
            children.setdefault(agent.span_id, []).append((calls[span_id], False))
        for span_id in {agent.span_id for agent in adopted.values()}:
            children[span_id].sort(key=lambda child: IN_START_ORDER(child[0]))
        roots = [seen for seen in roots if seen.span_id not in adopted]
    if not children:
        return TraceCalls(in_parts(list(calls.values())))

    parents_first = [seen.span_id for seen in roots if seen.span_id in children]
    if len(children) > len(parents_first):
        for span_id in parents_first:  # grows as it goes
            parents_first += [call.span_id for call, _ in children[span_id] if call.span_id in children]
        if len(children) > len(parents_first):
            raise CycleError

    final: list[Call] = []
    shortfalls = []
    judged: dict[str, Judgement] = {}
    for span_id in reversed(parents_first):
        below: Sequence[Child] = children[span_id]
        if judged:
            below = [(judged.get(call.span_id) or call, is_behind_tool) for call, is_behind_tool in children[span_id]]
        judged[span_id] = judgement = judge(calls[span_id], below)
        final += judgement.final
        if judgement.shortfall:
            shortfalls.append(judgement.shortfall)
    for seen in roots:
        if root := judged[seen.span_id].call if seen.span_id in judged else calls[seen.span_id]:
            final.append(root)
    return TraceCalls(in_parts(final), shortfalls, judged)
