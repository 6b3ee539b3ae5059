"""An entry as the YAML that declares it."""

from collections.abc import Iterator
from datetime import UTC, datetime, time, timedelta
from decimal import Context
from fractions import Fraction

from otelcost.core.units import UNIT
from otelcost.pricing.rates import Entry, Prices, Rate
from otelcost.reports.suggestions import yaml_key

Tree = str | dict[str, "Tree"] | list["Tree"]  # scalars and keys are YAML already

_EXACT = Context(prec=60)
_LONGEST_PRICE = 40
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def block_lines(entry: Entry) -> list[str]:
    return list(_block({yaml_key(entry.name): _tree(entry)}))


def flow_line(entry: Entry) -> str:
    """For a `models:` that is written in braces."""
    return f"{yaml_key(entry.name)}: {_flow(_tree(entry))},"


def number(price: Fraction) -> str:
    return f"{_EXACT.divide(price.numerator, price.denominator):f}"


def moment(nanoseconds: int) -> str:
    return _utc(nanoseconds).isoformat().removesuffix("T00:00:00+00:00")


def _utc(nanoseconds: int) -> datetime:
    return _EPOCH + timedelta(microseconds=nanoseconds // 1000)


def _clock(nanoseconds: int) -> str:
    at: time = _utc(nanoseconds).time()
    return at.isoformat("auto" if at.second or at.microsecond else "minutes")


def _tree(entry: Entry) -> Tree:
    rates = [_rate(rate) for rate in entry.rates]
    if entry.aliases:
        rates[0] = {"aliases": _flow(list(map(yaml_key, entry.aliases))), **rates[0]}
    return _one_or_more(list(rates))


def _one_or_more(items: list[Tree]) -> Tree:
    return items[0] if len(items) == 1 else items


def _rate(rate: Rate) -> dict[str, Tree]:
    steps: list[Tree] = [{"above": str(above), **_prices(prices)} for above, prices in rate.long_context]
    parts: dict[str, Tree] = {
        "from": moment(rate.start) if rate.start else "",
        "unpriced": yaml_key(rate.unpriced) if rate.unpriced else "",
        **_prices(rate.prices),
        "long_context": _one_or_more(steps),
        "tiers": {yaml_key(name): _tier(tier) for name, tier in rate.tiers.items()},
        "time_of_day": [
            {"hours": f'"{_clock(window.opens)}-{_clock(window.closes)}"', **_rate(window.rate)}
            for window in rate.windows
        ],
    }
    return {key: part for key, part in parts.items() if part}


def _tier(tier: Rate) -> Tree:
    return _rate(tier) if tier.long_context else _flow(_rate(tier))


def _prices(prices: Prices) -> dict[str, Tree]:
    return dict(_exactly(name, price) for name, price in prices.items())


def _exactly(name: str, price: Fraction) -> tuple[str, Tree]:
    """Under the first key for which it has an end: $0.111 an hour has none by the second."""
    unit = UNIT[name]
    spellings = [(key, number(price * per / unit.per)) for key, per in unit.keys.items()]
    return next((each for each in spellings if len(each[1]) < _LONGEST_PRICE), spellings[0])


def _flow(tree: Tree) -> str:
    if isinstance(tree, dict):
        return "{" + ", ".join(f"{key}: {_flow(value)}" for key, value in tree.items()) + "}"
    return tree if isinstance(tree, str) else f"[{', '.join(map(_flow, tree))}]"


def _block(tree: Tree) -> Iterator[str]:
    if isinstance(tree, str) or not tree:
        yield _flow(tree)
    elif isinstance(tree, list):
        for item in tree:
            yield from (("  " if at else "- ") + line for at, line in enumerate(_block(item)))
    else:
        for key, value in tree.items():
            if isinstance(value, str) or not value or (isinstance(value, dict) and "above" in value):
                yield f"{key}: {_flow(value)}"
            else:
                yield f"{key}:"
                yield from (f"  {line}" for line in _block(value))
