"""The page and /api/report. Both are `analyze` on the ledger, in a process apart, one at a time."""

import asyncio
import re
import time
from collections.abc import Callable, Iterator
from contextlib import aclosing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from aiohttp import web

from otelcost.analysis import analyze, analyze_page, make_query
from otelcost.config.settings import Config
from otelcost.core.errors import OtelcostError
from otelcost.live.background import BackgroundError, in_background
from otelcost.live.metrics import Metrics
from otelcost.live.refusals import Cause, RefusedError
from otelcost.live.store import Store
from otelcost.reports import outline
from otelcost.reports.page import layout
from otelcost.reports.page.view import GROUPINGS, Live

_MOST_WAITING = 8
_MOST_PAGES = 16
_MOST_GROUPS = 5  # of one budget
_PATIENCE_SECONDS = 0.5
_FRESH_SECONDS = 5
_AGE = re.compile(r'(?<=id="age">)[^<]*')
_PRIVATE = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff", "X-Frame-Options": "DENY"}
_PARAMETERS = ("by", "where", "since", "until", "top", "what_if", "budget_usd", "allow_unpriced")


class _Choice(NamedTuple):
    since: str = ""
    until: str = ""
    by: str = ""


@dataclass
class _Page:
    html: str = ""
    failure: str = ""
    taken: float = 0  # when its figures were read
    took: float = 0
    version: object = None
    renewal: asyncio.Task[None] | None = None


class Views:
    def __init__(self, store: Store, metrics: Metrics, catalog: bool) -> None:
        self._metrics = metrics
        self._store = store
        self._catalog = catalog
        self._pages: dict[_Choice, _Page] = {}  # the least recently used first
        self._turn = asyncio.Lock()
        self._tasks: set[asyncio.Task[Any]] = set()

    def routes(self) -> list[web.RouteDef]:
        return [web.get("/", self._page), web.get("/api/report", self._report)]

    def configure(self, config: Config) -> None:
        """Drops the pages, which were priced at the old rates."""
        self._config = config
        self._pages.clear()

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    async def _report(self, request: web.Request) -> web.Response:
        try:
            options = _options(request) | {"config": self._config, "catalog": self._catalog}
            text = await self._start(self._compute(partial(_report_json, self._store.path, options)))
        except OtelcostError as error:
            return web.json_response({"error": str(error)}, status=400, headers=_PRIVATE)
        except BackgroundError as error:
            return web.json_response({"error": f"the report failed: {error}"}, status=500, headers=_PRIVATE)
        return web.json_response(text=text, headers=_PRIVATE)

    async def _page(self, request: web.Request) -> web.Response:
        """Answers at once with the figures in hand, and has the browser come back if newer ones are on the way."""
        choice = _Choice(*(request.query.get(name, "").strip() for name in _Choice._fields))
        try:
            make_query(choice.by, None, choice.since or None, choice.until or None)
        except OtelcostError as error:
            return _notice(400, "That cannot be shown", str(error))
        if not any(self._version()):
            response = _notice(200, "No spans yet", "Point an OTLP exporter at this server, and costs will show here.")
            response.headers["Refresh"] = "2"
            return response
        page = self._pages[choice] = self._pages.pop(choice, _Page())
        if len(self._pages) > _MOST_PAGES:
            del self._pages[next(iter(self._pages))]

        # A range such as the last hour moves even when the ledger does not.
        is_current = page.version == self._version() and not (choice.since or choice.until)
        # Waiting a multiple of what it took lets a reloading browser settle, and leaves the processor to ingest.
        if not is_current and not page.renewal and time.time() - page.taken > 2 * page.took + _FRESH_SECONDS:
            page.renewal = self._start(self._renew(page, choice))
        if page.renewal and not page.html:
            await asyncio.wait([page.renewal], timeout=_PATIENCE_SECONDS)

        if page.html:
            age = outline.age(0 if is_current else time.time() - page.taken)
            text = f"Figures as of {age}" + (". Newer ones are on the way" if page.renewal else "")
            response = _html(200, self._with_budgets(_AGE.sub(text, page.html, count=1)))
        elif page.renewal:
            response = _notice(
                202, "Adding up the ledger", "This page will show the figures as soon as they are ready."
            )
        else:
            response = _notice(400, "That cannot be shown", page.failure)
        if page.renewal:
            response.headers["Refresh"] = "1"
        return response

    def _version(self) -> tuple[object, ...]:
        """Different after anything that can change a report."""
        snapshot, store = self._metrics.snapshot, self._store
        return store.writer.last_id, store.notes, store.health.fault, snapshot and snapshot.missing

    def _with_budgets(self, page: str) -> str:
        """They go after the first card, which is the total, and are as fresh as the metrics."""
        if not self._config.budgets:
            return page
        standings = self._metrics.snapshot.standings if self._metrics.snapshot else None
        card = layout.render("live/budgets.html", standings=standings, most=_MOST_GROUPS)
        return page.replace("</section>", f"</section>{card}", 1)

    async def _renew(self, page: _Page, choice: _Choice) -> None:
        live = Live(*choice, groupings=tuple(dict.fromkeys((*GROUPINGS, *self._config.ledger.keep))))
        options: dict[str, Any] = {name: value for name, value in choice._asdict().items() if value}
        options |= {"config": self._config, "catalog": self._catalog, "live": live}
        began, version = time.time(), self._version()
        try:
            page.html = await self._compute(partial(_page_html, self._store.path, options))
            page.version = version
        except (OtelcostError, BackgroundError) as error:
            page.html, page.failure = "", str(error)
        finally:
            page.taken, page.took, page.renewal = began, time.time() - began, None

    def _start(self, work: Any) -> asyncio.Task[Any]:
        if len(self._tasks) >= _MOST_WAITING:
            work.close()
            raise RefusedError(Cause.UNAVAILABLE, "too many reports are waiting: try again", _FRESH_SECONDS)
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._tasks.discard)
        return task

    async def _compute(self, work: Callable[[], Iterator[str]]) -> str:
        async with self._turn, aclosing(in_background(work)) as results:
            async for text in results:
                return text
        raise BackgroundError("its process was stopped")


def _report_json(ledger: Path, options: dict[str, Any]) -> Iterator[str]:
    yield analyze(ledger, **options).to_json()


def _page_html(ledger: Path, options: dict[str, Any]) -> Iterator[str]:
    yield analyze_page(ledger, **options)


def _options(request: web.Request) -> dict[str, Any]:
    """The arguments of `analyze`, from parameters that are named and written like its flags."""
    given: dict[str, list[str]] = {}
    for name, value in request.query.items():
        if name.replace("-", "_") not in _PARAMETERS:
            raise OtelcostError(f"unknown parameter {name!r:.60}: use {', '.join(_PARAMETERS)}")
        given.setdefault(name.replace("-", "_"), []).append(value)
    options: dict[str, Any] = {
        name: given[name][-1] or None for name in given.keys() & {"since", "until", "budget_usd"}
    }
    if "top" in given:
        if not re.fullmatch(r"[0-9]{1,9}", given["top"][-1]):
            raise OtelcostError("top must be a whole number")
        options["top"] = int(given["top"][-1])
    where: dict[str, list[str]] = {}
    for key, value in _pairs(given, "where"):
        where.setdefault(key, []).append(value)
    allow_unpriced = given.get("allow_unpriced", ["false"])[-1].lower() in ("", "1", "true")
    what_if = dict(_pairs(given, "what_if"))
    return options | {"by": given.get("by", ()), "where": where, "what_if": what_if, "allow_unpriced": allow_unpriced}


def _pairs(given: dict[str, list[str]], name: str) -> Iterator[tuple[str, str]]:
    for pair in given.get(name, ()):
        key, equals, value = pair.partition("=")
        if not key.strip() or not equals:
            raise OtelcostError(f"{name} takes KEY=VALUE, not {pair!r:.60}")
        yield key.strip(), value.strip()


def _html(status: int, page: str) -> web.Response:
    body = page.encode(errors="replace")
    return web.Response(status=status, body=body, content_type="text/html", charset="utf-8", headers=_PRIVATE)


def _notice(status: int, headline: str, message: str) -> web.Response:
    return _html(status, layout.render("live/notice.html", headline=headline, message=message, is_error=status >= 400))
