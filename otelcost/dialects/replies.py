"""A provider's usage object inside a recorded reply, whoever recorded it: as JSON or as Python's repr, whole or cut."""

import json
import re
from collections.abc import Mapping
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from otelcost.core import traits
from otelcost.core.spans import Attributes, Keys
from otelcost.core.usage import Usage, richest, total
from otelcost.dialects.counts import as_count
from otelcost.dialects.description import as_text
from otelcost.dialects.names import GEN_AI
from otelcost.dialects.payloads import dict_as_json
from otelcost.dialects.provider_usage import Metered, combined, read_usage

# Never a request, which quotes earlier replies.
USAGE_KEY = re.compile(r"(?:^|[._:])usage(?:_?[Mm]etadata|_metrics)?$")
KEY = re.compile(
    r"(?:^|[._:])(?:output(?:\.value|_data)?|response(?:_data|\.body|_metadata)?|completion|result|spanOutputs"
    rf"|provider_?[Mm]etadata)(?:[._]json)?$|{USAGE_KEY.pattern}"
)
_FLAT_INPUT = re.compile(r"(.*\.|)(?:prompt_tokens|input_tokens|inputTokens|promptTokenCount|prompt_token_count)")

# Within a JSON string the quotes are escaped, so these pass over what a model or a user wrote.
_USAGE = re.compile(r"""usage(?:_metadata|Metadata)?(?:["']: ?|=)(?=\{|\w+\()""")
_TIER = re.compile(r"""service_tier["']: ?["'](\w{1,64})""")
_MODEL = re.compile(r"""model(?:_name|Version)?["']: ?["']([\w./:@-]{1,200})["']""")
_ID = re.compile(r"""id(?<!\wid)(?:["']: ?|=)["']((?:msg_|resp_|chatcmpl-|gen-)[\w-]{6,200})["']""")
_SEARCH = re.compile(r'"type": ?"web_search_call"')
_PAGE_VISIT = re.compile(r'"type": ?"(?:open_page|find_in_page|find)"')  # actions of that tool that have no fee
_UNFINISHED = re.compile(r"""stop_reason(?:["']: ?|=)(?:null|None)""")
_REPR = re.compile(r"\w+\(|\)|(\w+)=|'|None|True|False")
_AS_JSON = {")": "}", "'": '"', "None": "null", "True": "true", "False": "false"}
_LONGEST_USAGE = 4096
_MOST_USAGES = 16
_object_at = json.JSONDecoder().raw_decode


class Reply(Struct, gc=False):
    text: str
    metered: Metered
    response_id: str
    parts: tuple[Usage, ...]  # of a sum
    keys: Keys  # the attributes that it was read from

    @property
    def model(self) -> str:
        found = _MODEL.search(self.text)
        return found[1] if found else ""


def read_reply(text: str, own: Usage, keys: Keys) -> Reply | None:
    """What the reply says about the call that has these counts, or about all its calls if there are none."""
    if not (usages := _usages(text)):
        return None
    calls, has_others = _calls(usages, own) if len(usages) > 1 or usages[0].usage != own else (usages, False)
    if not calls:
        return None
    metered, parts = _sum(calls, text) if len(calls) > 1 else (calls[0], ())
    if len(ids := _ID.findall(text)) > 1:
        # The items of OpenAI's Responses have ids that start as Anthropic's do.
        ids = sorted({each for each in ids if not each.startswith("msg_")} or set(ids))
    if has_others or len(ids) > len(calls):
        metered = replace(metered, traits=metered.traits | traits.HIDDEN_USAGE)
    if not metered.tier and (tier := _TIER.search(text)):
        metered = replace(metered, tier=tier[1])
    if "web_search_call" in text and (searches := len(_SEARCH.findall(text)) - len(_PAGE_VISIT.findall(text))) > 0:
        metered, parts = replace(metered, usage=richest(metered.usage, replace(metered.usage, web_search=searches))), ()
    if not own.output and _UNFINISHED.search(text):
        metered = replace(metered, traits=metered.traits | traits.NO_OUTPUT)
    return Reply(text, metered, ids[0] if ids and len(calls) == 1 else "", parts, keys)


def _calls(usages: list[Metered], own: Usage) -> tuple[list[Metered], bool]:
    """Each call once, and whether there are others than the one that has the span's own counts."""
    is_known = own.input or own.output
    calls: list[Metered] = []
    has_others = False
    for each in usages:
        if is_known and not _agrees(each.usage, own):
            has_others = has_others or not _is_same_call(each.usage, own)
            continue
        for at, call in enumerate(calls):
            if is_known or _is_same_call(each.usage, call.usage):
                calls[at] = combined(call, each)
                break
        else:
            calls.append(each)
    return calls, has_others


def has_a_reply(attributes: Mapping[str, Any]) -> bool:
    return any(type(text) is str and KEY.search(key) and _USAGE.search(text) for key, text in attributes.items())


def flattened(attributes: Attributes) -> tuple[str, Keys]:
    """A usage object whose fields are attributes, as a reply, with the names of those."""
    prefixes = [
        found[1] for key in attributes.keys if (found := _FLAT_INPUT.fullmatch(key)) and key not in GEN_AI["input"]
    ]
    prefix = max(prefixes, key=lambda each: sum(key.startswith(each) for key in attributes.keys), default=None)
    if prefix is None:
        return "", ()
    usage: dict[str, Any] = {}
    for key in (keys := tuple(key for key in attributes.keys if key.startswith(prefix))):
        if (count := as_count(attributes.get(key))) is not None:
            detail, _, name = key.removeprefix(prefix).rpartition(".")
            if isinstance(fields := usage.setdefault(detail, {}) if detail else usage, dict):
                fields[name] = count
    model = next((key for key in attributes.keys if key.rpartition(".")[2] in ("model", "model_name")), "")
    return as_text({"model": attributes.get(model), "usage": usage}), keys


def _usages(text: str) -> list[Metered]:
    usages: list[Metered] = []
    at, tries, previous = 0, 0, None
    while tries < _MOST_USAGES and (found := _USAGE.search(text, at)):
        at, tries = found.end(), tries + 1
        try:
            usage = _object_at(text, at)[0] if text.startswith('{"', at) else _from_repr(text, at)
        except ValueError, RecursionError:
            continue
        if usage == previous:  # frameworks repeat it
            continue
        previous = usage
        if (metered := read_usage(usage)) and (metered.usage.input or metered.usage.output):
            usages.append(metered)
    return usages


def _from_repr(text: str, at: int) -> Any:
    printed = text[at : at + _LONGEST_USAGE]
    try:
        return _object_at(dict_as_json(printed))[0]
    except ValueError:  # it has objects as well as dicts
        return _object_at(_REPR.sub(_as_json, printed))[0]


def _as_json(found: re.Match[str]) -> str:
    return f'"{found[1]}":' if found[1] else _AS_JSON.get(found[0], "{")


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
