import asyncio
import contextlib
import pickle
import random
import threading
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from multiprocessing.pool import ThreadPool

import pytest
from hypothesis import given
from hypothesis import strategies as st
from opentelemetry.sdk.trace.sampling import ALWAYS_OFF, Decision, Sampler, SamplingResult
from opentelemetry.trace import TraceState

import otelcost
from otelcost import BudgetExceeded
from tests.support.provider import EMBEDDER, GPT, JUDGE, UNLISTED, Reply
from tests.support.runs import assert_billed, assert_equals_analyze, chat, message, run, spend


def test_one_wallet_covers_answers_grades_and_embeddings(provider):
    client = provider.openai()
    with pytest.raises(BudgetExceeded, match=r"budget of \$0.0100 is spent") as raised, run(budget_usd=0.01) as done:
        for _ in range(100):
            with otelcost.pipeline():
                client.embeddings.create(model=EMBEDDER, input="q")
                chat(client)
            with otelcost.judge("faithfulness"):
                chat(client, JUDGE)
    assert_billed(done, provider)
    assert provider.bill - provider.charges[-1].usd < Decimal("0.01") <= provider.bill
    budget = raised.value.run.report.budget
    assert (budget.halted, budget.exceeded, budget.completed_rows, budget.spent_usd) == (True, True, 3, provider.bill)
    assert budget.reason == str(raised.value) == str(pickle.loads(pickle.dumps(raised.value)))


def test_an_agent_that_swallows_the_error_sends_nothing_more(provider):
    client, refusals = provider.anthropic(), 0
    with run(budget_usd=0.01) as done, otelcost.pipeline():
        for _ in range(10):
            try:
                message(client)
            except Exception:
                refusals += 1
    assert (len(provider.requests), refusals, done.event.status) == (3, 7, "halted")


@pytest.mark.parametrize("block", [otelcost.pipeline, otelcost.judge, lambda: otelcost.call("acme", "any")])
def test_no_block_begins_once_the_budget_is_exactly_spent(block):
    with run(budget_usd=1):
        spend(1)
        with pytest.raises(BudgetExceeded), block():
            pytest.fail("the block ran")


def test_going_over_with_the_last_call_is_exceeded_and_not_halted(faults):
    with run(budget_usd=1) as done:
        spend(1.5)
    assert (done.report.budget.exceeded, done.report.budget.halted) == (True, False)
    assert faults() == ["otelcost run 'rag': over budget by $0.5000"]


@pytest.mark.parametrize("limit", [0, -1, "lots", float("nan"), float("inf"), True, ""])
def test_a_budget_that_is_not_positive_is_refused(limit):
    with pytest.raises(otelcost.OtelcostError, match="positive"):
        run(budget_usd=limit)


@pytest.mark.parametrize(
    ("model", "reply", "why"), [(UNLISTED, Reply(), "no rate"), (GPT, Reply(usage=False), "usage")]
)
def test_an_unpriced_call_halts_the_run(provider, model, reply, why):
    provider.script(reply)
    with pytest.raises(BudgetExceeded, match=f"{model} has no price .*{why}"), run(budget_usd=1) as done:
        chat(provider.openai(), model)
        chat(provider.openai())
    assert (len(provider.requests), done.report.budget.halted, done.report.cost.complete) == (1, True, False)


def test_an_unpriced_last_call_halts_the_run_too(provider):
    with run(budget_usd=1) as done:
        chat(provider.openai(), UNLISTED)
    assert done.event.halted


@pytest.mark.parametrize("options", [{}, {"budget_usd": 1, "allow_unpriced": True}])
def test_an_unpriced_call_that_is_allowed_leaves_a_floor(provider, options):
    with run(**options) as done:
        chat(provider.openai(), UNLISTED)
        chat(provider.openai())
    assert (done.halted, done.report.cost.calls, done.report.cost.complete) == (False, 2, False)


def test_a_span_without_usage_does_not_halt_while_its_twin_may_bring_it(app):
    blind = {"gen_ai.operation.name": "chat", "gen_ai.request.model": GPT}
    with run(budget_usd=1) as done:
        with otelcost.call("openai", GPT) as call:
            app.tracer.start_span("chat", attributes=blind).end()
            done.check()
            call.record(input_tokens=1000, output_tokens=100)
        done.check()
    assert (done.halted, done.report.cost.calls, done.spent_usd) == (False, 1, Decimal("0.00021"))


@pytest.mark.newest
def test_an_open_span_excuses_only_one_unpriced_call(provider):
    with pytest.raises(BudgetExceeded), run(budget_usd=1), otelcost.call("openai", UNLISTED):
        for _ in range(10):
            chat(provider.openai(), UNLISTED)
    assert len(provider.requests) == 2


def test_calls_in_flight_in_other_threads_finish_and_count(provider):
    client, release = provider.openai(), threading.Event()
    provider.script(*[Reply(hold=release)] * 3)
    with ThreadPoolExecutor(3) as pool:
        with pytest.raises(BudgetExceeded), run(budget_usd=0.0001) as done:
            slow = [pool.submit(chat, client) for _ in range(3)]
            provider.wait_for(3)
            chat(client)
            threading.Timer(0.05, release.set).start()
            chat(client)
        assert (done.event.cost.total_usd, len(provider.requests)) == (provider.bill, 4)
        assert all(each.result().choices for each in slow)
    assert_billed(done, provider)


def test_calls_in_flight_in_other_tasks_finish_and_count(provider):
    async def main():
        client = provider.openai(asynchronous=True)

        async def row():
            await chat(client)
            await chat(client)

        with pytest.raises(BudgetExceeded):
            async with run(budget_usd=0.0001) as done:
                await asyncio.gather(row(), row(), row())
        return done

    provider.script(Reply(delay=0.3), Reply(delay=0.3), Reply(delay=0.1))
    done = asyncio.run(main())
    assert (done.event.cost.total_usd, len(provider.requests)) == (provider.bill, 3)


def in_thread(task):
    thread = threading.Thread(target=task, args=(1,))
    thread.start()
    thread.join()


def test_threads_and_pools_count_against_the_run_that_gave_the_task():
    with ThreadPoolExecutor(1) as executor, ThreadPool(1) as pool:
        ways = [
            in_thread,
            lambda task: executor.submit(task, 1).result(),
            lambda task: list(executor.map(task, [1])),
            lambda task: pool.map(task, [1]),
            lambda task: pool.apply(task, (1,)),
            lambda task: list(pool.imap_unordered(func=task, iterable=[1])),
            lambda task: asyncio.run(asyncio.to_thread(task, 1)),
        ]
        for way in ways:
            with run() as done, otelcost.judge():
                way(spend)
            way(spend)
            assert [(each.key["role"], each.cost_usd) for each in done.report_by("role").groups] == [("judge", 1)]


def test_concurrent_runs_stay_apart():
    async def evaluate(usd, limit):
        with otelcost.run(f"costs {usd}", budget_usd=limit) as own:
            for _ in range(5):
                await asyncio.sleep(0)
                try:
                    spend(usd)
                except BudgetExceeded:
                    break
        return own.spent_usd, own.halted

    async def main():
        return await asyncio.gather(evaluate(1, 2), evaluate(3, 100))

    assert asyncio.run(main()) == [(2, True), (15, False)]


def test_a_nested_run_spends_from_both_wallets():
    with otelcost.run("outer", budget_usd=2) as outer:
        spend(1)
        with pytest.raises(BudgetExceeded) as raised, otelcost.run("inner", budget_usd=10) as inner:
            spend(1)
            spend(1)
    assert (outer.spent_usd, inner.spent_usd, raised.value.run, inner.event.status) == (2, 1, outer, "halted")


class KeepsHalf(Sampler):
    def should_sample(self, parent_context, trace_id, *args, **kwargs):
        kept = Decision.RECORD_AND_SAMPLE if trace_id % 2 else Decision.DROP
        return SamplingResult(kept, trace_state=TraceState([("ot", "th:8")]))

    def get_description(self):
        return "half"


@pytest.mark.parametrize("sampler", [ALWAYS_OFF, KeepsHalf()])
def test_the_budget_holds_when_the_application_samples(provider, application, sampler):
    app = application(sampler=sampler)
    client = provider.anthropic(open_telemetry={"tracer_provider": app.provider})
    with pytest.raises(BudgetExceeded), run(budget_usd=0.1) as done:
        for _ in range(100):
            with app.tracer.start_as_current_span("request"):
                message(client)
    assert_billed(done, provider)
    assert len(provider.requests) == 23
    assert all(span.context.trace_id % 2 and sampler is not ALWAYS_OFF for span in app.spans)


def test_outside_a_run_dropped_spans_are_not_recorded(application):
    assert not application(sampler=ALWAYS_OFF).tracer.start_span("request").is_recording()


def test_seeding_random_for_each_row_loses_no_call(app):
    with run() as done:
        for _ in range(3):
            random.seed(0)
            spend(1)
    assert done.report.cost.total_usd == 3
    assert_equals_analyze(done)


STEEP = {
    "models": {
        "m": {
            "input_per_million": 1,
            "output_per_million": 2,
            "cache_write_per_million": 50,
            "long_context": {"above": 5000, "input_per_million": 900, "output_per_million": 900},
            "tiers": {"priority": {"input_per_million": 300, "output_per_million": 300}},
        }
    }
}
COUNTS = st.fixed_dictionaries(
    {"input_tokens": st.sampled_from([1000, 1000, 1000, 4000, 5001]), "output_tokens": st.integers(1, 10**5)},
    optional={"cache_write_tokens": st.integers(0, 1000), "service_tier": st.sampled_from(["default", "priority"])},
)
ODD = st.sampled_from([{"output_tokens": None}, {"output_tokens": -1}, {"cost_usd": 500}, {"service_tier": "new"}, {}])


@given(st.lists(COUNTS, min_size=2, max_size=12), ODD, st.integers(1, 300))
def test_a_run_halts_at_exactly_the_call_that_a_full_recount_would(calls, odd, cents):
    def make(counts):
        with otelcost.call("acme", "m") as call:
            call.record(**counts)

    calls = [*calls, calls[-1] | odd, *calls]
    with otelcost.run(config=STEEP) as reference:
        for counts in calls:
            make(counts)
            if reference.report.cost.total_usd * 100 >= cents or reference.report.cost.unpriced_calls:
                break
    with contextlib.suppress(BudgetExceeded), otelcost.run(config=STEEP, budget_usd=Decimal(cents) / 100) as done:
        for counts in calls:
            make(counts)
    assert done.report.cost == reference.report.cost


def test_a_span_that_cannot_be_counted_halts_the_run(monkeypatch, faults):
    monkeypatch.setattr("otelcost.instrumentation.meter.as_batches", lambda *args, **kwargs: 1 / 0)
    with pytest.raises(BudgetExceeded, match="could not be counted"), run(budget_usd=10) as done:
        spend(1)
        spend(1)
    assert not done.report.cost.complete
    assert "ZeroDivisionError" in faults()[0]
