"""One wallet, total and trace file for a run and the processes that do its work."""

import contextlib
import multiprocessing
import os
import shlex
import signal
import subprocess
import sys
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from decimal import Decimal
from multiprocessing.pool import ThreadPool

import loky
import pytest

import otelcost
from tests.support import working
from tests.support.provider import CONFIG, Provider
from tests.support.runs import TRACE_FILE, assert_billed, assert_equals_analyze, run, spend
from tests.support.tools import ROOT

pytestmark = pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")
METHODS = ("fork", "spawn", "forkserver")
CHILD = "import otelcost; from tests.support.runs import spend; otelcost.instrument(); "


@pytest.fixture(autouse=True)
def importable(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))


def finish(process):
    process.start()
    process.join()


def pool_of(kind, method, size=2):
    context = multiprocessing.get_context(method)
    return context.Pool(size) if kind == "Pool" else ProcessPoolExecutor(size, context)


@pytest.mark.parametrize("kind", ["Pool", "ProcessPoolExecutor"])
@pytest.mark.parametrize("method", METHODS)
def test_a_pool_spends_from_the_run(kind, method):
    with Provider() as provider, run() as done, pool_of(kind, method) as pool:
        list(pool.map(working.answer_and_grade, [provider.url] * 4))
    assert_billed(done, provider)
    assert {group.key["role"]: group.calls for group in done.report_by("role").groups} == {"pipeline": 4, "judge": 4}
    assert done.rows == 4


@pytest.mark.parametrize("method", METHODS)
def test_workers_stop_within_one_call_each(method):
    with run(budget_usd=5) as done, pool_of("ProcessPoolExecutor", method) as pool:
        errors = [each.exception() for each in [pool.submit(spend, 1) for _ in range(20)]]
    assert 5 <= done.spent_usd == errors.count(None) <= 6
    assert {type(each) for each in errors if each} == {otelcost.BudgetExceeded}
    assert (done.halted, done.report.cost.complete) == (True, True)


@pytest.mark.parametrize("kind", ["Pool", "ProcessPoolExecutor"])
def test_a_pool_made_before_serves_each_run_and_nobody_between(kind):
    with pool_of(kind, "fork") as pool:
        list(pool.map(spend, [100]))
        for usd in (1, 2):
            with run(budget_usd=50) as done:
                list(pool.map(spend, [usd] * 3))
            list(pool.map(spend, [100]))
            assert (done.spent_usd, done.report.budget.reason) == (3 * usd, None)


@pytest.mark.parametrize("method", METHODS)
def test_a_process_and_its_own_workers_spend_from_every_run_around_them(method):
    with run("outer") as outer, otelcost.run("inner", config=CONFIG) as inner, otelcost.judge():
        finish(multiprocessing.get_context(method).Process(target=working.spend_here_and_below, args=(2,)))
    assert (outer.spent_usd, inner.spent_usd, outer.report.cost.complete) == (4, 4, True)
    [group] = outer.report_by("role", "cost_center").groups
    assert group.key == {"role": "judge", "cost_center": "eval:inner"}
    assert_equals_analyze(outer)


def test_a_bare_fork_spends_from_the_run():
    with run(budget_usd=10) as done:
        if not (child := os.fork()):
            spend(3)
            os._exit(0)
        os.waitpid(child, 0)
    assert (done.spent_usd, done.report.budget.reason) == (3, None)


def test_replies_with_one_id_in_several_workers_are_several_calls():
    with run() as done:
        for _ in range(3):
            finish(multiprocessing.get_context("fork").Process(target=working.spend_with_one_id))
    assert (done.spent_usd, done.report.cost.calls) == (3, 3)


@pytest.mark.parametrize(
    "start",
    [
        subprocess.run,
        lambda command: subprocess.run(command, env={"PYTHONPATH": str(ROOT)}),
        lambda command: os.system(shlex.join(command)),
    ],
    ids=["run", "an environment of its own", "system"],
)
def test_a_program_that_calls_instrument_is_stopped_at_the_budget(start):
    with run(budget_usd=2.5) as done:
        start([sys.executable, "-c", CHILD + "[spend(1) for _ in range(9)]"])
    assert (done.spent_usd, done.halted, done.report.cost.complete) == (3, True, True)
    assert "OTELCOST_RUN" not in os.environ


def test_a_child_with_the_same_set_up_does_not_empty_the_trace_file():
    with run() as done:
        spend(1)
        source = "from tests.support.runs import run, spend\nwith run(): spend(2)"
        subprocess.run([sys.executable, "-c", source], check=True)
    assert done.spent_usd == otelcost.analyze(TRACE_FILE).cost.total_usd == 3


@pytest.mark.parametrize("work", [working.die_in_a_call, working.die_after_a_call])
def test_a_worker_that_dies_is_a_doubt(work):
    with run(budget_usd=100) as done:
        finish(multiprocessing.get_context("fork").Process(target=work))
        with pytest.raises(otelcost.BudgetExceeded, match="died"):
            spend(1)
    assert done.report.cost.high_usd is None


def test_a_worker_left_at_work_is_a_doubt():
    with run(budget_usd=100) as done:
        source = CHILD + "spend(1); print(flush=True); input()"
        child = subprocess.Popen([sys.executable, "-c", source], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        child.stdout.readline()
    child.communicate(b"\n")
    assert "still at work" in done.report.budget.reason


def test_a_worker_that_cannot_reach_the_run_spends_nothing_and_is_a_doubt():
    with Provider() as provider, run(budget_usd=100) as done:
        finish(multiprocessing.get_context("fork").Process(target=working.ask_without_sockets, args=(provider.url,)))
    assert not provider.requests
    assert "could not reach" in done.report.budget.reason


def test_a_process_from_before_the_run_is_a_doubt_only_if_it_works():
    ours, theirs = multiprocessing.Pipe()
    worker = multiprocessing.get_context("fork").Process(target=working.spend_on_request, args=(theirs,))
    worker.start()
    try:
        ours.recv()
        working.wait_until_asleep(worker.pid)
        with run() as idle:
            spend(1)
        with contextlib.suppress(otelcost.BudgetExceeded), run(budget_usd=100) as busy:
            ours.send(5)
            ours.recv()
            working.wait_until_asleep(worker.pid)
    finally:
        os.kill(worker.pid, signal.SIGKILL)
        worker.join()
    assert (idle.spent_usd, idle.report.cost.complete) == (Decimal(1), True)
    assert "started outside the run" in busy.report.budget.reason


@pytest.mark.parametrize("kind", [multiprocessing.get_context("fork").Pool, ThreadPool])
def test_callbacks_and_lazy_inputs_of_an_older_pool_are_the_runs(kind):
    with kind(1) as pool, ThreadPoolExecutor(1) as threads, run() as done:
        pool.apply_async(abs, (1,), callback=spend).wait()
        list(pool.imap(str, (spend(10) for _ in range(2))))
        release = threading.Event()
        threads.submit(release.wait).add_done_callback(lambda _: spend(100))
        release.set()
        threads.shutdown()
    assert done.spent_usd == 121


def test_a_loky_pool_that_is_reused_serves_each_run():
    with loky.ProcessPoolExecutor(1) as pool:
        for usd in (1, 2):
            with run(budget_usd=50) as done:
                pool.submit(spend, usd).result()
            assert (done.spent_usd, done.report.budget.reason) == (usd, None)


def test_a_server_that_is_ended_between_its_calls_has_told_all_but_is_hidden_from_an_inner_run():
    ours, theirs = multiprocessing.Pipe()
    with run(budget_usd=100) as outer:
        server = multiprocessing.get_context("fork").Process(target=working.spend_on_request, args=(theirs,))
        server.start()
        ours.recv()
        working.wait_until_asleep(server.pid)
        with otelcost.run(config=CONFIG) as inner:
            ours.send(5)
            ours.recv()
            working.wait_until_asleep(server.pid)
        server.terminate()
        server.join()
    assert (outer.spent_usd, outer.report.budget.reason, inner.report.cost.complete) == (5, None, False)


def test_like_calls_of_several_workers_with_short_ids_are_no_copies():
    with run() as done, pool_of("Pool", "fork") as pool:
        pool.map(working.spend_with_a_short_id, range(6), 1)
    assert done.report.cost.low_usd == done.report.cost.high_usd == 6
