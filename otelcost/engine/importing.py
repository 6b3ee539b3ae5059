"""`otelcost ledger import`: from any input to a ledger's rows."""

import os
import sqlite3
from collections import Counter
from collections.abc import Iterable
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from functools import lru_cache, partial
from hashlib import blake2b
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from otelcost.accounting.query import EVERYTHING
from otelcost.core.errors import OtelcostError, Problem
from otelcost.core.observations import Observation, Traces
from otelcost.core.teaching import Teachings
from otelcost.core.times import is_dated
from otelcost.dialects.observer import Observer
from otelcost.engine import ledgers, local, marks
from otelcost.engine.jobs import fetch_ahead
from otelcost.engine.marks import Mark, Marks
from otelcost.engine.outcome import Progress
from otelcost.engine.rebuild import catch_up
from otelcost.engine.sources import Account, Source, find_sources
from otelcost.engine.steps import Output
from otelcost.engine.unmended import Unmended
from otelcost.engine.workload import File, Task, Workload
from otelcost.formats.pieces import Log
from otelcost.ledger import rows, schema
from otelcost.ledger.claim import Claim
from otelcost.ledger.reader import WRITABLE, LedgerReader
from otelcost.ledger.rows import Row
from otelcost.ledger.writer import LedgerWriter

_ROWS_AT_ONCE = 256


@dataclass
class Imported:
    files: int = 0  # that were read
    unchanged: int = 0
    spans: int = 0  # that were stored
    problems: list[Problem] = field(default_factory=list)  # those of earlier imports too
    skipped: list[Problem] = field(default_factory=list)
    notes: set[str] = field(default_factory=set)


class _Part(NamedTuple):
    """What one job read."""

    source: Source
    logs: list[tuple[Source, Log]]
    rows: list[Row]
    nameless: list[tuple[str, Observation]]  # spans with no id, and their traces
    other_keys: set[str]
    progress: int
    traces: list[str]  # the first and the last of each request
    sought: set[str]  # those that it has


def import_into(
    target: Path, paths: Iterable[str], labels: Iterable[str], teachings: Teachings, progress: Progress | None = None
) -> Imported:
    """Keeps these labels, and those that the ledger has kept before."""
    found = Account()
    files, others = ledgers.split_off(find_sources(paths, found))
    own = {os.path.realpath(target) + suffix for suffix in ("", *schema.SIDE_FILES)}
    files, others = ([each for each in some if os.path.realpath(each.location) not in own] for some in (files, others))
    if not files and not others:
        problems = [f"{each.where}: {each.message}" for each in found.problems]
        raise OtelcostError("\n".join(problems) or "there are no files to import: check the path")
    try:
        with closing(Claim(target)), closing(LedgerWriter(target, durable=False)) as writer:
            with LedgerReader(target, teachings, WRITABLE) as reader:
                if new := [key for key in labels if writer.last_id and key not in reader.kept_keys()]:
                    found.notes.append(f"Only the spans that are added from now on keep {', '.join(sorted(set(new)))}.")
                importer = _Importer(writer, tuple(sorted({*labels, *reader.kept_keys()})), teachings)
                before = writer.last_id
                for source in others:
                    importer.copy(source)
                importer.read(files, progress)
                catch_up(reader, progress)
                importer.result.notes.update(found.notes)
                importer.result.spans = reader.spans_after(before)
                importer.result.problems = [*found.problems, *reader.import_problems()]
                if reader.damage:
                    importer.result.problems.append(Problem(str(target), ledgers.unreadable(reader.damage)))
            return importer.result
    except sqlite3.Error as error:
        raise OtelcostError(f"cannot write {target} ({error}): when that is fixed, the same command goes on") from None


class _Importer:
    def __init__(self, writer: LedgerWriter, labels: tuple[str, ...], teachings: Teachings) -> None:
        self.result = Imported()
        self._writer, self._labels, self._teachings = writer, labels, teachings
        self._marks, self._unmended = Marks(writer.db), Unmended(writer.db)
        writer.keep(labels)

    def copy(self, source: Source) -> None:
        """Another ledger's rows, with what it knows that it lacks."""
        account, mark = Account(), self._marks.of(source)
        with ExitStack() as stack:
            for ledger in ledgers.open_all([source], self._teachings, account, stack):
                reader, waiting = ledger.reader, []
                ledgers.note_what_is_missing([ledger], EVERYTHING, account)
                done = mark.done if mark.sample and reader.digest(mark.done) == mark.sample else 0
                self._marks.begin([source] if done < ledger.last else ())
                for received, labels, data in reader.rows_after(done, ledger.last):
                    if traces := reader.unpack(data):
                        waiting.append(
                            rows.pack(traces, labels, self._teachings)._replace(labels=labels, received=received)
                        )
                    if len(waiting) >= _ROWS_AT_ONCE:
                        self._writer.append(waiting)
                        waiting.clear()
                self._writer.append(waiting)
                self._writer.note_keys(account.other_keys)
                self._writer.note(reader.notes())
                for doubt in account.missing:
                    self._writer.note_deleted(doubt.end)
                if reader.damage:
                    account.problems.append(
                        Problem(source.name, f"some of this ledger could not be read ({reader.damage})")
                    )
                elif done == ledger.last > 0:
                    self.result.unchanged += 1
                    self.result.files -= 1
                else:
                    mark = Mark(done=ledger.last, sample=reader.digest(ledger.last))
        self.result.files += 1
        with schema.transaction(self._writer.db):
            self._marks.save(source, mark)
            self._writer.note_problems(marks.path_of(source), account.problems)

    def read(self, files: list[Source], progress: Progress | None) -> None:
        starts: dict[Source, Mark] = {}
        for source in files:
            if source.version and self._marks.of(source).version == source.version:
                self.result.unchanged += 1
            elif marks.can_grow(source):  # what is appended from now on is for the next import
                mark, end = self._marks.place_in(source), source.size or 0
                starts[replace(source, size=end - mark.done, window=(mark.done, end))] = mark
            else:
                starts[source] = Mark()
        workload, done = Workload([File(source) for source in starts]), 0
        size, current = workload.size, None
        with schema.transaction(self._writer.db):
            self._marks.begin(starts)
        read = partial(_read, labels=self._labels, teachings=self._teachings, sought=self._unmended.traces())
        with local.runner_for(workload) as runner:
            for parts in runner.over_tasks(read):
                self._writer.append([row for part in parts for row in part.rows])
                self._writer.note_keys(parts[-1].other_keys)
                with schema.transaction(self._writer.db):
                    for part in parts:
                        if current is None or part.source != current.source:
                            self._finish(current)
                            current = _Reading(part.source, starts[part.source])
                        self._writer.append(self._named(part.nameless, current))
                        current.add_traces(part)
                        for source, log in part.logs:
                            current.add(source, log)
                done += sum(part.progress for part in parts)
                if progress and runner.is_large:
                    progress(done, size)
        with schema.transaction(self._writer.db):
            self._finish(current)

    def _named(self, nameless: list[tuple[str, Observation]], reading: _Reading) -> list[Row]:
        """Their ids come from their content and their order, so that reading the file again adds nothing."""
        traces: Traces = {}
        for trace_id, seen in nameless:
            place = b"" if is_dated(seen.start) else reading.place
            usage = seen.claim and (seen.claim.model, seen.claim.response_id, seen.claim.resource)
            content = msgspec.msgpack.encode((place, trace_id, seen.parent_id, seen.name, seen.start, seen.end, usage))
            digest = blake2b(content, digest_size=10).hexdigest()
            reading.nameless[digest] += 1
            traces.setdefault(trace_id, []).append(replace(seen, span_id=f"#{digest}-{reading.nameless[digest]}"))
        return [rows.pack(traces, self._labels, self._teachings)._replace(received=0)] if traces else []

    def _finish(self, reading: _Reading | None) -> None:
        if reading is None:
            return
        source, account, log = reading.source, reading.account, reading.log
        account.close()
        whole = Mark(lines=log.lines, records=log.records, spans=reading.spans, traces=reading.traces)
        mark = replace(reading.start, version="" if reading.may_pass else source.version)
        if source.window and not log.fault_count and not reading.nameless:
            end = source.window[1]
            mark = replace(whole, version=source.version, done=end, sample=marks.sample(source, end))
        self._marks.save(source, mark)
        self._unmended.replace(source, whole, reading.sought, [*account.problems, *account.unread])
        self._writer.note(account.notes)
        self.result.files += not account.skipped or bool(log.records)
        self.result.skipped += [each for each in account.skipped if each not in account.unread]
        self.result.notes.update(account.notes)


class _Reading:
    """One file's, so far."""

    def __init__(self, source: Source, start: Mark) -> None:
        self.source, self.start = source, start
        self.place = os.fsencode(os.path.realpath(source.location)) if source.size is not None else os.urandom(16)
        self.account, self.log = Account(), Log()
        self.nameless: Counter[str] = Counter()
        self.spans, self.traces, self.sought = start.spans, start.traces, set(start.traces)
        self.add(source, Log(start.lines, start.records))

    @property
    def may_pass(self) -> bool:
        """Whether a fault may be of the moment, as when a disk or a network fails."""
        return self.log.fault_count > self.log.strangers

    def add_traces(self, part: _Part) -> None:
        self.spans += sum(row.spans for row in part.rows) + len(part.nameless)
        self.traces = (both := [*self.traces, *part.traces])[:1] + both[-1:]
        self.sought |= part.sought

    def add(self, source: Source, log: Log) -> None:
        self.account.add(source, log)
        self.log.add(log)


@lru_cache(maxsize=1)
def _observer(labels: tuple[str, ...], teachings: Teachings) -> Observer:
    return Observer(labels, teachings, to_store=True)


def _read(jobs: Task, labels: tuple[str, ...], teachings: Teachings, sought: frozenset[str]) -> Output[list[_Part]]:
    observer, parts = _observer(labels, teachings), []
    fetch_ahead(jobs)
    for job in jobs:
        parts.append(part := _Part(job.source, [], [], [], observer.other_keys, job.progress, [], set()))
        for traces in job.read(observer, part.logs):
            if named := _without_the_nameless(traces, part.nameless):  # type: ignore[arg-type]
                part.traces.extend(filter(None, (next(iter(named)), next(reversed(named)))))
                part.sought.update(named.keys() & sought)
                part.rows.append(rows.pack(named, labels, teachings)._replace(received=0))
    return parts, ()


def _without_the_nameless(traces: Traces, nameless: list[tuple[str, Observation]]) -> Traces:
    if found := [(trace_id, seen) for trace_id, some in traces.items() for seen in some if not seen.span_id]:
        nameless += found
        traces = {
            trace_id: named for trace_id, some in traces.items() if (named := [each for each in some if each.span_id])
        }
    return traces
