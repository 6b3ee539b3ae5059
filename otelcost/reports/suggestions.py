"""The config lines that would price what is unpriced."""

import json
import re
from collections import defaultdict

from msgspec.structs import replace

from otelcost.accounting.tally import Sum, Tally
from otelcost.core import traits
from otelcost.core.units import UNIT, UNITS, Unrated
from otelcost.core.usage import own_counts
from otelcost.pricing.margins import Why
from otelcost.pricing.pricer import CostClass, Reason, Tariff
from otelcost.pricing.rates import BLANK, DECLARED, OF_A_SUITE, RateTable
from otelcost.reports.doubts import margins_in

_PLAIN_KEY = re.compile(r"[A-Za-z][\w./-]*", re.ASCII)
_YAML_WORDS = ("yes", "no", "true", "false", "on", "off", "null")
_IF_SO = "  # only if that is so"
_NO_CACHE = "caching: false" + _IF_SO
_SETTLED_BY: dict[object, str] = {
    Why.WRITES_OMITTED: _NO_CACHE,
    Why.INPUT_OMITTED: _NO_CACHE,
    Why.CACHE_UNPLACED: "input_includes_cache: TRUE_OR_FALSE",
    Why.UNPROVEN_COST: "costs_are_charges: TRUE_OR_FALSE",
    Why.THOUGHTS_OMITTED: "output_includes_reasoning: true" + _IF_SO,
    Why.GUESSED: "streams: false" + _IF_SO,
    Reason.AGENT_ONLY: "model_calls: false" + _IF_SO,
    Reason.REQUEST_ONLY: "model_calls: false" + _IF_SO,
}
_BASE = ("input_per_million", "output_per_million")


def suggest_config(tally: Tally) -> str | None:
    keys: dict[str, set[str]] = defaultdict(set)
    tiers: dict[str, set[str]] = defaultdict(set)
    for tariff, line in tally.lines.items():
        if tariff.rate_source == OF_A_SUITE:  # what a `cost:` block lacks belongs in that block
            continue
        name = tariff.rate or tariff.model
        if missing := _missing_keys(tariff, line):
            keys[name] |= missing
        needs_tier = tariff.reason in (Reason.NO_RATE, Reason.NO_TIER_RATE) and tariff.tier
        if needs_tier and tariff.cost_class is CostClass.UNPRICED:
            tiers[name].add(tariff.tier)
        if _is_listed(tariff) and (missing or name in tiers):  # a declared entry replaces the whole of a listed one
            keys[name] |= _missing_keys(replace(tariff, cost_class=CostClass.UNPRICED, reason=Reason.NO_RATE), line)
    lines = []
    for name in sorted(keys.keys() | tiers.keys()):
        lines.append(f"  {yaml_key(name)}:")
        lines += [f"    {key}: {BLANK}" for key in sorted(keys[name], key=lambda key: (key not in _BASE, key))]
        lines += ["    tiers:"] if tiers[name] else []
        lines += [
            f"      {yaml_key(tier)}: {{{_BASE[0]}: {BLANK}, {_BASE[1]}: {BLANK}}}" for tier in sorted(tiers[name])
        ]
    taught = _emitter_lines(tally)
    return "\n".join([*(["models:", *lines] if lines else []), *(["emitters:", *taught] if taught else [])]) or None


def _emitter_lines(tally: Tally) -> list[str]:
    questions: dict[str, set[str]] = defaultdict(set)
    unread: dict[str, set[str]] = defaultdict(set)
    caching = {(each.scope, each.model) for each, line in tally.lines.items() if line.usage.cache_read}
    for tariff, line in tally.lines.items():
        whys = [margin.why for margin in margins_in(tariff, line)]
        if keys := {_SETTLED_BY[why] for why in (*whys, tariff.reason) if why in _SETTLED_BY}:
            if _NO_CACHE in keys and line.usage.cache_read + line.usage.cache_write:
                keys ^= {_NO_CACHE, "omits_zeros: true" + _IF_SO}
            elif (tariff.scope, tariff.model) in caching or ("", tariff.model) in caching:
                keys.discard(_NO_CACHE)
            questions[tariff.scope or "*"] |= keys
        if Why.UNREAD in whys or (tariff.cost_class is CostClass.UNPRICED and tariff.reason is Reason.UNREAD_USAGE):
            unread[tariff.scope or "*"].update(tariff.unread)
    lines = []
    for scope in sorted({scope for scope, keys in questions.items() if keys} | unread.keys()):
        lines += [f"  {yaml_key(scope)}:", *(f"    {key}" for key in sorted(questions[scope]))]
        lines += ["    units:"] if unread[scope] else []
        lines += [f"      {yaml_key(key)}: UNIT" for key in sorted(unread[scope])]
    return lines


def next_steps(tally: Tally, rates: RateTable) -> list[str]:
    """The ways to get rates without typing them."""
    if rates.catalog:
        if any(_is_listed(tariff) and _lacks_a_price(tariff, line) for tariff, line in tally.lines.items()):
            return ["Run `otelcost rates init PATH` to write the list prices to otelcost.yaml, and add to them there."]
        return []
    unpriced = [tariff for tariff in tally.lines if tariff.cost_class is CostClass.UNPRICED]
    if not any(tariff.reason is Reason.NO_RATE and not tariff.rate for tariff in unpriced):
        return []
    return [
        "Run `otelcost rates init PATH` to write these models' list prices to otelcost.yaml.",
        "Or add `--catalog` to use list prices for this run only.",
    ]


def _is_listed(tariff: Tariff) -> bool:
    return bool(tariff.rate) and tariff.rate_source != DECLARED


def _lacks_a_price(tariff: Tariff, line: Sum) -> bool:
    lacks_tier = tariff.cost_class is CostClass.UNPRICED and tariff.reason is Reason.NO_TIER_RATE
    return lacks_tier or bool(_missing_keys(tariff, line))


def yaml_key(name: str) -> str:
    is_plain = _PLAIN_KEY.fullmatch(name) and name.lower() not in _YAML_WORDS
    return name if is_plain else json.dumps(name, ensure_ascii=not name.isprintable())


def _missing_keys(tariff: Tariff, line: Sum) -> set[str]:
    units = {margin.unit for margin in margins_in(tariff, line) if margin.why is Why.UNDERPRICED}
    reason = tariff.reason if tariff.cost_class is CostClass.UNPRICED else None
    is_new = reason in (Reason.NO_RATE, Reason.OTHER_CURRENCY)
    if (is_new and not tariff.traits & traits.NO_INPUT) or reason is Reason.HALF_RATE:
        units |= {"input"} if tariff.traits & traits.EMBEDDING else {"input", "output"}
    if is_new:
        own = own_counts(line.usage)
        needed = [unit.name for unit in UNITS if unit.unrated not in (Unrated.SAME, Unrated.FREE)]
        units |= {name for name in needed if own[name]} - {"input", "output"}
    elif reason and reason is not Reason.NO_UNIT_COUNT:
        units.update(tariff.units)
    return {UNIT[name].key for name in units}
