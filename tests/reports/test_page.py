from pathlib import Path

import orjson
import pytest

from benchmarks import generate
from otelcost.analysis import analyze_page
from otelcost.reports.page.view import Live
from tests.support.bills import COST, READ, REASONING, WRITE, calls, saved
from tests.support.browser import HOSTILE_NAMES, LAPTOP, PHONE, chromium, opened
from tests.support.ledgers import write_ledger
from tests.support.spans import RATES, agent, chat, span
from tests.support.tools import RATES_FILE, cli

ANY_MODEL = {"models": {"*": {"input_per_million": 1, "output_per_million": 2}}}


@pytest.fixture(scope="module")
def browser():
    with chromium() as running:
        yield running


def page_of(spans, *flags, rates=RATES):
    cli("analyze", saved(spans, rates=rates), "--format", "html", "-o", "page.html", *flags)
    return Path("page.html").resolve()


def words(page, selector):
    return " ".join(page.inner_text(selector).split())


def helpdesk():
    root = span("POST /ask", {"user.id": "ann", "otelcost.role": "pipeline"}, service="shop")
    outer = agent(10_000, 1000, "claude-sonnet-4-5", parent=root, more={"gen_ai.agent.name": "triage"})
    more = {READ: 6000, WRITE: 2000, REASONING: 400}
    return [
        root,
        outer,
        chat(10_000, 1000, "claude-sonnet-4-5", parent=outer, more=more, service="shop"),
        chat(500, 50, "router", more={COST: 0.01}, trace=2, at=(7200, 7201)),
        chat(10, 1, "llama-3", trace=3, at=(3600, 3601)),
    ]


@pytest.mark.parametrize("width", [LAPTOP, PHONE])
def test_the_first_screen_has_the_total_its_state_the_classes_and_the_budget(browser, width):
    with opened(browser, page_of(helpdesk(), "--budget-usd", "1"), width) as page:
        top = words(page, "#total")
        for part in ("Incomplete at least $0.0403", "Reported $0.0100", "Derived $0.0303", "Unpriced 1 call", "Failed"):
            assert part in top
        assert page.locator("#gaps h2").bounding_box()["y"] < 700
        assert page.inner_text("#gaps pre").startswith("models:\n  llama-3:\n    input_per_million: PRICE")


def test_it_says_who_spent_it_and_on_what(browser):
    with opened(browser, page_of(helpdesk())) as page:
        for key, value in {"service": "shop", "agent": "triage", "user": "ann", "role": "pipeline"}.items():
            assert words(page, f"#by-{key} li") == f"{value} 1 call $0.0303"
        assert words(page, "#by-user li:last-child") == "(none) 2 calls ≥ $0.0100"
        items = dict(
            zip(*(page.locator(f"#items li > {tag}").all_inner_texts() for tag in (":first-child", "b")), strict=True)
        )
        assert items == {
            "Fresh input": "$0.0060",
            "Cache reads": "$0.0018",
            "Cache writes": "$0.0075",
            "Output": "$0.0090",
            "Reasoning": "$0.0060",
            "Reported, not itemised": "$0.0100",
        }
        assert "Caching saved $0.0147" in words(page, "#caching")
        assert "Highest $0.0303" in words(page, "#spread")
        assert "1 trace with no priced call" in words(page, "#spread")


def test_the_chart_is_drawn_to_scale_and_tells_its_figures(browser):
    with opened(browser, page_of(helpdesk())) as page:
        first, second = (page.locator(f"#timeline .column > .c{colour}").bounding_box() for colour in (1, 2))
        assert first["height"] / second["height"] == pytest.approx(3.03, rel=0.02)
        assert first["x"] < page.locator("#timeline .doubtful").bounding_box()["x"] < second["x"]
        page.hover("#timeline .column")
        assert "claude-sonnet-4-5 $0.0303" in words(page, "#timeline .tip:visible")


def test_a_trace_opens_into_its_tree(browser):
    with opened(browser, page_of(helpdesk())) as page:
        assert not page.locator(".tree").first.is_visible()
        page.click("#traces summary")
        tree = words(page, ".tree")
        assert tree.index("POST /ask") < tree.index("invoke_agent") < tree.index("chat claude-sonnet-4-5 derived")
        assert "6,000 cache read × $0.3/M" in tree  # noqa: RUF001


def test_it_follows_the_colour_scheme_and_stays_readable(browser):
    def luminance(colour):
        channels = [int(each) / 255 for each in colour[4:-1].split(",")]
        return sum(weight * each**2.2 for weight, each in zip((0.2126, 0.7152, 0.0722), channels, strict=True)) + 0.05

    path = page_of(helpdesk())
    for scheme in ("light", "dark"):
        with opened(browser, path, scheme=scheme) as page:
            card = luminance(page.eval_on_selector(".card", "node => getComputedStyle(node).backgroundColor"))
            assert (card > 0.5) == (scheme == "light")
            for selector in (".figure", ".muted", ".floor"):
                ink = luminance(page.eval_on_selector(selector, "node => getComputedStyle(node).color"))
                assert max(ink, card) / min(ink, card) > 4.5


@pytest.mark.parametrize("width", [LAPTOP, PHONE])
@pytest.mark.parametrize(
    ("spans", "figure"),
    [
        ([span()], "No model calls"),
        ([chat()], "$0.0030"),
        ([chat(model="mystery")], "Unknown"),
        ([chat(model="free")], "$0.00"),
        ([chat(10**12, 10**12, startTimeUnixNano="0", traceId="", spanId="")], "$12,000,000.00"),
    ],
)
def test_it_holds_up_with_next_to_nothing(browser, spans, figure, width):
    rates = RATES | {"models": RATES["models"] | {"free": {"input_per_million": 0, "output_per_million": 0}}}
    with opened(browser, page_of(spans, "--by", "user", rates=rates), width) as page:
        assert words(page, ".figure") == figure
        assert figure.startswith("$") or "$" not in words(page, "main")


@pytest.mark.parametrize("rates", [ANY_MODEL, RATES], ids=["priced", "unpriced"])
def test_200_models_are_folded_and_can_all_be_seen(browser, rates):
    spans = [chat(100 + at, model=f"model-{at}", trace=at + 1, at=(at * 60, at * 60 + 1)) for at in range(200)]
    with opened(browser, page_of(spans, rates=rates), PHONE) as page:
        assert page.locator("#models tbody tr:visible").count() == 12
        assert page.locator("#timeline .legend li").count() <= 7
        page.click("#models .more")
        assert page.locator("#models tbody tr:visible").count() == 200


@pytest.mark.parametrize("width", [LAPTOP, PHONE])
@pytest.mark.parametrize("rates", [ANY_MODEL, RATES], ids=["priced", "unpriced"])
def test_names_stay_text(browser, rates, width):
    spans = [
        chat(model=name, service=name, trace=at + 1, more={"user.id": name, "gen_ai.agent.name": name})
        for at, name in enumerate(HOSTILE_NAMES)
    ]
    flags = ["--by", f"user,{HOSTILE_NAMES[1]}", "--what-if", f"{HOSTILE_NAMES[2]}={HOSTILE_NAMES[1]}"]
    with opened(browser, page_of(spans, *flags, rates=rates), width) as page:
        page.eval_on_selector_all("details", "nodes => nodes.forEach(node => node.open = true)")
        assert page.title() == "LLM spend · otelcost"
        assert page.locator("h1").count() == 1
        for name in HOSTILE_NAMES[:4]:
            for section in ("#models", "#groups", "#traces"):
                assert name in page.inner_text(section)
        assert "\u202e" not in page.content()


def test_the_live_form_is_a_plain_get(browser):
    path = Path("live.html").resolve()
    live = Live(since="2026-01-01", by='user,"odd"', age_seconds=75)
    path.write_text(analyze_page(saved(helpdesk()), live=live), encoding="utf-8")
    with opened(browser, path, PHONE) as page:
        assert words(page, "#age") == "Figures as of 1 minute ago"
        assert (page.input_value("[name=since]"), page.input_value("[name=by]")) == (live.since, live.by)
        page.select_option("[name=since]", "24h")
        page.select_option("[name=by]", "agent")
        with page.expect_navigation():
            page.click("button")
        assert page.url.endswith("?since=24h&until=&by=agent")


def test_it_holds_no_prompts_and_is_the_same_from_any_number_of_workers(monkeypatch):
    path = Path("big.jsonl")
    path.write_bytes(b"".join(orjson.dumps(each) + b"\n" for each in generate.requests(15_000)))
    pages = []
    for workers in ("1", "2"):
        monkeypatch.setenv("OTELCOST_WORKERS", workers)
        pages.append(analyze_page(path, config=RATES_FILE, what_if={"gpt-4.1": "o4-mini"}))
    assert pages[0] == pages[1]
    assert b" customer " in path.read_bytes()
    assert "customer" not in pages[0]


def test_a_ledger_gives_the_page_of_its_traces():
    spans = helpdesk()
    write_ledger(Path("ledger.db"), [spans])
    assert analyze_page(saved(spans)) == analyze_page("ledger.db")


def test_its_size_is_bounded_whatever_the_input():
    """Every list at its longest, with long names that grow when they are escaped."""
    spans = []
    for at in range(1500):
        name = f"{at}" + '"<' * 400
        model = name if at % 3 else f"gpt-{name}"
        spans.append(chat(at + 1, model=model, service=name, trace=at % 12 + 1, at=(at * 60, at * 60 + 1)))
    rates = {"models": {"gpt-*": {"input_per_million": 1, "output_per_million": 2}}}
    assert page_of([*spans, *calls(300)], "--by", "model,service", rates=rates).stat().st_size < 2_000_000
