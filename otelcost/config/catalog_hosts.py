"""The hosts in genai-prices' bundled data, and the names under which each lists its models."""

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cache, cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

from otelcost.core.model_names import canonical, region, stems, undecorations

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo, Provider

# The catalogue's own provider rules are too loose: they take azure.ai.openai for OpenAI.
_HOST_OF = {
    **dict.fromkeys(("aws.bedrock", "aws_bedrock", "bedrock", "bedrock_converse", "amazon_bedrock"), "aws"),
    **dict.fromkeys(("azure.ai.openai", "azure.ai.inference", "azure_openai", "azure_ai"), "azure"),
    **dict.fromkeys(("gcp.gemini", "gcp.vertex_ai", "gcp.gen_ai", "gemini", "vertex_ai", "vertex"), "google"),
    **dict.fromkeys(("google_genai", "google_vertexai", "google-gla", "google-vertex"), "google"),
    **dict.fromkeys(("github", "copilot"), "github-copilot"),
}


class Listing(NamedTuple):
    name: str  # the widest of the model's names that covers what was asked for, as the catalogue spells it
    model: ModelInfo
    seller: Host
    dropped_region: str


class Host:
    def __init__(self, provider: Provider) -> None:
        self.id = provider.id
        self._provider = provider

    def makes(self, name: str) -> bool:
        rule = self._provider.model_match
        return bool(rule and rule.is_match(name)) or (self.id == "openai" and name.startswith("text-embedding-"))

    def lists(self, name: str) -> bool:
        return name in self._names

    def find(self, name: str) -> Listing | None:
        """The listing that covers a canonical name by the rule for declared names, and by no looser one."""
        sellers = [self, *filter(None, map(host_named, self._provider.fallback_model_providers or ()))]
        return next(filter(None, (seller._find(name) for seller in sellers)), None)

    def _find(self, name: str) -> Listing | None:
        for names in (self._names, self._short_names):
            for form in undecorations(name):
                if found := [names[stem] for stem in stems(form) if stem in names]:
                    model = found[0][1]
                    widest = [spelling for spelling, other in found if other is model][-1]
                    return Listing(widest, model, self, "" if region(form) else region(name))
        return None

    @cached_property
    def _names(self) -> dict[str, tuple[str, ModelInfo]]:
        names: dict[str, tuple[str, ModelInfo]] = {}
        for model in self._provider.models:
            for spelling in (model.id, *_spelled_out(model.match)):
                names.setdefault(canonical(spelling), (spelling, model))
        # An earlier model's rule may spell out a later one's id.
        return names | {canonical(model.id): (model.id, model) for model in reversed(self._provider.models)}

    @cached_property
    def _short_names(self) -> dict[str, tuple[str, ModelInfo]]:
        """Names without their vendor path, which some emitters drop, where only one model has the name."""
        found: dict[str, list[tuple[str, ModelInfo]]] = defaultdict(list)
        for name, (spelling, model) in self._names.items():
            if "/" in name:
                found[name.rpartition("/")[2]].append((spelling.rpartition("/")[2], model))
        return {name: each[0] for name, each in found.items() if all(model is each[0][1] for _, model in each)}


def _spelled_out(rule: Any) -> Iterator[str]:
    """The names in a rule, each taken as a whole name even where the catalogue takes it as a fragment."""
    for kind, value in vars(rule).items():
        if kind in ("or_", "and_"):
            for clause in value:
                yield from _spelled_out(clause)
        elif kind != "regex" and value[-1].isalnum():
            yield value.lstrip("/")


def _key(name: str) -> str:
    """One spelling for x-ai, x_ai and xai, or for together and together_ai."""
    return re.sub(r"[^a-z0-9]", "", name.lower()).removesuffix("ai")


@cache
def hosts() -> dict[str, Host]:
    # Not the package's current snapshot, which the host program may have replaced from the network.
    from genai_prices.data import providers

    return {_key(provider.id): Host(provider) for provider in providers}


def host_named(provider: str) -> Host | None:
    return hosts().get(_key(_HOST_OF.get(provider, provider)))
