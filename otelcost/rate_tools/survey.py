"""Which models some traces use, and how the rates at hand treat them."""

import os
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

from otelcost.accounting.tally import Tally, combined, tally
from otelcost.core import traits
from otelcost.core.errors import Problem
from otelcost.core.money import Money, from_reported
from otelcost.core.observations import Call
from otelcost.engine.outcome import Progress, Question
from otelcost.engine.run import run
from otelcost.pricing.pricer import Pricer
from otelcost.pricing.rates import RateTable


class Kind(NamedTuple):
    """All that decides which entry covers a call."""

    model: str
    request_model: str = ""
    provider: str = ""

    def __str__(self) -> str:
        return f"{self.model} at {self.provider}" if self.provider else self.model


@dataclass
class Use:
    calls: int = 0
    latest: int = 0  # when the last of them started
    is_embedding: bool = True
    # Of the calls that have both a cost on the span and a rate.
    reported: Money = 0
    at_rates: Money = 0

    def add(self, other: Use) -> None:
        self.calls += other.calls
        self.latest = max(self.latest, other.latest)
        self.is_embedding &= other.is_embedding
        self.reported += other.reported
        self.at_rates += other.at_rates


@dataclass
class Survey:
    uses: dict[Kind, Use] = field(default_factory=dict)
    tally: Tally = field(default_factory=Tally)
    problems: list[Problem] = field(default_factory=list)
    skipped: list[Problem] = field(default_factory=list)


def survey(paths: Iterable[str | os.PathLike[str]], rates: RateTable, progress: Progress | None = None) -> Survey:
    question = Question(partial(_survey_calls, replace(rates, prefer_derived=True)), rates.teachings)
    with run(paths, question, progress) as outcome:
        whole = combined(part.tally for part in outcome.summaries)
    uses: dict[Kind, Use] = defaultdict(Use)
    for part in outcome.summaries:
        for kind, use in part.uses.items():
            uses[kind].add(use)
    return Survey(dict(sorted(uses.items())), whole, outcome.account.problems, outcome.account.skipped)


def _survey_calls(rates: RateTable, calls: list[Call]) -> Survey:
    pricer = Pricer(rates)
    alike: dict[tuple[str, str, str], list[Call]] = defaultdict(list)
    for call in calls:
        claim = call.claim
        if claim.model and not claim.traits & traits.FAILED:
            alike[claim.model, claim.request_model, claim.provider].append(call)
    return Survey({Kind(*kind): _use(each, pricer) for kind, each in alike.items()}, tally(calls, pricer))


def _use(calls: list[Call], pricer: Pricer) -> Use:
    is_embedding = all(call.claim.traits & traits.EMBEDDING for call in calls)
    use = Use(len(calls), max(call.start for call in calls), is_embedding)
    for call in calls:
        if call.claim.traits & (traits.COST_BILLED | traits.COST_ESTIMATED) and (card := pricer.tariff(call).card):
            use.reported += from_reported(call.claim.cost)
            use.at_rates += card.cost(call.claim.usage)
    return use
