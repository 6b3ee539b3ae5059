"""Every quantity that a provider bills. Usage, the config, the formula and the reports are all made from this table.

A new unit is one row. Spans then give it as `gen_ai.usage.NAME`, and the config prices it under its keys.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from fractions import Fraction
from typing import Any

from otelcost.core import traits

MILLION = 1_000_000


class Unrated(Enum):
    """What a unit costs when the model has no rate for it."""

    UNKNOWN = auto()  # the call is unpriced
    FREE = auto()
    SAME = auto()  # as its fallback
    CHEAPER = auto()  # it takes the fallback's rate, and may cost as little as nothing
    DEARER = auto()  # it takes the fallback's rate, and may cost up to its `ceiling`


@dataclass(frozen=True)
class Unit:
    name: str
    noun: str
    part_of: tuple[str, ...] = ()  # the counts that include it; each is in an earlier row
    unrated: Unrated = Unrated.UNKNOWN
    fallback: str = ""
    ceiling: Fraction | None = None  # the highest multiple of the input rate that any provider asks
    keys: Mapping[str, int] = field(default_factory=dict)  # its config keys, each with how many it is the price of
    catalog: Mapping[str, int] = field(default_factory=dict)  # the same for genai-prices
    reason: str = "no_unit_rate"  # what the report calls a call that is unpriced for lack of this rate
    is_modality: bool = False  # a share of tokens that are counted in any case, so it never adds to them
    stated_by: int = 0  # most emitters leave it out: without this trait, a count of 0 means "not known"
    stands_alone: bool = False  # a model may be priced by it, and by no tokens
    default: int = 0

    @property
    def key(self) -> str:
        return next(iter(self.keys))

    @property
    def per(self) -> int:
        """How many of it a declared price is for."""
        return self.keys[self.key]


def _tokens(name: str, noun: str, listed_as: str, **details: Any) -> Unit:
    return Unit(name, f"{noun} token", keys={f"{name}_per_million": MILLION}, catalog={listed_as: MILLION}, **details)


_SAME, _CHEAPER, _DEARER = Unrated.SAME, Unrated.CHEAPER, Unrated.DEARER
_LIFETIME = {"part_of": ("cache_write",), "unrated": _DEARER, "fallback": "cache_write"}
_AUDIO = {"is_modality": True, "reason": "no_audio_rate"}

# fmt: off
UNITS = (
    _tokens("input", "input", "input_mtok"),
    _tokens("output", "output", "output_mtok"),
    _tokens("cache_read", "cache-read", "cache_read_mtok", part_of=("input",), unrated=_CHEAPER, fallback="input"),
    _tokens("cache_write", "cache-write", "cache_write_mtok", part_of=("input",), unrated=_DEARER, fallback="input",
            ceiling=Fraction(5, 4)),
    _tokens("reasoning", "reasoning", "output_reasoning_mtok", part_of=("output",), unrated=_SAME, fallback="output"),
    _tokens("cache_write_1h", "one-hour cache-write", "cache_write_1h_mtok", ceiling=Fraction(2),
            stated_by=traits.HOUR_WRITES_STATED, **_LIFETIME),
    _tokens("cache_write_12h", "twelve-hour cache-write", "cache_write_12h_mtok", ceiling=Fraction(5, 2),
            stated_by=traits.LONG_WRITES_STATED, **_LIFETIME),
    _tokens("audio_input", "audio input", "input_audio_mtok", part_of=("input",), **_AUDIO),
    _tokens("audio_cache_read", "audio cache-read", "cache_audio_read_mtok", part_of=("cache_read", "audio_input"),
            unrated=_CHEAPER, fallback="audio_input", stated_by=traits.CACHED_MEDIA_STATED),
    _tokens("audio_output", "audio output", "output_audio_mtok", part_of=("output",), **_AUDIO),
    _tokens("image_input", "image input", "input_image_mtok", part_of=("input",), unrated=_SAME, fallback="input",
            is_modality=True, stated_by=traits.INPUT_IMAGES_STATED),
    _tokens("image_cache_read", "image cache-read", "cache_image_read_mtok", part_of=("cache_read", "image_input"),
            unrated=_SAME, fallback="cache_read", stated_by=traits.CACHED_MEDIA_STATED),
    _tokens("image_output", "image output", "output_image_mtok", part_of=("output",), unrated=_DEARER,
            fallback="output", is_modality=True, stated_by=traits.OUTPUT_IMAGES_STATED),
    Unit("web_search", "web search", keys={"web_search_per_thousand": 1000}, catalog={"web_searches_kcount": 1000},
         reason="no_search_rate"),
    Unit("images", "image", keys={"per_image": 1}, stands_alone=True),
    Unit("seconds", "second", keys={"per_second": 1, "per_minute": 60, "per_hour": 3600},
         catalog={"audio_hours": 3600, "input_audio_hours": 3600}, stands_alone=True),
    Unit("characters", "character", keys={"characters_per_million": MILLION}, catalog={"input_mchars": MILLION},
         stands_alone=True),
    Unit("requests", "request", unrated=Unrated.FREE, keys={"per_request": 1, "requests_per_thousand": 1000},
         catalog={"requests_kcount": 1000}, stands_alone=True, default=1),
    # Anthropic bills the request that compacts a conversation beside the counts of the reply.
    _tokens("compaction_input", "compaction input", "compaction_input_mtok", unrated=_SAME, fallback="input"),
    _tokens("compaction_output", "compaction output", "compaction_output_mtok", unrated=_SAME, fallback="output"),
)
# fmt: on

UNIT = {unit.name: unit for unit in UNITS}
COMMON = 5  # the first rows, which are all that most calls have


def wholes_of(name: str) -> list[str]:
    """Every count that includes this one, the nearest first."""
    direct = UNIT[name].part_of
    return list(dict.fromkeys((*direct, *(further for whole in direct for further in wholes_of(whole)))))


# Whether each kind of token is input or output.
SIDE = {name: side for name in UNIT if (side := (name, *wholes_of(name))[-1]) in ("input", "output")}
PARTS = {whole: tuple(name for name in UNIT if whole in wholes_of(name)) for whole in UNIT}
