"""The calls that an attempt made, and the rates that they are priced at."""

import dataclasses
from collections.abc import Iterable
from typing import Literal, NamedTuple

from msgspec import Struct

from otelcost.accounting.tally import Sum, Tally, tally
from otelcost.config.rates import ModelRate, entries
from otelcost.core.doubts import Doubt
from otelcost.core.observations import Call, Claim
from otelcost.core.times import LATEST
from otelcost.pricing.pricer import Pricer, Reason, Tariff
from otelcost.pricing.rates import OF_A_SUITE, RateTable

Role = Literal["pipeline", "judge"]
TARGET = 0  # the first payer; the scorers follow, in order

# Why an attempt's pipeline may have spent more than its calls show.
Untraced = Literal[
    "native",
    "no_calls",
    "saved",
    "http",
    "no_spans",
    "no_model_spans",
    "unflushed",
    "left_running",
    "failed",
    "unreadable",
    "cut_short",
]

_UNCOVERED = (Reason.NO_RATE, Reason.NO_MODEL, Reason.HALF_RATE, Reason.NO_DATED_RATE, Reason.OTHER_CURRENCY)


class Charge(Struct):
    payer: int
    calls: list[Call]
    is_recorded: bool  # read from a trace or a recording, so this run did not pay for it
    doubts: list[Doubt] = []

    @property
    def role(self) -> Role:
        return "pipeline" if self.payer == TARGET else "judge"


class Priced(NamedTuple):
    charge: Charge
    tally: Tally
    sum: Sum


class Rates(Pricer):
    """Declared model rates, and then a `cost:` block for every call that they do not cover."""

    def __init__(self, declared: RateTable, block: ModelRate | None) -> None:
        super().__init__(declared)
        self._block = block and Pricer(
            dataclasses.replace(declared, entries=entries({"*": (block,)}, OF_A_SUITE), catalog=None)
        )

    def tariff(self, call: Call) -> Tariff:
        tariff = super().tariff(call)
        return self._block.tariff(call) if self._block and tariff.reason in _UNCOVERED else tariff

    def covers(self, provider: str, model: str, traits: int = 0) -> bool:
        claim = Claim("", 0, traits, model, model, provider)
        return self.tariff(Call("", "", LATEST - 1, LATEST - 1, claim)).card is not None

    def tally(self, calls: Iterable[Call]) -> Tally:
        return tally(calls, self)
