"""The entries to add to a config, so that it prices some traces exactly as `--catalog` would.

A declared name covers every host and snapshot that no narrower name claims. So each model gets the widest
name that leaves the other models in the traces as they should be.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

from otelcost.core.model_names import FAMILY, canonical
from otelcost.pricing.matching import Matcher, spellings
from otelcost.pricing.rates import DECLARED, Catalog, Entry, Match
from otelcost.rate_tools.survey import Kind


@dataclass
class Additions:
    added: list[Match] = field(default_factory=list)
    unknown: dict[Kind, str] = field(default_factory=dict)  # with the reason
    declared: list[str] = field(default_factory=list)  # the user's entries that the traces use


def additions_for(kinds: Iterable[Kind], declared: Sequence[Entry], catalog: Catalog) -> Additions:
    matcher = Matcher(declared)
    result = Additions()
    families: dict[str, dict[Kind, Match]] = defaultdict(dict)  # names of different families never meet
    for kind in sorted(kinds, key=lambda kind: (len(spellings(*kind)[0]), kind)):
        own = matcher.find(*kind)
        match = families[FAMILY[kind.model]][kind] = own or catalog.find(*kind)
        if own:
            result.declared.append(own.entry.name)
        elif not match.entry.name:
            result.unknown[kind] = match.entry.rates[0].unpriced
    for _, wanted in sorted(families.items()):
        added, clashes = _name_family(wanted, declared)
        if clashes:  # any name would misprice one of them
            why = f"no name tells {clashes[0]} from the same model at another price: declare it, or use --catalog"
            result.unknown |= {kind: why for kind, match in wanted.items() if match.entry.source != DECLARED}
        else:
            result.added += added
    result.declared = sorted(set(result.declared))
    return result


def _name_family(wanted: dict[Kind, Match], declared: Sequence[Entry]) -> tuple[list[Match], list[Kind]]:
    taken = {canonical(name) for entry in declared for name in (entry.name, *entry.aliases)}
    added: list[Match] = []

    def wrong(*trial: Match) -> set[Kind]:
        matcher = Matcher([*declared, *(each.entry for each in (*added, *trial))])
        return {kind for kind, match in wanted.items() if not _same(matcher.find(*kind), match)}

    # A forced choice can take in a model that was right before, which then needs a name of its own.
    for _ in wanted:
        before, pending = len(added), wrong()
        for kind, match in wanted.items():
            if kind not in pending:
                continue
            names = [name for name in _names(kind, match) if canonical(name) not in taken]
            trials = [match._replace(entry=replace(match.entry, name=name, aliases=())) for name in names]
            fixes = [(trial, left) for trial in trials if kind not in (left := wrong(trial))]
            if fixes:
                chosen, pending = min(fixes, key=lambda fix: len(fix[1] - pending))
                added.append(chosen)
                taken.add(canonical(chosen.entry.name))
        if len(added) == before:
            break
    return sorted(added, key=lambda match: match.entry.name), sorted(wrong())


def _same(found: Match | None, wanted: Match) -> bool:
    if not wanted.entry.name:
        return found is None or all(rate.unpriced for rate in found.entry.rates)
    if found is None or (found.dropped_region and not wanted.dropped_region):
        return False
    return found.entry.rates == wanted.entry.rates


def _names(kind: Kind, match: Match) -> list[str]:
    """From the widest to the narrowest."""
    at_provider = f"{kind.provider}/" if kind.provider else ""
    listed = [match.entry.name, at_provider + match.entry.name] if match.entry.name else []
    names = [*listed, at_provider + kind.model, spellings(*kind)[0]]
    return [name for name in dict.fromkeys(names) if "*" not in name]
