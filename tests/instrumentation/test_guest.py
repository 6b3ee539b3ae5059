"""Outside a run, and unless `instrument()` was called, the program is as it would be without otelcost."""

from tests.support.runs import program

WATCH = """
    import multiprocessing.pool, os, subprocess, threading
    from concurrent.futures import Future, ProcessPoolExecutor, ThreadPoolExecutor
    import anthropic.resources.messages, botocore.endpoint, google.genai, openai.resources.chat
    from opentelemetry import trace
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import SimpleSpanProcessor
    from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
    import otelcost
    from tests.support.provider import Provider, Reply
    from tests.support.runs import chat, run, spend

    trace.set_tracer_provider(own := TracerProvider())
    own.add_span_processor(SimpleSpanProcessor(exported := InMemorySpanExporter()))
    OWNERS = [
        threading.Thread, ThreadPoolExecutor, ProcessPoolExecutor, multiprocessing.pool.Pool,
        multiprocessing.pool.ThreadPool, multiprocessing.process.BaseProcess, subprocess.Popen, os,
        openai._base_client.SyncAPIClient, openai.Stream, openai.resources.chat.Completions,
        anthropic.resources.messages.Messages, botocore.endpoint.Endpoint, google.genai._api_client.BaseApiClient,
        own.sampler, own.id_generator, Future,
    ]

    def code():
        return [{name: id(value) for name, value in vars(each).items() if callable(value)} for each in OWNERS]

    def behaviour():
        exported.clear()
        with Provider() as provider:
            list(chat(client := provider.openai(), stream=True))
            provider.script(Reply(status=400, text="the reason"))
            try:
                chat(client)
            except openai.BadRequestError:
                pass
        spans = [(each.name, each.status.description) for each in exported.get_finished_spans()]
        return [each.body for each in provider.requests], spans

    behaved = behaviour()
    before = code()
"""


def test_a_run_leaves_nothing_behind():
    printed = program(
        WATCH
        + """
    with run():
        pass
    print(code() == before, behaviour() == behaved)
    with run() as done, otelcost.pipeline(), otelcost.judge() as verdict:
        thread = threading.Thread(target=spend, args=(1,))
        thread.start()
        thread.join()
        subprocess.run(["true"])
    print(done.report.cost.calls, behaviour() == behaved, "otelcost" in str(threading.enumerate()))
    print(code() == before)
    """
    )
    assert printed.split() == ["True", "True", "1", "True", "False", "True"]


def test_a_thread_outside_an_open_run_is_left_alone():
    printed = program(
        WATCH
        + """
    __import__("logging").getLogger("otelcost").disabled = True
    pool = multiprocessing.pool.ThreadPool(1)
    outside = pool.apply_async
    with run() as done:
        print(outside(behaviour).get() == behaved, done.report.cost.calls)
    pool.close()
    """
    )
    assert printed == "True 0"


def test_uninstrument_restores_everything_but_not_under_an_open_run():
    printed = program(
        WATCH
        + """
    for _ in range(2):
        otelcost.instrument()
        print(code() == before, behaviour() == behaved)
        otelcost.uninstrument()
        print(code() == before, behaviour() == behaved)
    otelcost.instrument()
    with run() as done:
        otelcost.uninstrument()
        behaviour()
    print(done.report.cost.calls, done.report.cost.complete, behaviour() == behaved)
    """
    )
    assert printed.splitlines() == ["False False", "True True"] * 2 + ["1 True True"]


def test_work_that_outlives_a_halted_run_is_still_refused():
    printed = program("""
        import asyncio, contextlib, otelcost
        from tests.support.provider import Provider
        from tests.support.runs import chat, run, spend

        async def main(client):
            async def later():
                chat(client)

            with contextlib.suppress(otelcost.BudgetExceeded), run(budget_usd=1):
                task = asyncio.create_task(later())
                spend(2)
            print(type((await asyncio.gather(task, return_exceptions=True))[0]).__name__)

        with Provider() as provider:
            __import__("logging").getLogger("otelcost").disabled = True
            asyncio.run(main(provider.openai()))
    """)
    assert printed == "BudgetExceeded"


def test_a_wrapper_that_another_library_adds_meanwhile_stays():
    printed = program("""
        import threading, openai.resources.chat, wrapt
        from tests.support.runs import run

        owners = (threading.Thread, "start"), (openai.resources.chat.Completions, "create")
        with run():
            theirs = [wrapt.wrap_function_wrapper(*each, lambda call, _, a, k: call(*a, **k)) for each in owners]
        print([vars(owner)[name] is each for (owner, name), each in zip(owners, theirs)])
    """)
    assert printed == "[True, True]"
