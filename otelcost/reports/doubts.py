"""Every doubt of a bill in words: why the bill may differ from the total, by how much, and what settles it."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from otelcost.accounting.bill import Bill
from otelcost.accounting.tally import Sum, total_of
from otelcost.core import doubts as kinds
from otelcost.core.doubts import Doubt
from otelcost.core.money import to_usd
from otelcost.core.times import LATEST, SECOND, instant
from otelcost.core.units import UNIT
from otelcost.core.usage import own_counts
from otelcost.pricing.margins import Margin, Why
from otelcost.pricing.pricer import CostClass, Reason, Tariff
from otelcost.reports.model import Gap
from otelcost.reports.words import count, listed

_KEEP_ATTRIBUTES = "Raise OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT, which is 128 by default."
_NO_SCOPE = "an emitter with no scope"
_DECLARE = "Declare it in the config."
# Each reason as what the calls have, and the fix.
_UNPRICED = {
    Reason.NO_RATE: ("no rate", _DECLARE),
    Reason.HALF_RATE: ("a rate that lacks its input or output price", "Declare both under {rate}."),
    Reason.NO_DATED_RATE: (
        "no rate in force when they started, or no start time",
        "Add a rate with no `from` date under {rate}, or record span times.",
    ),
    Reason.NO_TIER_RATE: ("no rate for the service tier {tier}", _DECLARE),
    Reason.NO_AUDIO_RATE: ("audio tokens and no audio rate", _DECLARE),
    Reason.NO_SEARCH_RATE: ("web searches and no search rate", _DECLARE),
    Reason.NO_UNIT_RATE: ("{units} and no rate for them", _DECLARE),
    Reason.NO_UNIT_COUNT: ("no count of the {units} that the rate is for", "Set gen_ai.usage.{units} on the span."),
    Reason.OTHER_CURRENCY: ("a cost in another currency", "Declare a rate in dollars."),
    Reason.NO_MODEL: ("no model name", 'Set gen_ai.request.model on the span, or declare a rate for "*".'),
    Reason.NO_USAGE: (
        "no token counts",
        "For a stream, ask for usage (stream_options.include_usage) and read it to the end.",
    ),
    Reason.LOST_ATTRIBUTES: ("no token counts, as the SDK dropped attributes", _KEEP_ATTRIBUTES),
    Reason.AGENT_ONLY: (
        "no model span, under an agent or a client of {scope}",
        "Instrument the agent's model client, or set `model_calls: false` for that emitter if it uses none.",
    ),
    Reason.REQUEST_ONLY: (
        "only an HTTP span to a model's address, from {scope}",
        "Instrument that model client, or set `model_calls: false` for that emitter if the address is no model's.",
    ),
    Reason.NO_INPUT: ("no input count", "Set gen_ai.usage.input_tokens on the span."),
    Reason.NO_OUTPUT: ("no output count", "Read streams to the end, so that gen_ai.usage.output_tokens is set."),
    Reason.INTERRUPTED: (
        "no usage after a timeout, cancellation or broken stream",
        "The provider may have billed them: check its usage page.",
    ),
    Reason.BAD_COUNT: ("a negative or non-numeric token count", "Fix the instrumentation that wrote it."),
    Reason.UNREAD_USAGE: (
        "usage only in unknown attributes ({unread})",
        "Record it as gen_ai.usage.input_tokens and gen_ai.usage.output_tokens, or name its units in the config.",
    ),
}
_MARGINS = {
    Why.OVERPRICED: ("{tokens} took the input rate, which is likely too high", "Declare {key} for {rate}."),
    Why.UNDERPRICED: ("{tokens} took a lower rate than they cost", "Declare {key}."),
    Why.NOT_STATED: (
        "{calls} may have had {noun}s, which cost more and which the spans do not tell from others",
        "Record gen_ai.usage.{unit}, even as 0, or declare a rate for {rate} without {key} if you have none.",
    ),
    Why.SHARE_NOT_STATED: (
        "{calls} may have had {noun}s, which have another price and which the spans do not tell from others",
        "Record gen_ai.usage.{unit}, even as 0.",
    ),
    Why.CACHE_OMITTED: (
        "{calls} may have read from a cache, as cache counts can be missing from the spans of {scope}",
        "Use an instrumentation that records gen_ai.usage.cache_read.input_tokens.",
    ),
    Why.REGION: (
        "{calls} went to {region}, where prices can be 10% above the usual rate",
        "Allow for that, or declare a rate for {rate} if this one is a list price.",
    ),
    Why.UNCOUNTED_REQUESTS: (
        "{calls} with an agent's total, which may stand for many requests that each have a fee",
        "Record each request as a call, or set gen_ai.usage.requests on the agent's span.",
    ),
    Why.GUESSED: (
        "{calls} with token counts that the library may have guessed from the text",
        "Ask for usage in streams (stream_options.include_usage), or set `streams: false` for an emitter with none.",
    ),
    Why.HIDDEN: (
        "{calls} with work billed outside the counts (such as a fallback, an advisor or a retried stream)",
        "Record each request as a call, or record the provider's cost.",
    ),
    Why.WRITES_OMITTED: (
        "{calls} may have written to a cache, which costs more and which the spans of {scope} do not show",
        "Record the cache writes, even as 0, or set `caching: false` or `omits_zeros: true` for that emitter.",
    ),
    Why.INPUT_OMITTED: (
        "{calls} from {scope} with a cache count missing, though this provider leaves the cache out of its input count",
        "Record the cache counts, even as 0, or set `caching: false` or `omits_zeros: true` for that emitter.",
    ),
    Why.CACHE_UNPLACED: (
        "{calls} from {scope} whose input count may leave out the cache counts beside it",
        "Set `input_includes_cache` for that emitter.",
    ),
    Why.THOUGHTS_OMITTED: (
        "{calls} from {scope} with no reasoning count, though this provider leaves thoughts out of its output count",
        "Record gen_ai.usage.reasoning.output_tokens, or set `output_includes_reasoning: true` for that emitter.",
    ),
    Why.UNREAD: ("{calls} with further usage that is not understood ({unread})", "Name its units in the config."),
    Why.LOST_ATTRIBUTES: ("{calls} whose spans lost attributes, which may have been counts", _KEEP_ATTRIBUTES),
    Why.INFLATED: (
        "{calls} whose output count may include a stream's provisional one",
        "Add a second instrumentation, such as the client's own.",
    ),
    Why.DECLINED: (
        "{calls} that the model refused before any output, which is free for most reasons",
        "Check the provider's usage page.",
    ),
    Why.RUNNING_TOTAL: (
        "{calls} whose counts may be a running total, and so repeat those of other calls",
        "Use an instrumentation that gives each request its own counts.",
    ),
    Why.QUOTED: (
        "{calls} known only from a reply on a span that is no model call, which may have passed it on",
        "Instrument the model client.",
    ),
    Why.LOOKALIKE: (
        "{calls} with no response id, at the time of another with the same counts, of which it may be a copy",
        "Record gen_ai.response.id, which tells calls apart.",
    ),
    Why.UNPROVEN_COST: (
        "{calls} whose cost from {scope} differs from the rates, though this provider returns no charge",
        "Set `costs_are_charges` for that emitter.",
    ),
}


class Untraced(NamedTuple):
    what: str  # what the case of an eval has
    fix: str


UNTRACED = {
    "native": Untraced(
        "a native trajectory, which records no model calls", "Its cost is in neither the total nor the budget."
    ),
    "no_calls": Untraced("a trace with no model calls", "Instrument the agent's model client."),
    "http": Untraced("an http target, whose spend cannot be seen", "Run `otelcost analyze` on that service's traces."),
    "no_spans": Untraced(
        "a command that sent no spans, so its spend cannot be seen",
        "Export its traces to the address in OTEL_EXPORTER_OTLP_ENDPOINT, and flush before it exits.",
    ),
    "no_model_spans": Untraced(
        "a command whose spans show no model call, so its spend cannot be seen",
        "Instrument its model client; in Python, call otelcost.instrument().",
    ),
    "unflushed": Untraced(
        "a command that sent spans but not their parents, so its last calls may be missing",
        "End its spans, and flush them before it exits.",
    ),
    "left_running": Untraced(
        "a command that left processes running, which were stopped before their spend was reported",
        "Have it wait for them, or stop them, before it exits.",
    ),
    "failed": Untraced("a launcher that failed, and whose program may have been killed", "Fix the command."),
    "unreadable": Untraced("a trace that could not be read in full", "Fix the problems that are listed."),
    "cut_short": Untraced("work that was stopped before its spend was reported", "The provider may have billed it."),
}
_MISSING_CALLS = {
    kinds.PROGRAM_STOPPED: (
        "The program was stopped, so calls that it had not yet exported are missing.",
        "Let it run to its end for the whole cost.",
    ),
    kinds.PROGRAM_FAILED: (
        "The program failed, so it or a process that it started may have ended before it exported its calls.",
        "A run that exits with 0 gives the whole cost.",
    ),
    kinds.PROGRAM_RUNNING: (
        "The program left processes running, so calls that they make from now on are missing.",
        "Have it wait for them, or stop them, before it exits.",
    ),
    kinds.PROGRAM_UNFLUSHED: (
        "The program sent spans but not their parents, so its last calls may be missing.",
        "End its spans, and flush them before it exits.",
    ),
    **{kinds.OF_A_CASE + name: (f"{{cases}} with {what}.", fix) for name, (what, fix) in UNTRACED.items()},
    kinds.LOST_SPANS: (
        "Spans or their counts are missing from {traces}: a parent span claims more tokens than the calls below it, "
        "or many parents are absent ({trace_ids}).",
        "Include every file of the run, and check the exporter for dropped spans.",
    ),
    kinds.METRICS_SHOW_MORE: (
        "Token metrics hold more tokens than the recorded calls do ({meters}), so calls are missing.",
        "Send that program's traces or logs too, unsampled, and for the whole time that its metrics cover.",
    ),
    kinds.SAMPLED: ("The traces were sampled, so some calls were never recorded.", "Count costs before the sampler."),
    kinds.DELETED: (
        "Retention has deleted spans that may be in this range, up to {until}.",
        "Use --since {until}, or keep an archive of older traces.",
    ),
    kinds.UNREAD_FILE: (
        "{files} that may hold spend could not be read as traces ({sources}).",
        "Convert each to a form that otelcost reads, or move it out of the folder.",
    ),
    kinds.UNREADABLE_INPUT: ("Some input could not be read.", "Fix the problems that are listed."),
}


def why_unpriced(tariff: Tariff) -> tuple[str, str]:
    """What a call with no card has ("no rate"), and the fix."""
    what, fix = _UNPRICED[tariff.reason or Reason.NO_RATE]
    details = {"rate": tariff.rate, "tier": tariff.tier, "unread": listed(tariff.unread), "units": listed(tariff.units)}
    details["scope"] = tariff.scope or _NO_SCOPE
    why = f": {tariff.why_no_rate}" if tariff.why_no_rate and tariff.reason is Reason.NO_RATE else ""
    return what.format(**details) + why, fix.format(**details)


def describe(bill: Bill) -> list[Gap]:
    """The bill is complete exactly when none of them is upward."""
    lines = bill.tally.lines
    return [*_unpriced(lines), *_margins(lines), *_undated(bill), *_missing_calls(bill.doubts)]


def _unpriced(lines: Mapping[Tariff, Sum]) -> Iterator[Gap]:
    calls: Counter[tuple[str, str, str, str]] = Counter()
    for tariff, line in lines.items():
        if tariff.cost_class is CostClass.UNPRICED:
            calls[tariff.model, str(tariff.reason), *why_unpriced(tariff)] += line.calls
    for (model, kind, what, fix), number in sorted(calls.items(), key=lambda item: (-item[1], item[0])):
        message = _about(model, f"{count(number, 'call')} with {what}")
        yield Gap(kind=kind, model=model or None, calls=number, message=message, fix=fix)


def margins_in(tariff: Tariff, line: Sum) -> Iterator[Margin]:
    """Those that come to something on this line."""
    return (margin for margin in tariff.margins if margin.size(line.usage, line.amount) != 0)


def _margins(lines: Mapping[Tariff, Sum]) -> Iterator[Gap]:
    alike: dict[tuple[Why, str, str, str, bool], list[tuple[Tariff, Margin, Sum]]] = defaultdict(list)
    for tariff, line in lines.items():
        for margin in margins_in(tariff, line):
            alike[margin.why, tariff.model, tariff.rate, margin.unit, margin.is_below].append((tariff, margin, line))
    for (why, model, rate, unit, is_below), found in sorted(alike.items()):
        tariffs = [tariff for tariff, _, _ in found]
        # One line can have the same margin on several units.
        together = total_of({tariff: line for tariff, _, line in found}.values())
        details = {
            "calls": count(together.calls, "call"),
            "rate": rate,
            "scope": listed(tariff.scope or _NO_SCOPE for tariff in tariffs),
            "region": listed(
                f"the region {each.dropped_region}" if each.dropped_region else "a chosen region" for each in tariffs
            ),
            "unread": listed(key for tariff in tariffs for key in tariff.unread),
        }
        if unit:
            noun = UNIT[unit].noun
            number = own_counts(together.usage)[unit] or getattr(together.usage, unit)
            details |= {"unit": unit, "noun": noun, "key": UNIT[unit].key, "tokens": count(number, noun)}
        sizes = [margin.size(line.usage, line.amount) for _, margin, line in found]
        what, fix = (words.format(**details) for words in _MARGINS[why])
        yield Gap(
            kind=why.value,
            model=model or None,
            calls=together.calls,
            direction="down" if is_below else "up",
            usd=None if None in sizes else to_usd(sum(filter(None, sizes))),
            message=_about(model, what),
            fix=fix,
        )


def _undated(bill: Bill) -> Iterator[Gap]:
    left_out = total_of(bill.undated.lines.values())
    if not (doubt := left_out.as_doubt()).is_complete:
        yield Gap(
            kind="no_time",
            calls=left_out.calls,
            usd=None if doubt.unbounded else to_usd(doubt.above),
            message=f"The time range left out {count(left_out.calls, 'call')} with a missing or impossible start time.",
            fix="Run without a time range, and have the emitter write times as nanoseconds since 1970.",
        )


def _missing_calls(doubts: Iterable[Doubt]) -> Iterator[Gap]:
    by_kind: dict[str, list[Doubt]] = defaultdict(list)
    for doubt in doubts:
        by_kind[doubt.kind].append(doubt)
    for kind in sorted(by_kind, key=list(_MISSING_CALLS).index):
        traces, sources = ({getattr(doubt, name) for doubt in by_kind[kind]} for name in ("trace_id", "source"))
        details = {
            "traces": count(len(traces), "trace"),
            "trace_ids": listed(traces, 2),
            "cases": count(len(sources), "case"),
            "files": count(len(sources), "file"),
            "sources": listed(sources, 2),
            "until": instant(min(max(doubt.end for doubt in by_kind[kind]) + SECOND, LATEST)),
            "meters": listed({each.rpartition(" ")[2].rstrip(")") for each in sources}, 2),
        }
        message, fix = (words.format(**details) for words in _MISSING_CALLS[kind])
        scope = (
            "traces"
            if kind == kinds.LOST_SPANS
            else "time"
            if kind in (kinds.SAMPLED, kinds.METRICS_SHOW_MORE, kinds.DELETED)
            else "input"
        )
        yield Gap(kind=kind, scope=scope, message=message, fix=fix)  # type: ignore[arg-type]


def _about(model: str, what: str) -> str:
    return f"{model + ': ' if model else ''}{what}."
