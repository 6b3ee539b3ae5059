"""Service tiers, named alike on spans and in the config."""

_BASE = frozenset(("", "default", "standard", "auto", "on_demand", "standard_only", "none", "unspecified"))
_LONGEST = 512


def tier_name(name: str) -> str:
    """The base tier is the empty name."""
    name = name.lower().removeprefix("on_demand_")
    return "" if name in _BASE else name[:_LONGEST]
