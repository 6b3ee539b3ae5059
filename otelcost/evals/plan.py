"""From a suite and the command's options to the attempts that a run would make."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from pathlib import Path

from otelcost.config import yaml_file
from otelcost.config.settings import Config, ConfigSource, load_config
from otelcost.core.errors import OtelcostError
from otelcost.core.verdict import Limit
from otelcost.evals.attempt import Attempt, Component
from otelcost.evals.cases import Case
from otelcost.evals.datasets import Entry, load_entries, tagged
from otelcost.evals.endpoints import Endpoint, Remote
from otelcost.evals.errors import AttemptError
from otelcost.evals.keys import api_key
from otelcost.evals.recordings import Mode, Recordings, digest, file_digest
from otelcost.evals.resume import carry_forward
from otelcost.evals.runtime import Runtime
from otelcost.evals.scorers.base import Scorer
from otelcost.evals.spend import Rates
from otelcost.evals.suite import Require, Suite
from otelcost.evals.targets.base import Target
from otelcost.evals.targets.saved import Saved
from otelcost.pricing.rates import RateTable
from otelcost.reports.gates import as_budget
from otelcost.reports.words import count, listed

_NO_EFFECT = {"api_key_env", "max_retries", "timeout_seconds"}  # on a finished attempt


@dataclass(frozen=True)
class Options:
    config: ConfigSource = None
    catalog: bool = False
    targets: Sequence[str] = ()
    tags: Sequence[str] = ()
    budget_usd: Decimal | float | str | None = None
    allow_unpriced: bool = False
    early_exit: bool = False
    cache: Mode = "off"
    recordings: Path | None = None
    outputs: Path | None = None
    resume: Path | None = None
    trace_output: Path | None = None


@dataclass
class Arm:
    """One target's part of the run."""

    name: str
    target: Target
    attempts: list[Attempt]  # by case, then by trial
    halt: str | None = None

    @property
    def reads_traces(self) -> bool:
        return self.target.type == "trace"


@dataclass
class Plan:
    path: Path
    suite: Suite
    options: Options
    config: Config
    rates: RateTable
    cases: list[Case]
    scorers: dict[str, tuple[Scorer, ...]]  # by the case's id: the suite's, and then its own
    limit: Limit | None
    require: Require
    runtime: Runtime
    arms: list[Arm] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    _rates: dict[str, Rates] = field(default_factory=dict)

    def payers(self, arm: Arm) -> list[Component]:
        """The target, and each scorer that any case has."""
        return [arm.target, *_distinct(self.scorers.values())]

    def rates_of(self, payer: Component) -> Rates:
        if (key := repr(block := payer.rate())) not in self._rates:
            # A `cost:` block is the user's own word, so it comes before a list price.
            self._rates[key] = Rates(self.config.rates() if block else self.rates, block)
        return self._rates[key]

    def inputs(self) -> list[str | Path | None]:
        """The files that the run reads."""
        folder = self.path.parent
        named = [file for arm in self.arms for each in self.payers(arm) for file in each.files(folder)]
        datasets = [folder / each.file for each in self.suite.datasets if each.file]
        return [self.path, self.options.outputs, *datasets, *named, *(case.trace for case in self.cases)]

    def without_rate(self) -> list[str]:
        """The models that the suite names and no rate covers."""
        return sorted(
            {
                payer.model
                for arm in self.arms
                for payer in self.payers(arm)
                if isinstance(payer, Endpoint)
                and not self.rates_of(payer).covers(payer.api.provider, payer.model, payer.call_traits)
            }
        )

    def check_keys(self) -> None:
        """A judge's missing key must not be found only after the target has been paid."""
        if self.options.cache in ("off", "live"):
            for arm in (arm for arm in self.arms if not all(each.is_carried for each in arm.attempts)):
                try:
                    for payer in self.payers(arm):
                        api_key(payer.api_key_env if isinstance(payer, Remote) else None)
                except AttemptError as error:
                    raise OtelcostError(f"{self.path}: {error}") from None


def make_plan(path: Path, options: Options) -> Plan:
    suite = yaml_file.load(path, Suite)
    config = load_config(options.config)
    targets: dict[str, Target] = {name: suite.targets[name] for name in _chosen(suite, options)}
    every = load_entries(suite.datasets, path)
    entries = tagged(every, options.tags)
    _check_cases(entries, suite, {need for target in targets.values() for need in target.needs})
    _check_gates(every, suite, path)
    if options.outputs:
        targets = {options.outputs.name: Saved.load(options.outputs, [each.case for each in every])}
    cases = [each.case for each in entries]
    scorers = {each.case.id: (*suite.scorers, *each.scorers) for each in entries}
    for scorer in _distinct(scorers.values()):
        scorer.check(path.parent)

    budget_usd = suite.run.budget_usd if options.budget_usd is None else options.budget_usd
    budget = None if budget_usd is None else as_budget(budget_usd, options.allow_unpriced)
    recordings = Recordings(options.recordings or path.parent / ".otelcost" / "recordings", options.cache)
    first = suite.datasets[0].file
    runtime = Runtime(Path(first).stem if first and "*" not in first else path.stem, config, recordings)
    require = "any" if options.early_exit else suite.run.trials.require
    plan = Plan(path, suite, options, config, config.rates(options.catalog), cases, scorers, budget, require, runtime)
    plan.arms = [_arm(plan, name, target) for name, target in targets.items()]
    plan.notes += _notes(suite, options, entries, len(every))
    if options.resume:
        attempts = (attempt for arm in plan.arms for attempt in arm.attempts)
        plan.notes.append(carry_forward(options.resume, attempts, early_exit=options.early_exit))
    return plan


def _distinct(lists: Iterable[Iterable[Scorer]]) -> list[Scorer]:
    return list({id(scorer): scorer for each in lists for scorer in each}.values())


def _check_cases(entries: list[Entry], suite: Suite, needs: set[str]) -> None:
    """`needs` are the fields that the targets read."""
    for place, case, own, _ in entries:
        if missing := [name for name in sorted(needs) if getattr(case, name) is None]:
            raise OtelcostError(f"{place}: the case has no `{missing[0]}`, which the target needs")
        if not suite.scorers and not own:
            raise OtelcostError(f"{place}: nothing would grade this case: give it or the suite `scorers`")


def _check_gates(entries: list[Entry], suite: Suite, path: Path) -> None:
    types = {scorer.type for scorer in _distinct((suite.scorers, *(each.scorers for each in entries)))}
    for gate in suite.run.gates:
        if gate.scorer and gate.scorer not in types:
            fix = f"use {', '.join(sorted(types))}"
            raise OtelcostError(f"{path}: run.gates: no scorer has the type '{gate.scorer}': {fix}")


def _notes(suite: Suite, options: Options, entries: list[Entry], whole: int) -> Iterator[str]:
    if options.tags:
        yield f"This run covers {len(entries):,} of {count(whole, 'case')}: those tagged {' or '.join(options.tags)}."
    if unread := {key for entry in entries for key in entry.unread}:
        yield f"These keys of the cases are not read, and check nothing: {listed(unread, 20)}."
    if suite.run.history:
        yield "run.history has no effect: keep the JSON reports, and compare them with `otelcost diff`."


def _chosen(suite: Suite, options: Options) -> Sequence[str]:
    if options.outputs:
        if options.targets:
            raise OtelcostError("--outputs grades saved answers and runs no target: leave out --target and --matrix")
        return ()
    names = options.targets or suite.run.matrix
    if not names and len(suite.targets) > 1:
        raise OtelcostError(
            f"the suite has several targets: choose from {', '.join(suite.targets)} with --target or --matrix"
        )
    if names and (fault := suite.fault_in(names)):
        raise OtelcostError(fault)
    return names or list(suite.targets)


def _arm(plan: Plan, name: str, target: Target) -> Arm:
    arm, folder = Arm(name, target, []), plan.path.parent
    declared = repr(plan.config.rates())
    payers = plan.payers(arm)
    rates = {id(each): plan.rates_of(each) for each in payers}
    settings = {
        id(each): (each.model_dump(exclude=_NO_EFFECT, exclude_unset=True), *map(file_digest, each.files(folder)))
        for each in payers
    }
    setups: dict[tuple[int, ...], tuple[str, list[Rates], frozenset[str]]] = {}  # most cases share one
    for case in plan.cases:
        scorers = plan.scorers[case.id]
        if (ids := tuple(map(id, (target, *scorers)))) not in setups:
            # A cost scorer's verdict depends on the rates.
            prices = any(each.type == "cost" for each in scorers) and (declared, plan.options.catalog)
            judges = frozenset(each.model for each in scorers if isinstance(each, Endpoint))
            setups[ids] = digest(name, [settings[each] for each in ids], prices), [rates[each] for each in ids], judges
        setup, by_payer, judges = setups[ids]
        fingerprint = digest(setup, case.id, case.input, case.expected, case.context, target.source_of(case))
        for trial in range(1, plan.suite.run.trials.count + 1):
            arm.attempts.append(Attempt(case, trial, folder, by_payer, plan.runtime, fingerprint, judges))
    return arm
