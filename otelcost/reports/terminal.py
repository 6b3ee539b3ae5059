"""The report for a terminal or a pipe."""

import io
from collections.abc import Iterable, Iterator

from rich.box import Box
from rich.cells import cell_len
from rich.console import Console, RenderableType
from rich.table import Table
from rich.text import Text

from otelcost.reports import outline
from otelcost.reports.model import Report
from otelcost.reports.words import printable

_RULE_UNDER_HEADER = Box("    \n    \n -- \n    \n    \n    \n    \n    \n", ascii=True)
_MOST_GAPS = 30


def render(report: Report, *, top: int | None = None, width: int = 80, colour: bool = False) -> str:
    return to_text(blocks(report, top, width), width, colour)


def to_text(parts: Iterable[RenderableType], width: int, colour: bool) -> str:
    output = io.StringIO()
    console = Console(
        file=output,
        width=width,
        force_terminal=colour,
        color_system="standard" if colour else None,
        markup=False,
        emoji=False,
        highlight=False,
    )
    for part in parts:
        # A config line must not wrap, or it could not be pasted.
        console.print(part, soft_wrap=isinstance(part, Text) and bool(part.no_wrap))
    return "".join(line.rstrip(" ") + "\n" for line in output.getvalue().split("\n")[:-1])


def text(words: str, style: str = "") -> Text:
    return Text(printable(words), style)


def blocks(report: Report, top: int | None = None, width: int = 80) -> Iterator[RenderableType]:
    total, state = outline.headline(report.cost)
    yield Text.assemble((total, "bold"), "  ", (state, "green" if report.cost.complete else "bold yellow"))
    yield from map(text, outline.summary(report.cost))
    if report.budget:
        yield text(outline.budget_line(report.budget), "bold red" if report.budget.reason else "green")
    for grid in outline.grids(report, top):
        yield ""
        yield table(grid, width)
    if report.what_if:
        yield ""
        yield text(f"What if: {outline.what_if_line(report.what_if)}", "bold")
        yield table(outline.what_if_grid(report.what_if), width)
        yield from (text(note, "dim") for note in report.what_if.notes)
    yield from explanations(report)


def explanations(report: Report) -> Iterator[RenderableType]:
    """Why the bill may be higher, the notes, and the config lines that would complete it."""
    if report.gaps:
        gaps = [Text.assemble(text(gap.message), " ", text(gap.fix, "dim")) for gap in report.gaps[:_MOST_GAPS]]
        if len(report.gaps) > _MOST_GAPS:
            gaps.append(text(f"{len(report.gaps) - _MOST_GAPS:,} more, in --format json."))
        yield from section(outline.gaps_title(report.cost), gaps, "bold yellow")
    if report.notes:
        yield from section("Notes", map(text, report.notes))
    if report.suggested_config:
        yield ""
        yield Text("To price the rest, add to otelcost.yaml (US dollars)", "bold")
        yield from (Text(line, "cyan", no_wrap=True) for line in report.suggested_config.split("\n"))
    if report.next_steps:
        yield from section("Rates without typing them", map(text, report.next_steps))


def section(title: str, items: Iterable[Text], style: str = "bold") -> Iterator[RenderableType]:
    yield ""
    yield Text(title, style)
    bullets = Table.grid(padding=(0, 1))
    bullets.add_column()
    bullets.add_column(overflow="fold")
    for item in items:
        bullets.add_row("-", item)
    yield bullets


def table(grid: outline.Grid, width: int = 80) -> Table:
    """Names give way on a narrow screen, and numbers never do."""
    stacked = _keys_to_stack(grid, width)

    def cells(row: list[str]) -> list[Text]:
        floors = [at not in grid.text_columns and outline.is_floor(cell) for at, cell in enumerate(row)]
        texts = [text(cell, "yellow" if floor else "") for cell, floor in zip(row, floors, strict=True)]
        return [Text("\n  ").join(filter(None, texts[:stacked])), *texts[stacked:]]

    result = Table(box=_RULE_UNDER_HEADER, show_edge=False, pad_edge=False, padding=(0, 0, 0, 1), border_style="dim")
    for column, header in enumerate(cells(grid.headers), stacked - 1):
        is_text = column in grid.text_columns
        is_name = is_text and (header.plain != "class" or column < stacked)
        result.add_column(header, justify="left" if is_text else "right", overflow="fold", no_wrap=not is_name)
    for row in grid.rows:
        result.add_row(*cells(row))
    return result


def _keys_to_stack(grid: outline.Grid, width: int) -> int:
    """Keys that do not fit side by side go one under another, which keeps each of them in one piece."""
    needed = sum(max(map(cell_len, column)) + 2 for column in zip(grid.headers, *grid.rows, strict=True)) - 2
    keys = next((at for at in range(len(grid.headers)) if at not in grid.text_columns), 1)
    return max(keys, 1) if needed > width else 1
