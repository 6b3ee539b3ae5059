"""`--scheduler`: a real Dask cluster gives the local report, byte for byte."""

import gzip
import os
import shutil
import signal

import pytest

from otelcost.engine import cluster as engine
from tests.support.spans import chat, write
from tests.support.tools import CAPTURED, RATES_FILE, cli, free_ports, process

ARGS = ("--config", RATES_FILE, "--by", "service,user,agent")


def both(cluster, *args, **options):
    local = process("analyze", *args, *ARGS, env=cluster.environment, **options)
    remote = process("analyze", *args, *ARGS, "--scheduler", cluster.address, env=cluster.environment, **options)
    assert (remote.returncode, remote.stdout, remote.stderr) == (local.returncode, local.stdout, local.stderr)
    return local


@pytest.fixture(scope="module")
def dealt(store, large):
    """The lines of the large file dealt over objects, so that traces cross them, and a few of them twice."""
    lines = large.read_bytes().splitlines(keepends=True)
    objects = {f"traces/dealt/{at}.json.gz": gzip.compress(b"".join(lines[at::40]), 1) for at in range(40)}
    store.files.pipe({**objects, "traces/dealt/again.json": b"".join(lines[:6] + lines[-30:])})
    return "s3://traces/dealt"


def test_objects_in_a_store(cluster, dealt, large):
    assert (
        both(cluster, dealt, "--format", "json").stdout == process("analyze", large, *ARGS, "--format", "json").stdout
    )


@pytest.mark.parametrize("form", ["json", "html"])
def test_relative_paths_damage_and_sampling(cluster, large, tmp_path, form):
    (tmp_path / "cut.jsonl").write_bytes(large.read_bytes()[:-500])
    (tmp_path / "whole.gz").write_bytes(gzip.compress(large.read_bytes(), 1))
    write(tmp_path / "sampled.json", [chat(traceState="ot=th:8")])
    shutil.copytree(CAPTURED / "dual-openai", tmp_path / "more")
    assert both(cluster, ".", "--format", form).returncode == 2


def test_a_pipe(cluster):
    assert b"calls" in both(cluster, "-", input=(CAPTURED / "dual-openai/trace.jsonl").read_bytes()).stdout


def test_each_step_is_shared_between_the_workers(cluster, dealt, large):
    from distributed import get_task_stream

    with get_task_stream(cluster.client) as stream:
        both(cluster, dealt, large)
    for step in ("_each_task", "_each_shard"):
        assert len({task["worker"] for task in stream.data if task["key"][: len(step)] == step}) == 2


@pytest.mark.parametrize("step", ["_each_task", "_each_shard"])
def test_a_worker_killed_mid_run_changes_nothing(cluster, dealt, large, step):
    from distributed import WorkerPlugin

    victim = cluster.workers[0]
    doomed = victim.pid

    class Killer(WorkerPlugin):
        def transition(self, key, start, finish, **details):
            if os.getpid() == doomed and finish == "memory" and str(key).startswith(step):
                os.kill(doomed, signal.SIGKILL)

    cluster.client.register_plugin(Killer())
    assert both(cluster, dealt, large, "--format", "json").returncode == 0
    assert victim.wait(10) == -signal.SIGKILL


def test_workers_must_have_the_same_version(cluster, monkeypatch):
    monkeypatch.setattr(engine, "VERSION", "0.0.0")
    done = cli("analyze", CAPTURED / "dual-openai", "--scheduler", cluster.address)
    assert done.exit_code == 2
    assert "install otelcost 0.0.0 on every Dask worker" in done.stderr


def test_a_scheduler_that_is_down_is_an_error(monkeypatch):
    monkeypatch.setattr(engine, "_WAIT_SECONDS", 0.5)
    done = cli("analyze", CAPTURED / "dual-openai", "--scheduler", f"tcp://127.0.0.1:{free_ports(1)[0]}")
    assert done.exit_code == 2
    assert "cannot run on the Dask scheduler" in done.stderr
