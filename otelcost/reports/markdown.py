"""The report as GitHub-flavoured Markdown."""

import re
from collections.abc import Iterable, Iterator

from otelcost.reports import outline
from otelcost.reports.model import Report
from otelcost.reports.words import printable

# An underscore inside a word is plain text. Two dollar signs on a line would start a formula.
_MARKUP = re.compile(r"[\\`*\[\]<>|~&$!#]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.")
_STARTS_A_BLOCK = re.compile(r"^(?:\d+(?=[.)])|(?=[-+]))")


def escape(words: str) -> str:
    # GitHub notifies an @name even when it is escaped; a zero-width space stops that.
    escaped = _MARKUP.sub(r"\\\g<0>", printable(words))
    return re.sub(r"(?<!\w)@", "@&#8203;", escaped)


def render(report: Report, *, top: int | None = None) -> str:
    total, state = outline.headline(report.cost)
    lines = outline.summary(report.cost) + ([outline.budget_line(report.budget)] if report.budget else [])
    parts = [f"**{escape(total)}**" + (f" ({state})" if state else ""), bullets(lines)]
    parts += map(table, outline.grids(report, top))
    if what_if := report.what_if:
        parts.append(f"**What if: {escape(outline.what_if_line(what_if))}**")
        parts += [table(outline.what_if_grid(what_if)), bullets(what_if.notes)]
    parts += explanations(report)
    return "\n\n".join(filter(None, parts)) + "\n"


def explanations(report: Report) -> Iterator[str]:
    for title, items in (
        (outline.gaps_title(report.cost), [f"{gap.message} {gap.fix}" for gap in report.gaps]),
        ("Problems in the input", [f"{each.where}: {each.message}" for each in report.problems]),
        ("Notes", report.notes),
    ):
        if items:
            yield f"**{title}**\n\n{bullets(items)}"
    if report.suggested_config:
        yield f"**To price the rest, add to otelcost.yaml (US dollars)**\n\n```yaml\n{report.suggested_config}\n```"
    if report.next_steps:
        yield bullets(step.replace("`", "") for step in report.next_steps)


def bullets(items: Iterable[str]) -> str:
    return "\n".join("- " + _STARTS_A_BLOCK.sub(r"\g<0>\\", escape(item).lstrip()) for item in items)


def table(grid: outline.Grid) -> str:
    rule = ["---" if column in grid.text_columns else "---:" for column in range(len(grid.headers))]
    rows = [list(map(escape, grid.headers)), rule, *(list(map(escape, row)) for row in grid.rows)]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)
