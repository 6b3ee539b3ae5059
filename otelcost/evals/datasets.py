"""Reading datasets, and choosing among their cases."""

import glob
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import takewhile
from pathlib import Path
from typing import Annotated, Any, NamedTuple, Self

from pydantic import BeforeValidator, model_validator

from otelcost.config.yaml_file import Section, validate
from otelcost.core.errors import OtelcostError
from otelcost.evals.cases import Case, near_miss
from otelcost.evals.fields import Described, Name, as_text
from otelcost.evals.scorers import AnyScorer
from otelcost.evals.scorers.base import Scorer
from otelcost.evals.text_files import json_lines
from otelcost.reports.words import listed

_WILDCARD = re.compile(r"[*?\[]")
_KEYS = (*Case.model_fields, "scorers")
_near_miss = lru_cache(near_miss)


class Entry(NamedTuple):
    place: str
    case: Case
    scorers: tuple[Scorer, ...] = ()  # its own, which follow the suite's
    unread: tuple[str, ...] = ()  # its other keys


class _OwnScorers(Section):
    scorers: Annotated[tuple[AnyScorer, ...], BeforeValidator(lambda it: [it] if isinstance(it, dict) else it)]


class Dataset(Described):
    file: Name | None = None
    glob: Name | None = None

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if (self.file is None) == (self.glob is None):
            raise ValueError("give either `file`, with one case a line, or `glob`, with one case for each trace file")
        return self

    def entries(self, folder: Path) -> Iterator[Entry]:
        if self.file and ((folder / self.file).exists() or not _WILDCARD.search(self.file)):
            return _listed(folder, self.file)
        return _matching(folder, self.glob or self.file or "")


def load_entries(datasets: Iterable[Dataset], suite: Path) -> list[Entry]:
    entries: dict[str, Entry] = {}
    for dataset in datasets:
        before = len(entries)
        for entry in dataset.entries(suite.parent):
            if (first := entries.setdefault(entry.case.id, entry)) is not entry:
                raise OtelcostError(
                    f"{entry.place}: the id '{entry.case.id}' is also at {first.place}: give each case its own"
                )
        if len(entries) == before:
            raise OtelcostError(f"{suite}: the dataset {dataset.file or dataset.glob} has no cases")
    return list(entries.values())


def tagged(entries: list[Entry], tags: Sequence[str]) -> list[Entry]:
    """Those with any of the tags. A misspelt one must not quietly leave its cases out."""
    known = {tag for entry in entries for tag in entry.case.tags}
    if unknown := [tag for tag in tags if tag not in known]:
        fix = f"use {listed(known, 20)}" if known else "give the cases `tags`"
        raise OtelcostError(f"no case has the tag '{unknown[0]}': {fix}")
    return [entry for entry in entries if not set(tags).isdisjoint(entry.case.tags)] if tags else entries


def _listed(suite_folder: Path, name: str) -> Iterator[Entry]:
    path = suite_folder / name
    folder = os.path.dirname(path)
    parsed: dict[str, tuple[Scorer, ...]] = {}  # many cases have the same scorers
    for number, given in json_lines(path):
        place = f"{path}:{number}"
        unread = tuple(key for key in given if key not in _KEYS)
        for key in unread:
            if meant := _near_miss(key, _KEYS, tuple(given)):
                raise OtelcostError(f"{place}: unknown key {key!r}: did you mean '{meant}'?")
        if given.get("id") is None:
            given["id"] = f"case-{number}"
        if (trace := given.get("trace")) and isinstance(trace, str):
            # Joined to its folder, "-" is a file and not stdin.
            given["trace"] = os.path.join(folder or ("." if trace == "-" else ""), trace)
        case = validate({key: given[key] for key in given if key in Case.model_fields}, Case, place)
        scorers: tuple[Scorer, ...] = ()
        if (own := given.get("scorers")) is not None:
            text = as_text([own])
            scorers = parsed[text] = parsed.get(text) or _scorers(own, place, os.path.dirname(name))
        yield Entry(place, case, scorers, unread)


def _scorers(given: Any, place: str, folder: str) -> tuple[Scorer, ...]:
    return tuple(each.named_in(folder) for each in validate({"scorers": given}, _OwnScorers, place).scorers)


def _matching(folder: Path, pattern: str) -> Iterator[Entry]:
    """A case's id is its path from the first wildcard on, without the extension."""
    fixed = len(list(takewhile(lambda part: not _WILDCARD.search(part), Path(pattern).parts[:-1])))
    for name in sorted(glob.glob(pattern, root_dir=folder, recursive=True)):
        if os.path.isfile(path := str(folder / name)):
            case_id = os.path.splitext("/".join(Path(name).parts[fixed:]).removesuffix(".gz").removesuffix(".zst"))[0]
            yield Entry(path, Case(id=os.fsencode(case_id).decode(errors="replace"), trace=path))
