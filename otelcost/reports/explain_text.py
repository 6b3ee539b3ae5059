"""An explanation for a terminal or a pipe."""

import textwrap
from collections.abc import Iterator
from decimal import Decimal

from rich.cells import cell_len, set_cell_size
from rich.console import RenderableType
from rich.text import Text

from otelcost.core.money import dollars
from otelcost.reports import outline, terminal
from otelcost.reports.explain_model import Explanation, Pricing, SpanNode, Term, TraceTree
from otelcost.reports.words import count, printable

_DEEPEST_INDENT = 12
_STYLES = {"counted": "green", "merged": "cyan", "wrapper": "blue", "free": "magenta", "failed": "red"}


def render(explanation: Explanation, *, width: int = 80, colour: bool = False) -> str:
    return terminal.to_text(_blocks(explanation, min(width, 110)), width, colour)


def _blocks(explanation: Explanation, width: int) -> Iterator[RenderableType]:
    for tree in explanation.traces:
        yield Text("\n", no_wrap=True).join(_tree(tree, width))
        yield ""
    if more := explanation.trace_count - len(explanation.traces):
        yield terminal.text(f"{count(more, 'cheaper trace')} not shown: use --top N or --trace ID.", "dim")
        yield ""
    total, state = outline.headline(explanation.cost)
    yield Text.assemble((total, "bold"), "  ", (state, "green" if explanation.cost.complete else "bold yellow"))
    yield from map(terminal.text, outline.summary(explanation.cost))
    for direction, title in (("up", outline.gaps_title(explanation.cost)), ("down", "Why the bill may be lower")):
        if lines := [f"{each.message} {each.fix}" for each in explanation.doubts if each.direction == direction]:
            yield from terminal.section(title, map(terminal.text, lines), "bold yellow")
    if explanation.cost.calls:
        yield ""
        yield terminal.text(_plain_sum(explanation))


def _plain_sum(explanation: Explanation) -> str:
    plain, cost = explanation.plain_sum, explanation.cost
    tokens = plain.prompt_tokens + plain.completion_tokens
    if tokens == cost.total_tokens:
        return "Summing every span would have given the same tokens."
    given = count(tokens, "token") + ("" if plain.cost_usd is None else f" and {dollars(plain.cost_usd)}")
    ratio = f": {tokens / cost.total_tokens:.2f} times the tokens that were billed" if cost.total_tokens else ""
    return f"Summing every span would have given {given}{ratio}."


def _tree(tree: TraceTree, width: int) -> Iterator[Text]:
    yield _line(f"Trace {tree.trace_id or '(no id)'}", _subtotal(tree), width, "bold")
    for node in tree.spans:
        indent = "  " * (min(node.depth, _DEEPEST_INDENT) + 1)
        short_id = f" [{node.span_id[-6:]}]" if node.pricing or node.verdict == "failed" else ""
        name = printable(node.name or "(no name)")
        room = width - len(indent + short_id + _subtotal(node)) - 2
        if cell_len(name) > room:
            name = set_cell_size(name, max(room - 3, 1)) + "..."
        yield _line(
            indent + name + printable(short_id), _subtotal(node), width, "" if node.verdict or node.calls else "dim"
        )
        for words, style in _details(node, tree.trace_id):
            margin = indent + "  | "
            for line in textwrap.wrap(printable(words), max(width - len(margin), 30)):
                yield Text.assemble((margin, "dim"), (line, style))
    if tree.omitted_spans:
        yield Text(f"  {count(tree.omitted_spans, 'more span')}, in --format json", "dim")


def _line(left: str, right: str, width: int, style: str) -> Text:
    left = printable(left)
    return Text(left + " " * max(width - cell_len(left) - len(right), 2) + right, style)


def _subtotal(part: TraceTree | SpanNode) -> str:
    if not part.calls:
        return ""
    cost = outline.cost(part)
    return f"{count(part.calls, 'call')}  {cost}" if part.calls > 1 else cost


def _details(node: SpanNode, trace_id: str) -> Iterator[tuple[str, str]]:
    if not node.verdict:
        return
    verdict: str = node.verdict
    if into := node.merged_into:
        elsewhere = "" if into.trace_id == trace_id else f" of trace {into.trace_id}"
        verdict += f" into [{into.span_id[-6:]}]{elsewhere}"
    yield f"{verdict}: {node.why}", _STYLES[node.verdict]
    if pricing := node.pricing:
        yield _rate(node.model, pricing), "yellow" if pricing.reason else ""
        yield from ((_term(term), "") for term in pricing.terms)


def _rate(model: str | None, pricing: Pricing) -> str:
    model = model or "no model"
    if pricing.cost_usd is None:
        tokens = f" {pricing.prompt_tokens:,} in, {pricing.completion_tokens:,} out." if pricing.prompt_tokens else ""
        return f"{model}, unpriced: a call with {pricing.reason}.{tokens} {pricing.fix}"
    conditions = [
        pricing.rate_source,
        pricing.tier and f"{pricing.tier} tier",
        pricing.long_context_above and f"above {pricing.long_context_above:,} tokens",
    ]
    rate = f"the rate {pricing.rate} ({', '.join(str(each) for each in conditions if each)})"
    if pricing.cost_class == "derived":
        return f"{model}, derived from {rate}:"
    source = "the library's estimate" if pricing.cost_class == "estimate" else "the span's own cost"
    return f"{model}, reported: {source} is {_exact(pricing.cost_usd)}" + (f". At {rate}:" if pricing.terms else "")


def _term(term: Term) -> str:
    price = _exact(term.price_usd) + outline.per(term.per)
    borrowed = " (no rate of its own)" if term.borrowed else ""
    return f"  {term.bucket:<14}{term.quantity:>9,} x {price:<9} = {_exact(term.cost_usd)}{borrowed}"


def _exact(usd: Decimal) -> str:
    return f"${usd:,f}"
