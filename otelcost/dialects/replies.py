"""A provider's usage object inside a recorded reply, whoever recorded it: as JSON or as Python's repr, whole or cut."""

import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from msgspec.structs import replace

from otelcost.core import traits
from otelcost.core.spans import Attributes, Keys
from otelcost.core.usage import Usage, richest, total
from otelcost.dialects.counts import as_count, larger
from otelcost.dialects.description import as_text
from otelcost.dialects.provider_usage import Metered, read_usage

# Never a request, which quotes earlier replies.
KEY = re.compile(
    r"""(?:^|[._:]) (?: output(?:\.value|_data)? | response(?:_data|\.body|_metadata)? | completion | result
                     | spanOutputs | provider_?[Mm]etadata | (?P<usage>usage(?:_?[Mm]etadata|_metrics)?) )$""",
    re.VERBOSE,
)
_FLAT_INPUT = re.compile(r"(.*\.|)(?:prompt_tokens|input_tokens|inputTokens|promptTokenCount|prompt_token_count)")

# Within a JSON string the quotes are escaped, so these pass over what a model or a user wrote.
_USAGE = re.compile(r"""usage(?:_metadata|Metadata)?(?:["']: ?|=)(?=\{|\w+\()""")
_TIER = re.compile(r"""service_tier["']: ?["'](\w{1,64})""")
_MODEL = re.compile(r"""model(?:_name|Version)?["']: ?["']([\w./:@-]{1,200})["']""")
_ID = re.compile(r"""id(?<!\wid)(?:["']: ?|=)["']((?:msg_|resp_|chatcmpl-|gen-)[\w-]{6,200})["']""")
_ID_STARTS = ("chatcmpl-", "resp_", "msg_", "gen-")
_SEARCH = re.compile(r'"type": ?"web_search_call"')
_PAGE_VISIT = re.compile(r'"type": ?"(?:open_page|find_in_page|find)"')  # actions of that tool that have no fee
_UNFINISHED = re.compile(r"""stop_reason(?:["']: ?|=)(?:null|None)""")
_REPR = re.compile(r"\w+\(|\)|(\w+)=|'|None|True|False")
_AS_JSON = {")": "}", "'": '"', "None": "null", "True": "true", "False": "false"}
_LONGEST_USAGE = 4096
_MOST_USAGES = 16
_object_at = json.JSONDecoder().raw_decode


class Reply(NamedTuple):
    text: str
    metered: Metered
    parts: tuple[Usage, ...]  # of a sum
    keys: Keys  # the attributes that it was read from

    @property
    def model(self) -> str:
        found = _MODEL.search(self.text)
        return found[1] if found else ""

    @property
    def response_id(self) -> str:
        return "" if self.metered.traits & traits.SUM else min(_response_ids(self.text), default="")


def read_reply(value: Any, own: Usage, keys: Keys) -> Reply | None:
    """What the reply says about the call that has these counts, or about all its calls if there are none."""
    text = value if type(value) is str else as_text(value)
    is_known = own.input or own.output
    calls: list[Metered] = []
    has_others = False
    for each in _usages(text):
        if is_known and not _agrees(each.usage, own):
            has_others = has_others or not _is_same_call(each.usage, own)
            continue
        at = next((at for at, call in enumerate(calls) if is_known or _is_same_call(each.usage, call.usage)), None)
        if at is None:
            calls.append(each)
        else:
            calls[at] = _both(calls[at], each)
    if not calls:
        return None
    metered, parts = _sum(calls, text) if calls[1:] else (calls[0], ())
    if has_others or (max(map(text.count, _ID_STARTS)) > 1 and len(_response_ids(text)) > len(calls)):
        metered = replace(metered, traits=metered.traits | traits.HIDDEN_USAGE)
    if not metered.tier and (tier := _TIER.search(text)):
        metered = replace(metered, tier=tier[1])
    if "web_search_call" in text and (searches := len(_SEARCH.findall(text)) - len(_PAGE_VISIT.findall(text))) > 0:
        metered = replace(metered, usage=richest(metered.usage, replace(metered.usage, web_search=searches)))
    if not own.output and _UNFINISHED.search(text):
        metered = replace(metered, traits=metered.traits | traits.NO_OUTPUT)
    return Reply(text, metered, parts if not metered.usage.web_search else (), keys)


def flattened(attributes: Attributes) -> str:
    """For a log record or an event: the usage object whose fields it has as attributes, as a reply."""
    prefixes = [found[1] for key in attributes.keys if (found := _FLAT_INPUT.fullmatch(key))]
    prefix = max(prefixes, key=lambda each: sum(key.startswith(each) for key in attributes.keys), default=None)
    if prefix is None:
        return ""
    usage: dict[str, Any] = {}
    for key in attributes.keys:
        if key.startswith(prefix) and (count := as_count(attributes.get(key))) is not None:
            detail, _, name = key.removeprefix(prefix).rpartition(".")
            if isinstance(fields := usage.setdefault(detail, {}) if detail else usage, dict):
                fields[name] = count
    model = next((key for key in attributes.keys if key.rpartition(".")[2] in ("model", "model_name")), "")
    return as_text({"model": attributes.get(model), "usage": usage})


def _usages(text: str) -> Iterator[Metered]:
    at = 0
    for _ in range(_MOST_USAGES):
        if not (found := _USAGE.search(text, at)):
            return
        at = found.end()
        if (metered := read_usage(_parsed(text, at))) and (metered.usage.input or metered.usage.output):
            yield metered


def _parsed(text: str, at: int) -> Any:
    try:
        if text.startswith('{"', at):
            return _object_at(text, at)[0]
        return _object_at(_REPR.sub(_as_json, text[at : at + _LONGEST_USAGE]))[0]
    except (ValueError, RecursionError):
        return None


def _as_json(found: re.Match[str]) -> str:
    return f'"{found[1]}":' if found[1] else _AS_JSON.get(found[0], "{")


def _response_ids(text: str) -> set[str]:
    ids = set(_ID.findall(text))
    # The items of OpenAI's Responses have ids that start as Anthropic's do.
    return {each for each in ids if not each.startswith("msg_")} or ids


def _agrees(usage: Usage, own: Usage) -> bool:
    """With a span's own counts, so that an answer that merely looks like usage cannot change them."""
    return _is_same_call(usage, own) and own.output in (usage.output, usage.output - usage.reasoning, 0)


def _is_same_call(usage: Usage, other: Usage) -> bool:
    fresh = usage.input - usage.cache_read - usage.cache_write
    return other.input in (usage.input, fresh) or (
        other.output == usage.output and other.input in (fresh + usage.cache_read, 0)
    )


def _sum(calls: list[Metered], text: str) -> tuple[Metered, tuple[Usage, ...]]:
    """A conversation may quote calls from earlier runs, and calls of other models."""
    is_whole = len(_USAGE.findall(text)) <= _MOST_USAGES and len(set(_MODEL.findall(text))) <= 1
    found = traits.SUM | traits.RUNNING_TOTAL | (0 if is_whole else traits.HIDDEN_USAGE)
    counts, largest = total(call.usage for call in calls), max(calls, key=lambda call: call.usage.input).usage
    has_own_total = (counts.input, counts.output) == (2 * largest.input, 2 * largest.output)
    parts = tuple(call.usage for call in calls if not has_own_total or call.usage is not largest)
    return Metered(replace(total(parts), requests=1), found, settles=min(call.settles for call in calls)), parts


def _both(one: Metered, other: Metered) -> Metered:
    usage, found = larger((one.usage, one.traits), (other.usage, other.traits))
    cost = other.cost if one.cost is None else one.cost
    return Metered(usage, found, cost, one.tier or other.tier, one.settles | other.settles, one.unread + other.unread)
