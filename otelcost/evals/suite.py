"""evals.yaml."""

from collections.abc import Sequence
from decimal import Decimal
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import BeforeValidator, Field, field_validator, model_validator

from otelcost.config.yaml_file import Section
from otelcost.evals.datasets import Dataset
from otelcost.evals.fields import Described, Name, none_as_empty, typed
from otelcost.evals.scorers import AnyScorer
from otelcost.evals.targets import AnyTarget

Require = Literal["all", "majority", "any"]
GateType = Literal["pass_rate", "mean_score", "accuracy", "macro_f1"]


class Gate(Described):
    type: GateType
    min: Decimal
    scorer: str | None = None
    decides: bool = False  # in place of the rule that every case must pass

    @model_validator(mode="after")
    def _fits_its_type(self) -> Self:
        if self.type != "mean_score" and not 0 <= self.min <= 1:
            raise ValueError(f"{self.type} is from 0 to 1, not {self.min}: write 0.95 for 95%")
        if self.type != "mean_score" and self.scorer:
            raise ValueError("only a mean_score gate takes a `scorer`")
        if self.type != "pass_rate" and self.decides:
            raise ValueError("only a pass_rate gate takes `decides`, since only it counts every failed case")
        return self


class Trials(Section):
    count: int = Field(ge=1, le=1000)
    require: Require = "all"


_gate_type = typed("gate", get_args(GateType))


class RunSection(Section):
    budget_usd: Decimal | None = Field(default=None, gt=0, lt=10**15)
    concurrency: int = Field(default=4, ge=1, le=256)
    trials: Annotated[Trials, BeforeValidator(lambda it: it if isinstance(it, dict) else {"count": it})] = Field(
        default_factory=lambda: Trials(count=1)
    )
    gates: tuple[Annotated[Gate, BeforeValidator(_gate_type)], ...] = ()
    matrix: tuple[Name, ...] | None = None
    classification: bool = False
    history: bool = False  # EvalCore's store of past runs, which no verdict depends on

    @property
    def classifies(self) -> bool:
        return self.classification or any(gate.type in ("accuracy", "macro_f1") for gate in self.gates)


class Suite(Described):
    targets: dict[Name, AnyTarget]
    datasets: tuple[Dataset, ...]
    scorers: Annotated[tuple[AnyScorer, ...], BeforeValidator(lambda it: () if it is None else it)] = ()
    run: Annotated[RunSection, BeforeValidator(none_as_empty)] = Field(default_factory=RunSection)

    @field_validator("targets", "datasets", mode="before")
    @classmethod
    def _not_empty(cls, given: Any) -> Any:
        if not given:
            raise ValueError("a suite needs at least one")
        return given

    @model_validator(mode="after")
    def _names_are_known(self) -> Self:
        if self.run.matrix is not None and (fault := self.fault_in(self.run.matrix)):
            raise ValueError(f"run.matrix: {fault}")
        return self

    def fault_in(self, names: Sequence[str]) -> str | None:
        """What is wrong with this choice of targets."""
        if unknown := [name for name in names if name not in self.targets]:
            return f"there is no target '{unknown[0]}': use {', '.join(self.targets)}"
        return None if names and len(set(names)) == len(names) else "name each target once"
