"""Units that are rarer than text tokens, from the span and the config to the report."""

import shutil
import subprocess
import sys
from decimal import Decimal as D
from pathlib import Path

import pytest

import otelcost
from otelcost.config.settings import load_config
from otelcost.core.errors import OtelcostError
from tests.support.bills import exact, saved
from tests.support.rates import rate
from tests.support.spans import agent, chat, report, span
from tests.support.tools import ROOT, cli

USAGE = "gen_ai.usage."


def used(tokens_in=None, tokens_out=None, **counts):
    return chat(tokens_in, tokens_out, "m", more={USAGE + name.replace("__", "."): n for name, n in counts.items()})


def priced(entry, *spans):
    return report(*spans, config={"models": {"m": entry}})


@pytest.mark.parametrize(
    ("entry", "one", "usd"),
    [
        ({"per_image": "0.04"}, used(images=3), "0.12"),
        ({"per_second": "0.5"}, used(seconds=8), "4"),
        ({"per_minute": "0.006"}, used(seconds=89.2), "0.009"),
        ({"per_hour": "3.6"}, used(seconds="10"), "0.01"),
        ({"characters_per_million": 15}, used(characters=2000), "0.03"),
        ({"per_request": "0.002"}, used(), "0.002"),
        ({"per_request": "0.002"}, used(900, 90), "0.002"),
        (rate(1, 2, requests_per_thousand=5), used(1000, 100), "0.0062"),
        (rate(1, 2, per_image="0.04"), used(1000, 100, images=1), "0.0412"),
        (rate(1, 2, image_input=10), used(1000, 100, image__input_tokens=400), "0.0048"),
        (rate(1, 2), used(1000, 100, image__input_tokens=400), "0.0012"),
        (rate(1, 2, image_output=30), used(1000, 100, image__output_tokens=90), "0.00372"),
        (
            rate(1, 2, cache_read="0.5", image_input=10, image_cache_read=2),
            used(1000, 0, cache_read__input_tokens=300, image__input_tokens=400, image__cache_read__input_tokens=100),
            "0.0037",
        ),
        (
            rate(1, 2, cache_write=2, cache_write_12h=3),
            used(1000, 0, cache_write_tokens=500, cache_write_12h=100),
            "0.0016",
        ),
    ],
)
def test_each_unit_is_priced(entry, one, usd):
    cost = priced(entry, one).cost
    assert cost.low_usd == cost.total_usd == cost.high_usd == D(usd)
    assert sum(item.usd for item in cost.models[0].items) == D(usd)


@pytest.mark.parametrize(
    ("entry", "one", "kind", "advice"),
    [
        (rate(1, 2), used(1000, 100, images=2), "no_unit_rate", "per_image: PRICE"),
        (rate(1, 2), used(seconds=9), "no_unit_rate", "per_second: PRICE"),
        ({"per_minute": 1}, used(), "no_unit_count", ""),
        ({"per_image": 1}, used(images=-1), "invalid_count", ""),
        ({"per_request": 1}, chat(None, None, "m", status={"code": 2, "message": "timed out"}), "interrupted", ""),
        (rate(1, 2), used(1000, 100, image__output_tokens=90), "underpriced", "image_output_per_million: PRICE"),
        (rate(1, 2, per_request=1), agent(1000, 100, "m"), "uncounted_requests", ""),
    ],
)
def test_a_unit_without_its_rate_or_its_count_is_never_free(entry, one, kind, advice):
    result = priced(entry, one)
    assert ([gap.kind for gap in result.gaps], result.cost.high_usd) == ([kind], None)
    assert advice in (result.suggested_config or "")


def test_a_model_with_no_rate_is_asked_for_the_price_of_what_it_used():
    assert report(used(characters=9)).suggested_config == "models:\n  m:\n    characters_per_million: PRICE"


def test_a_count_on_a_wrapper_or_a_copy_is_counted_once():
    outer = used(images=2)
    inner = chat(None, None, "m", more={USAGE + "images": 2}, parent=outer, scope="sdk")
    cost = priced({"per_image": 1}, outer, inner).cost
    assert (cost.calls, cost.total_usd, cost.quantities["images"]) == (1, 2, 2)


def test_langfuse_names_its_unit():
    details = '{"input": 500, "output": 0, "unit": "CHARACTERS"}'
    attributes = {"langfuse.observation.type": "generation", "langfuse.observation.model.name": "m"}
    one = span(attributes=attributes | {"langfuse.observation.usage_details": details})
    assert priced({"characters_per_million": 30}, one).cost.total_usd == D("0.015")


def test_a_run_records_other_units():
    config = {"models": {"draw": {"per_image": "0.04"}, "hear": {"per_minute": "0.006"}}}
    with otelcost.run(config=config, budget_usd=1) as run:
        with otelcost.call("openai", "draw") as call:
            call.record(images=2)
            with pytest.raises(TypeError, match="imgs"):
                call.record(imgs=2)
        with otelcost.call("openai", "hear") as call:
            call.record({"text": "hello", "usage": {"type": "duration", "seconds": 60}})
    assert (run.spent_usd, run.report.budget.verdict) == (D("0.086"), "held")


def test_rates_init_writes_a_price_by_the_hour_exactly():
    heard = chat(None, None, "whisper-large-v3", more={USAGE + "seconds": 1000, "gen_ai.provider.name": "groq"})
    path = saved([heard], rates={})
    listed = exact(cli("analyze", path, "--catalog", "--format", "json").stdout)["cost"]["total_usd"]
    Path("otelcost.yaml").unlink()
    assert cli("rates", "init", path).exit_code == 0
    assert otelcost.analyze(path).cost.total_usd == listed > 0


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"per_second": 1, "per_minute": 60}, "mean the same"),
        (rate(1, 1, tiers={"on_demand": rate(2, 2)}), "'on_demand' is the base rate"),
        (rate(1, 1, tiers={"flex": rate(2, 2), "ON_DEMAND_FLEX": rate(2, 2)}), "keep one"),
    ],
)
def test_a_price_that_could_never_apply_is_refused(entry, message):
    with pytest.raises(OtelcostError, match=message):
        load_config({"models": {"m": entry}})


def test_a_tier_is_named_in_the_config_as_on_the_span():
    one = chat(10**6, 0, "m", more={"gen_ai.response.service_tier": "ON_DEMAND_PRIORITY"})
    assert priced(rate(1, 1, tiers={"on_demand_priority": rate(2, 2)}), one).cost.total_usd == 2


def test_a_new_unit_is_one_row():
    shutil.copytree(ROOT / "otelcost", "otelcost")
    table = Path("otelcost/core/units.py")
    row = '    Unit("pages", "page", keys={"pages_per_thousand": 1000}, stands_alone=True),\n'
    table.write_text(table.read_text().replace('    Unit("images"', row + '    Unit("images"'))
    path = saved([used(pages=500)], rates={"models": {"m": {"pages_per_thousand": 4}}})
    command = [sys.executable, "-m", "otelcost", "analyze", path, "--format", "json"]
    cost = exact(subprocess.run(command, capture_output=True, check=True).stdout)["cost"]
    assert (cost["high_usd"], cost["models"][0]["items"]) == (2, [{"kind": "pages", "quantity": 500, "usd": 2}])


def bounds(entry, *spans):
    cost = priced(entry, *spans).cost
    return cost.low_usd, cost.total_usd, cost.high_usd


def test_each_cache_lifetime_is_settled_by_its_own_count():
    entry, written = rate(1, 0, cache_write=1.25, cache_write_1h=2), {"cache_write__input_tokens": 10**6}
    assert bounds(entry, used(10**6, 0, cache_write_1h=10**6, **written)) == (2, 2, 2)
    assert bounds(entry, used(10**6, 0, cache_write_1h=0, **written)) == (D("1.25"),) * 3
    assert bounds(entry, used(10**6, 0, cache_write_12h=0, **written)) == (D("1.25"), D("1.25"), 2)


def test_a_share_that_is_not_stated_may_be_cheaper():
    entry = rate(5, 0, cache_read=1, image_input=10, image_cache_read=2.5)
    counts = {"cache_read__input_tokens": 500_000, "image_input": 500_000}
    assert bounds(entry, used(10**6, 0, **counts)) == (D("3.75"), D("5.5"), D("5.5"))
    assert bounds(entry, used(10**6, 0, image_cache_read=500_000, **counts)) == (D("3.75"),) * 3
    assert bounds(rate(5, 0, image_input=1), used(10**6, 0)) == (1, 5, 5)


def test_an_agents_images_are_those_of_its_calls_and_show_when_some_are_lost():
    def run(claimed, *tokens):
        root = agent(*tokens, model="m", more={USAGE + "images": claimed})
        drawn = chat(None, None, "painter", more={USAGE + "images": 2}, parent=root)
        below = [drawn, chat(*tokens, "m", parent=root)] if tokens else [drawn]
        return report(root, *below, config={"models": {"m": rate(1, 10), "painter": {"per_image": 1}}}).cost

    assert (run(2, 1000, 100).total_usd, run(2, 1000, 100).complete) == (D("2.002"), True)
    assert (run(2).total_usd, run(2).complete) == (2, True)
    assert (run(9).total_usd, run(9).high_usd, run(9, 1000, 100).high_usd) == (2, None, None)


def test_an_image_models_list_price_for_output_is_that_of_its_images():
    counts = {USAGE + "image_input": 0, USAGE + "image_output": 10**6}
    cost = report(chat(100, 10**6, "gpt-image-1", more=counts), config={}, catalog=True).cost
    assert (cost.total_usd, cost.complete) == (D("40.0005"), True)
