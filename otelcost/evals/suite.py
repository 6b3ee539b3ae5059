"""evals.yaml."""

from collections.abc import Sequence
from decimal import Decimal
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from otelcost.config.yaml_file import Section
from otelcost.evals.cases import Dataset
from otelcost.evals.fields import Name, lacking, typed
from otelcost.evals.scorers import AnyScorer
from otelcost.evals.targets import AnyTarget

Require = Literal["all", "majority", "any"]

_CLASSIFY = "use the exact scorer with a pass_rate gate"


class Gate(Section):
    type: Literal["pass_rate", "mean_score"]
    min: Decimal
    scorer: str | None = None

    @model_validator(mode="after")
    def _fits_its_type(self) -> Self:
        if self.type == "pass_rate" and not 0 <= self.min <= 1:
            raise ValueError(f"a pass_rate is from 0 to 1, not {self.min}: write 0.95 for 95%")
        if self.type == "pass_rate" and self.scorer:
            raise ValueError("only a mean_score gate takes a `scorer`")
        return self


class Trials(Section):
    count: int = Field(ge=1, le=1000)
    require: Require = "all"


_gate_type = typed("gate", ("pass_rate", "mean_score"))


class RunSection(Section):
    budget_usd: Decimal | None = Field(default=None, gt=0, lt=10**15)
    concurrency: int = Field(default=4, ge=1, le=256)
    trials: Annotated[Trials, BeforeValidator(lambda it: it if isinstance(it, dict) else {"count": it})] = Field(
        default_factory=lambda: Trials(count=1)
    )
    gates: tuple[Annotated[Gate, BeforeValidator(_gate_type)], ...] = ()
    matrix: tuple[Name, ...] | None = None
    classification: bool = False
    history: bool = False

    @field_validator("classification", "history")
    @classmethod
    def _is_off(cls, is_on: bool, info: Any) -> bool:
        if is_on:
            instead = (
                _CLASSIFY if info.field_name == "classification" else "keep JSON reports, and `otelcost diff` them"
            )
            raise lacking(f"run.{info.field_name}", instead)
        return is_on


class Suite(Section):
    targets: dict[Name, AnyTarget]
    datasets: tuple[Dataset, ...]
    scorers: tuple[AnyScorer, ...]
    run: Annotated[RunSection, BeforeValidator(lambda it: {} if it is None else it)] = Field(default_factory=RunSection)

    @field_validator("targets", "datasets", "scorers", mode="before")
    @classmethod
    def _not_empty(cls, given: Any) -> Any:
        if not given:
            raise ValueError("a suite needs at least one")
        return given

    @model_validator(mode="after")
    def _names_are_known(self) -> Self:
        types = {scorer.type for scorer in self.scorers}
        for gate in self.run.gates:
            if gate.scorer and gate.scorer not in types:
                raise ValueError(f"run.gates: no scorer has the type '{gate.scorer}': use {', '.join(sorted(types))}")
        if self.run.matrix is not None and (fault := self.fault_in(self.run.matrix)):
            raise ValueError(f"run.matrix: {fault}")
        return self

    def fault_in(self, names: Sequence[str]) -> str | None:
        """What is wrong with this choice of targets."""
        if unknown := [name for name in names if name not in self.targets]:
            return f"there is no target '{unknown[0]}': use {', '.join(self.targets)}"
        return None if names and len(set(names)) == len(names) else "name each target once"
