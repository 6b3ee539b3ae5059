"""The `models:` section."""

import re
from collections.abc import Mapping
from dataclasses import replace
from datetime import UTC, date, datetime, time
from decimal import Decimal
from fractions import Fraction
from itertools import permutations
from typing import Annotated, Any, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    field_validator,
    model_validator,
)

from otelcost.config.yaml_file import COMMA_FIX, Section
from otelcost.core.model_names import canonical
from otelcost.core.tiers import tier_name
from otelcost.core.times import DAY, nanoseconds
from otelcost.core.units import UNITS
from otelcost.pricing.rates import BLANK, DECLARED, Entry, Prices, Rate, Window


def plain_number(value: Any) -> Any:
    if isinstance(value, str):
        text = value.strip().removeprefix("$")
        if re.fullmatch(r"[\d.]*(?:,[\d.]+)+", text):
            raise ValueError(f"'{value}' has a comma: {COMMA_FIX}")
        if text == BLANK:
            raise ValueError(f"replace {BLANK} with the price in US dollars")
        return text
    return value


def _token_count(value: Any) -> Any:
    if isinstance(value, bool | Decimal):  # 200.000 would be read as 200
        raise ValueError(f"'{value}' is not a count of tokens: write it in digits alone, as in 200000")
    return plain_number(value)


def _daily_span(value: Any) -> Any:
    try:
        opens, closes = (time_of_day(time.fromisoformat(each.strip().zfill(5))) for each in str(value).split("-"))
    except ValueError:
        raise ValueError(f"'{value}' is not a part of the day: write it as 16:30-00:30, in UTC") from None
    if opens == closes:
        raise ValueError(f"'{value}' ends when it starts")
    return opens, closes


def time_of_day(moment: time) -> int:
    """Nanoseconds since midnight UTC."""
    return nanoseconds(datetime.combine(date(1970, 1, 1), moment)) % DAY


def listed(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def _as_time(value: Any) -> Any:
    if isinstance(value, str):
        try:
            return datetime.fromisoformat(value)
        except ValueError:
            raise ValueError(f"'{value}' is not a date: write it as 2025-06-10") from None
    if isinstance(value, date) and not isinstance(value, datetime):
        return datetime(value.year, value.month, value.day, tzinfo=UTC)
    return value


Price = Annotated[Annotated[Decimal, Field(ge=0, le=10**9, decimal_places=24)] | None, BeforeValidator(plain_number)]


_SHORTENED = {"input_per_1m": "input_per_million", "output_per_1m": "output_per_million"}  # as EvalCore has them
_KEYS = [[*unit.keys, *(short for short, key in _SHORTENED.items() if key in unit.keys)] for unit in UNITS]


class PriceList(Section, extra="allow"):
    """US dollars, under the keys of the units."""

    __pydantic_extra__: dict[str, Price] = Field(init=False)

    @classmethod
    def spellings(cls) -> list[list[str]]:
        return _KEYS + super().spellings()

    @model_validator(mode="after")
    def _spelled_out(self) -> Self:
        for short in self.__pydantic_extra__.keys() & _SHORTENED:
            self.__pydantic_extra__[_SHORTENED[short]] = self.__pydantic_extra__.pop(short)
        return self

    def prices(self) -> Prices:
        return {
            unit.name: Fraction(price) * unit.per / per
            for unit in UNITS
            for key, per in unit.keys.items()
            if (price := self.__pydantic_extra__.get(key)) is not None
        }


class LongContext(PriceList):
    above: Annotated[int, BeforeValidator(_token_count), Field(gt=0)]


class TierRate(PriceList):
    long_context: Annotated[tuple[LongContext, ...], BeforeValidator(listed)] = ()

    @field_validator("long_context")
    @classmethod
    def _distinct_thresholds(cls, steps: tuple[LongContext, ...]) -> tuple[LongContext, ...]:
        if len({step.above for step in steps}) < len(steps):
            raise ValueError("two steps have the same `above`: keep one")
        return steps

    def rate(self) -> Rate:
        steps = sorted(self.long_context, key=lambda step: step.above)
        return Rate(self.prices(), tuple((step.above, step.prices()) for step in steps))


class WholeRate(TierRate):
    tiers: dict[str, TierRate] = Field(default_factory=dict)

    @field_validator("tiers")
    @classmethod
    def _not_the_base_tier(cls, tiers: dict[str, TierRate]) -> dict[str, TierRate]:
        if base := next((name for name in tiers if not tier_name(name)), None):
            raise ValueError(f"'{base}' is the base rate: put its prices on the model itself")
        if len(set(map(tier_name, tiers))) < len(tiers):
            raise ValueError("two tiers differ only in case, or in an on_demand_ before the name: keep one")
        return tiers

    def rate(self) -> Rate:
        return replace(super().rate(), tiers={tier_name(name): tier.rate() for name, tier in self.tiers.items()})


class DailyRate(WholeRate):
    hours: Annotated[tuple[int, int], BeforeValidator(_daily_span)]

    def window(self) -> Window:
        return Window(*self.hours, self.rate())


class ModelRate(WholeRate):
    aliases: Annotated[tuple[str, ...], BeforeValidator(listed)] = ()
    start: Annotated[datetime | None, BeforeValidator(_as_time)] = Field(None, validation_alias="from", strict=True)
    time_of_day: Annotated[tuple[DailyRate, ...], BeforeValidator(listed)] = ()
    unpriced: str = ""

    @model_validator(mode="after")
    def _one_price_at_a_time(self) -> Self:
        if self.unpriced and (self.prices() or self.long_context or self.tiers or self.time_of_day):
            raise ValueError("`unpriced` cannot stand beside prices: remove one or the other")
        if any(one.window().covers(other.hours[0]) for one, other in permutations(self.time_of_day, 2)):
            raise ValueError("the hours of two time_of_day rates overlap")
        return self

    def rate(self) -> Rate:
        return replace(
            super().rate(),
            start=max(nanoseconds(self.start), 0) if self.start else 0,
            windows=tuple(each.window() for each in self.time_of_day),
            unpriced=self.unpriced,
        )


def _one_rate_at_a_time(rates: tuple[ModelRate, ...]) -> tuple[ModelRate, ...]:
    if not rates or len({rate.rate().start for rate in rates}) < len(rates):
        raise ValueError("list at least one rate, and give each after the first a different `from` date")
    return rates


def _distinct_names(models: dict[str, tuple[ModelRate, ...]]) -> dict[str, tuple[ModelRate, ...]]:
    owners: dict[str, str] = {}
    for model, rates in models.items():
        for name in (model, *(alias for rate in rates for alias in rate.aliases)):
            if not name.strip():
                raise ValueError('a name is empty: write "*" to cover every model')
            if "*" in name[:-1]:
                raise ValueError(f"'{name}': a * can only end a name")
            if (owner := owners.setdefault(canonical(name), model)) != model:
                raise ValueError(f"'{name}' is declared by both '{owner}' and '{model}': keep one")
    return models


ModelRates = Annotated[tuple[ModelRate, ...], BeforeValidator(listed), AfterValidator(_one_rate_at_a_time)]
Models = Annotated[
    dict[str, ModelRates],
    BeforeValidator(lambda models: {} if models is None else models),
    AfterValidator(_distinct_names),
]


def entries(models: Mapping[str, tuple[ModelRate, ...]], source: str = DECLARED) -> tuple[Entry, ...]:
    return tuple(
        Entry(
            name,
            tuple(sorted((rate.rate() for rate in rates), key=lambda rate: rate.start)),
            tuple(alias for rate in rates for alias in rate.aliases),
            source,
        )
        for name, rates in models.items()
    )
