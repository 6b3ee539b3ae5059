"""The `emitters` section."""

from pydantic import BaseModel, ConfigDict, Field, field_validator

from otelcost.core.teaching import IGNORE, MODEL, Teaching
from otelcost.core.units import UNIT


class EmitterSettings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)

    units: dict[str, str] = Field(default_factory=dict)
    input_includes_cache: bool | None = None
    output_includes_reasoning: bool | None = None
    caching: bool = True
    omits_zeros: bool = False
    costs_are_charges: bool | None = None
    streams: bool = True
    model_calls: bool = True

    @field_validator("units")
    @classmethod
    def _are_known(cls, units: dict[str, str]) -> dict[str, str]:
        for attribute, unit in units.items():
            if unit not in (*UNIT, "total", MODEL, IGNORE):
                raise ValueError(
                    f"{attribute}: {unit!r} is no unit. Use one of {', '.join(UNIT)}, total, {MODEL} or {IGNORE}"
                )
        return units

    def teaching(self, scope: str) -> Teaching:
        return Teaching(scope, tuple(self.units.items()), **self.model_dump(exclude={"units"}))
