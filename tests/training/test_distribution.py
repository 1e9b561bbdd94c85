"""Each case needs processes of its own, because TensorFlow fixes its devices on first use."""

import contextlib
import functools
import json
import os
import re
import resource
import shlex
import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import randla_ssl
from tests.samples import TINY_SETTINGS, make_outdoor_scene

PROGRAMS = Path(__file__).with_name("replica_programs.py")
pytestmark = pytest.mark.slow
GPU_PAGE = Path(__file__).parents[2] / "docs" / "gpu.md"
# Less than a process needs to import TensorFlow.
WORKER_MEMORY_BYTES = 200 * 10**6


def start_program(*arguments, **environment):
    paths = os.pathsep.join([str(PROGRAMS.parents[2]), *filter(None, sys.path)])
    return subprocess.Popen(
        [sys.executable, PROGRAMS, *arguments], env=os.environ | environment | {"PYTHONPATH": paths}
    )


def start_workers(directory):
    with socket.create_server(("127.0.0.1", 0)) as first, socket.create_server(("127.0.0.1", 0)) as second:
        cluster = {"worker": [f"127.0.0.1:{server.getsockname()[1]}" for server in (first, second)]}
    configs = [json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}}) for index in (0, 1)]
    return [start_program("train_every_method", directory, TF_CONFIG=config) for config in configs]


def test_two_devices_give_the_gradient_of_the_joined_batch(tmp_path):
    assert start_program("check_two_devices", tmp_path).wait(300) == 0


def test_two_workers_train_each_method_and_resume_after_a_kill(tmp_path):
    workers = start_workers(tmp_path)
    try:
        deadline = time.monotonic() + 300
        while not (tmp_path / "stalled").exists():
            assert time.monotonic() < deadline and all(worker.poll() is None for worker in workers)
            time.sleep(0.1)
        for worker in reversed(workers):
            worker.kill()
            worker.wait()
        before = json.loads((tmp_path / "pretrain" / "history.json").read_text())
        workers = start_workers(tmp_path)
        assert [worker.wait(400) for worker in workers] == [0, 0]
    finally:
        for worker in workers:
            worker.kill()
    after = json.loads((tmp_path / "pretrain" / "history.json").read_text())
    assert (len(before), len(after), after[0]) == (1, 2, before[0])
    assert all(len(list((tmp_path / name / "logs").iterdir())) == 1 for name in ("weak", "semi"))

    first, second = (json.loads((tmp_path / f"worker-{index}.json").read_text()) for index in (0, 1))
    assert first["weights"] == second["weights"] and first["crops"] != second["crops"]
    assert first["refreshed"] and second["refreshed"] and not set(first["refreshed"]) & set(second["refreshed"])


@contextlib.contextmanager
def start_documented_dask_worker(scheduler_address, directory):
    """Run the worker command in the docs on loopback, on what Dask takes for a machine with little memory."""
    (command,) = re.findall(r"^dask worker .*", GPU_PAGE.read_text(), re.MULTILINE)
    arguments = shlex.split(command.replace("tcp://scheduler:8786", scheduler_address), comments=True)
    assert scheduler_address in arguments
    arguments += ["--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0", "--local-directory", directory]
    # Dask derives its default memory limit from RLIMIT_RSS, which Linux does not enforce.
    limit_memory = functools.partial(resource.setrlimit, resource.RLIMIT_RSS, (WORKER_MEMORY_BYTES,) * 2)
    with subprocess.Popen([sys.executable, "-m", *arguments], preexec_fn=limit_memory) as worker:
        try:
            yield
        finally:
            worker.terminate()


def test_the_documented_dask_workers_write_the_labels_of_one_process(tmp_path):
    distributed = pytest.importorskip("distributed")
    (tmp_path / "in").mkdir()
    for seed in range(3):
        np.save(tmp_path / "in" / f"{seed}.npy", make_outdoor_scene(seed))
    run = randla_ssl.train_weak(make_outdoor_scene(), tmp_path / "run", "1%", pretrained="none", set=TINY_SETTINGS)
    local_paths = randla_ssl.predict(run, tmp_path / "in", tmp_path / "local")
    (tmp_path / "in" / "sparse.xyz").write_text("\n".join(f"{x}000 {y}000 0" for x in range(20) for y in range(20)))
    with (
        distributed.LocalCluster(n_workers=0, host="127.0.0.1", dashboard_address="127.0.0.1:0") as cluster,
        distributed.Client(cluster) as client,
        start_documented_dask_worker(cluster.scheduler_address, tmp_path / "first-worker"),
        start_documented_dask_worker(cluster.scheduler_address, tmp_path / "second-worker"),
    ):
        client.wait_for_workers(2, timeout=120)
        # A worker that is over its limit can pause for ever, so this is checked before any task is sent.
        workers = client.scheduler_info()["workers"].values()
        assert [(worker["nthreads"], worker["memory_limit"]) for worker in workers] == [(1, 0), (1, 0)]
        with pytest.raises(randla_ssl.InputError, match=r"(?s)1 of 4 files failed.*sparse\.xyz: its points are about"):
            randla_ssl.predict(run, tmp_path / "in", tmp_path / "shared", scheduler=cluster.scheduler_address)
    for path in local_paths:
        np.testing.assert_array_equal(np.load(tmp_path / "shared" / path.name), np.load(path))
