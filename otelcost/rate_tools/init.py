"""`otelcost rates init`: write the list prices of the models in some traces into the config."""

import os
import shutil
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from otelcost.config import yaml_file
from otelcost.config.catalog import bundled_catalog
from otelcost.config.settings import Config
from otelcost.core.errors import OtelcostError
from otelcost.pricing.rates import BLANK, DECLARED, Entry, Match
from otelcost.rate_tools import editing, entry_text
from otelcost.rate_tools.additions import Additions, additions_for
from otelcost.rate_tools.survey import Kind
from otelcost.reports.suggestions import yaml_key
from otelcost.reports.words import printable

_HEADER = b"# Rates in US dollars. Check them against your contract, then run `otelcost rates check`.\n"


@dataclass(frozen=True)
class Draft:
    plan: Additions
    text: str  # the whole config, with the new entries
    encoding: str
    is_changed: bool


def draft(path: Path, kinds: Iterable[Kind]) -> Draft:
    parsed = yaml_file.parse(yaml_file.read(path) if path.exists() else _HEADER, str(path))
    before = yaml_file.validate(parsed.document, Config, str(path), parsed.root)
    planned = additions_for(kinds, before.rates().entries, bundled_catalog())
    slot = editing.find_slot(parsed)
    lines = [line for match in planned.added for line in _entry_lines(match, slot.in_braces)]
    lines += _stubs(planned, parsed.text, slot.in_braces)
    if not lines:
        return Draft(planned, parsed.text, parsed.encoding, is_changed=False)
    result = Draft(planned, editing.fill(parsed.text, slot, lines), parsed.encoding, is_changed=True)
    if not _only_adds(result, before):
        raise OtelcostError(
            f"{path}: cannot add to `models:` as it is laid out, so nothing was changed. "
            "Write to a new file with --config, and copy the entries over"
        )
    return result


def save(path: Path, result: Draft) -> None:
    """A reader sees the old file or the new one, never a part of either."""
    target = path.resolve()  # a link stays a link
    try:
        if target.exists() and not os.access(target, os.W_OK):
            raise OtelcostError(f"cannot write {path}: it is read-only")
        with tempfile.TemporaryDirectory(dir=target.parent, prefix=".otelcost-") as folder:
            fresh = Path(folder, target.name)
            with fresh.open("wb") as file:
                file.write(result.text.encode(result.encoding))
                file.flush()
                os.fsync(file.fileno())
            if target.exists():
                shutil.copymode(target, fresh)
            fresh.replace(target)
    except OSError as error:
        raise OtelcostError(f"cannot write {path}: {error.strerror}") from None


def origin(match: Match) -> str:
    """Where an added entry's prices come from."""
    if match.entry.source == DECLARED:
        return f"a copy of {match.name}, which a name added here would otherwise override"
    if all(rate.unpriced for rate in match.entry.rates):
        return "keeps a wider name from pricing this model: replace `unpriced` with its prices"
    assumed = "; the spans do not name the host" if match.assumed_host else ""
    regional = f"; none is listed for the region {match.dropped_region}" if match.dropped_region else ""
    return f"list price from {match.entry.source}{assumed}{regional}"


def _entry_lines(match: Match, in_braces: bool) -> list[str]:
    comment = origin(match)
    body = [entry_text.flow_line(match.entry)] if in_braces else entry_text.block_lines(match.entry)
    return [f"# {printable(comment[0].upper() + comment[1:])}", *body]


def _stubs(planned: Additions, text: str, in_braces: bool) -> list[str]:
    written = {match.entry.name for match in planned.added}
    # The bare name would cover the same model at the hosts that do have a price.
    priced = {name.rpartition("/")[2] for name in (*written, *planned.declared)}
    lines: list[str] = []
    for kind, why in planned.unknown.items():
        at_provider = f"{kind.provider}/{kind.model}" if kind.provider else kind.model
        name = at_provider if kind.model in priced else kind.model
        start = f"# {yaml_key(name)}: "
        if at_provider not in written and start not in text and not any(line.startswith(start) for line in lines):
            blanks = f"{{input_per_million: {BLANK}, output_per_million: {BLANK}}}{',' if in_braces else ''}"
            lines.append(f"{start}{blanks}  # {printable(why)}")
    return lines


def _only_adds(result: Draft, before: Config) -> bool:
    """Read the new text back, since anchors and merge keys can make an insertion change more than itself."""
    try:
        after = yaml_file.validate(yaml_file.parse(result.text.encode(result.encoding), "").document, Config, "")
    except OtelcostError:
        return False
    added = [Entry(match.entry.name, match.entry.rates) for match in result.plan.added]
    expected = {entry.name: entry for entry in (*before.rates().entries, *added)}
    same_settings = all(value == getattr(before, key) for key, value in after if key != "models")
    return same_settings and {entry.name: entry for entry in after.rates().entries} == expected
