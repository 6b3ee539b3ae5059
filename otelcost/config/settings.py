"""The whole of otelcost.yaml, and where it is found."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from pydantic import Field

from otelcost.config import yaml_file
from otelcost.config.catalog import bundled_catalog
from otelcost.config.emitters import EmitterSettings
from otelcost.config.rates import Models, entries
from otelcost.config.runs import RunSettings
from otelcost.config.serve import ServeSettings
from otelcost.pricing.rates import RateTable

DEFAULT_PATH = Path("otelcost.yaml")


class Config(RunSettings, ServeSettings):
    models: Models = Field(default_factory=dict)
    emitters: dict[str, EmitterSettings] = Field(default_factory=dict)
    prefer: Literal["reported", "derived"] = "reported"

    def rates(self, catalog: bool = False) -> RateTable:
        """With `catalog`, list prices cover the models that have no declared rate."""
        taught = tuple(each.teaching(scope) for scope, each in self.emitters.items())
        return RateTable(entries(self.models), self.prefer == "derived", bundled_catalog() if catalog else None, taught)


type ConfigSource = Config | Mapping[str, Any] | str | os.PathLike[str] | None


def config_path(given: str | os.PathLike[str] | None = None) -> Path | None:
    """The file that was named, else OTELCOST_CONFIG, else ./otelcost.yaml if there is one."""
    if named := given or os.environ.get("OTELCOST_CONFIG"):
        return Path(named)
    return DEFAULT_PATH if DEFAULT_PATH.exists() else None


def load_config(source: ConfigSource = None) -> Config:
    if isinstance(source, Config):
        return source
    if isinstance(source, Mapping):
        return yaml_file.validate(dict(source), Config, "config")
    path = config_path(source)
    return yaml_file.load(path, Config) if path else Config()
