import pickle
import random
from collections import Counter
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import genai_prices
import pytest
from genai_prices.data import providers

from otelcost.config.catalog import bundled_catalog
from otelcost.config.settings import load_config
from otelcost.pricing.pricer import Reason
from tests.support.rates import call, outcome, pricer, rate

SONNET = "anthropic.claude-sonnet-4-5-20250929-v1:0"
MAIN_HOSTS = {
    "openai": "openai",
    "anthropic": "anthropic",
    "google": "gcp.gemini",
    "aws": "aws.bedrock",
    "azure": "azure.ai.openai",
    "deepseek": "deepseek",
    "mistral": "mistral",
    "x-ai": "x_ai",
    "groq": "groq",
    "cohere": "cohere",
    "openrouter": "openrouter",
}


def listing(model, provider="", request_model=""):
    return bundled_catalog().find(model, request_model, provider)


@pytest.mark.parametrize(
    ("model", "provider", "listed_as", "is_assumed"),
    [
        ("gpt-4o-2024-08-06", "openai", "gpt-4o at openai", False),
        ("gpt-4o-2024-05-13", "openai", "gpt-4o-2024-05-13 at openai", False),
        ("gpt-4o", "", "gpt-4o at openai", True),
        ("gpt-4o", "azure.ai.openai", "gpt-4o at azure (as at openai)", False),
        ("azure/o3", "", "o3-2025-04-16 at azure", False),
        ("gpt-4.1", "openrouter", "openai/gpt-4.1 at openrouter", False),
        ("openrouter/openai/gpt-4.1", "litellm", "openai/gpt-4.1 at openrouter", False),
        ("google/gemini-2.5-flash", "openai", "gemini-2.5-flash at google", True),
        ("models/gemini-2.5-flash", "", "gemini-2.5-flash at google", False),
        ("claude-sonnet-4-5@20250929", "anthropic", "claude-sonnet-4-5 at google", False),
        ("claude-sonnet-4-5-20250929[1m]", "anthropic", "claude-sonnet-4-5 at anthropic", False),
        (f"us.{SONNET}", "anthropic", f"regional.{SONNET} at aws", False),
        (f"global.{SONNET}", "aws.bedrock", f"global.{SONNET} at aws", False),
        ("groq/llama-3.3-70b-versatile", "", "llama-3.3-70b-versatile at groq", False),
    ],
)
def test_the_provider_and_the_id_choose_the_host(model, provider, listed_as, is_assumed):
    match = listing(model, provider)
    assert match.entry.source == f"genai-prices {genai_prices.__version__}, {listed_as}"
    assert bool(match.assumed_host) == is_assumed


def test_the_request_supplies_the_region_that_the_reply_drops():
    assert f"global.{SONNET}" in listing("claude-sonnet-4-5-20250929", "aws.bedrock", f"global.{SONNET}").entry.source


@pytest.mark.parametrize(
    ("model", "provider", "why"),
    [
        ("gpt-4o", "ollama", "no prices for the provider ollama"),
        ("ollama/gpt-oss-20b", "", "does not list it"),
        ("gpt-oss-120b", "", "depends on the host"),
        ("openai/gpt-oss-120b", "openai", "depends on the host"),
        ("google/gemma-3-27b-it", "openai", "depends on the host"),
        ("mistral-ocr-latest", "mistral", "input_document_kpages"),
        ("davinci", "azure.ai.openai", "no output price"),
        ("gemma-3", "gcp.gemini", "no input or output price"),
    ],
)
def test_what_cannot_be_known_is_unpriced_with_the_reason(model, provider, why):
    tariff = pricer(catalog=True).tariff(call(model, provider=provider))
    assert tariff.reason is Reason.NO_RATE
    assert why in tariff.why_no_rate


@pytest.mark.parametrize(
    ("model", "host"),
    [("claude-sonnet-4-5-1", "anthropic"), ("gpt-5-nano-2", "openai"), ("gemini-2.5-pro-ultra", "google")],
)
def test_a_new_model_does_not_take_an_older_price(model, host):
    assert genai_prices.calc_price(genai_prices.Usage(input_tokens=9), model, provider_id=host).total_price > 0
    assert outcome(pricer(catalog=True), call(model, provider=MAIN_HOSTS[host])) is Reason.NO_RATE


@pytest.mark.parametrize(
    ("model", "provider", "counts", "theirs"),
    [
        ("whisper-1", "openai", {"seconds": 90}, {"audio_seconds": 90}),
        ("whisper-large-v3", "groq", {"seconds": 7200}, {"audio_seconds": 7200}),
        ("tts-1", "openai", {"characters": 4000}, {"input_characters": 4000}),
        ("sonar", "perplexity", {"input": 900, "output": 70}, {"input_tokens": 900, "output_tokens": 70}),
        (
            "gemini-2.5-flash-image",
            "gcp.gemini",
            {"input": 20, "output": 1300, "image_output": 1290},
            {"input_tokens": 20, "output_tokens": 1300, "output_image_tokens": 1290},
        ),
        (
            "gpt-image-1",
            "openai",
            {"input": 500, "image_input": 400, "output": 4000},
            {"input_tokens": 500, "input_image_tokens": 400, "output_tokens": 4000},
        ),
    ],
)
def test_other_units_have_their_list_price(model, provider, counts, theirs):
    host = provider.replace("gcp.gemini", "google")
    listed = genai_prices.calc_price(genai_prices.Usage(**theirs), model, provider_id=host).total_price
    assert abs(outcome(pricer(catalog=True), call(model, provider=provider, **counts)) - listed) < Decimal("1e-12")
    assert listed > 0


def test_any_declared_rate_outranks_the_catalogue():
    one = call("gpt-4o-2024-05-13", provider="openai")
    assert outcome(pricer(catalog=True), one) == 20
    assert outcome(pricer({"gpt*": rate(1, 1)}, catalog=True), one) == 2
    assert outcome(pricer({"gpt-4o": rate(1, None)}, catalog=True), one) is Reason.HALF_RATE
    assert outcome(pricer(), one) is Reason.NO_RATE


def test_the_catalogue_travels_to_a_worker_without_its_data():
    sent = pickle.dumps(load_config({}).rates(catalog=True))
    assert len(sent) < 500
    assert pickle.loads(sent).catalog.find("gpt-4o").entry.name == "gpt-4o"


def draw_counts(draw):
    def sometimes(most):
        return draw.randint(0, most) if draw.random() < 0.3 else 0

    fresh = draw.choice([draw.randint(1, 5000), draw.randint(1, 600_000), 200_000, 272_001])
    read, write, out = sometimes(90_000), sometimes(9000), draw.randint(1, 9000)
    counts = {"input": fresh + read + write, "cache_read": read, "cache_write": write, "output": out}
    counts |= {"cache_write_1h": sometimes(write), "reasoning": sometimes(out // 2)}
    if draw.random() < 0.1:
        cached = sometimes(read)
        counts |= {"audio_input": draw.randint(0, fresh) + cached, "audio_cache_read": cached}
        counts |= {"audio_output": sometimes(out // 2)}
    return counts | {"web_search": draw.randint(1, 5) if draw.random() < 0.1 else 0}


THEIR_NAMES = {
    "input": "input_tokens",
    "output": "output_tokens",
    "cache_read": "cache_read_tokens",
    "cache_write": "cache_write_tokens",
    "cache_write_1h": "cache_write_1h_tokens",
    "reasoning": "output_reasoning_tokens",
    "audio_input": "input_audio_tokens",
    "audio_cache_read": "cache_audio_read_tokens",
    "audio_output": "output_audio_tokens",
    "web_search": "web_searches",
}


def test_the_formula_agrees_with_genai_prices():
    """Every price that we give is theirs. Where we give none, they fell back to a price for something else."""
    draw, priced_by, seen = random.Random(7), pricer(catalog=True), Counter()
    hosts = [host for host in providers if host.id in MAIN_HOSTS]
    for _ in range(5000):
        host = draw.choice(hosts)
        model = draw.choice(host.models)
        name = model.id.replace("regional.", "us.")
        if host.find_model(name) is not model:  # an id that is only a label
            continue
        variants = [each.when for each in model.price_variants or () if "route" not in each.when]
        context = draw.choice([{}, *variants])
        tier = next(iter(context.values()), "").removeprefix("default")
        at = datetime(2025, 1, 1, tzinfo=UTC) + timedelta(minutes=draw.randrange(800 * 24 * 60))
        counts = draw_counts(draw)

        one = call(name, provider=MAIN_HOSTS[host.id], tier=tier, at=at.isoformat(), **counts)
        ours = outcome(priced_by, one)
        # Before the catalogue's first price for a tier, they charge the standard one and we that first price.
        starts = [
            getattr(each.constraint, "start_date", date.min)
            for each in model.price_variants or ()
            if each.when == context
        ]
        if starts and ours is not Reason.NO_TIER_RATE:
            at = max(at, datetime.combine(min(starts), at.timetz()))
        theirs = genai_prices.calc_price(
            genai_prices.Usage(**{THEIR_NAMES[key]: number for key, number in counts.items()}),
            name,
            provider_id=host.id,
            genai_request_timestamp=at,
            price_context=context,
        )
        prices, case = theirs.model_price, (host.id, name, tier, at, counts)
        if ours is Reason.NO_AUDIO_RATE:  # they charge audio as text
            assert prices.input_audio_mtok is None or prices.output_audio_mtok is None, case
        elif ours is Reason.NO_SEARCH_RATE:  # they charge nothing
            assert prices.web_searches_kcount is None, case
        elif ours is Reason.NO_UNIT_COUNT:  # they take a missing count for 0
            assert prices.audio_hours or prices.input_mchars, case
        elif ours is Reason.NO_TIER_RATE:  # they charge the standard price, before the tier's price is known
            assert prices == model.get_prices(at), case
        elif ours is Reason.NO_RATE:
            assert "charge that" in (why := priced_by.tariff(one).why_no_rate) or "gives it no" in why, (case, why)
        else:
            assert abs(ours - theirs.total_price) < Decimal("1e-12"), case
        seen[ours if isinstance(ours, Reason) else "equal"] += 1
    assert seen["equal"] > 3000, seen
