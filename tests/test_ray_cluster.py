"""A Ray cluster that was started apart from the command, on the loopback address."""

import multiprocessing
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from importlib.util import find_spec
from pathlib import Path

import pytest

from nes_hf import NesError
from nes_hf.captioning import ray_workers
from nes_hf.captioning.jobs import CaptionJob
from nes_hf.captioning.tasks import Task
from nes_hf.data.inputs import Input, PhotoSet


def drive(address, environment):
    class Echo(CaptionJob):  # in here, so that Ray sends its code
        def batches(self, photos, fail, batch_size):
            for photo in photos:
                if photo.photo == b"deadly":
                    os._exit(1)
                settings = [os.environ.get(name) for name in ("HF_HUB_OFFLINE", "HF_TOKEN")]
                yield [{"file_name": photo.file_name, "caption": settings}]

    os.environ.clear()
    os.environ.update(environment)
    ray_workers.RETRIES = 1
    tasks = [Task(PhotoSet(name, [Input(name, name.encode())]), part=name) for name in ("deadly", "fine")]
    return list(ray_workers.do_on_ray(Echo("none", {}), tasks, address, workers=1))


@pytest.fixture
def cluster(tmp_path_factory):
    if not find_spec("ray"):  # which is not imported, since it reads its settings then
        pytest.skip("Ray is not installed")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    home, logs = tmp_path_factory.mktemp("home"), Path(f"/tmp/ray-{port}")  # a socket's path has to be short
    environment = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
    environment |= {"HOME": str(home), "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    command = [Path(sys.executable).with_name("ray"), "start", "--head", "--block", "--disable-usage-stats"]
    command += ["--include-dashboard=false", "--node-ip-address=127.0.0.1", f"--port={port}", f"--temp-dir={logs}"]
    command += [f"--object-store-memory={1 << 28}", "--num-cpus=2"]
    head = subprocess.Popen(command, env=environment | {"RAY_AUTH_TOKEN": "0" * 64}, start_new_session=True)
    try:
        deadline = time.monotonic() + 120
        while not (logs / "ray_current_cluster").exists():
            assert head.poll() is None and time.monotonic() < deadline
            time.sleep(0.2)
        yield f"127.0.0.1:{port}", environment, logs
    finally:
        os.killpg(head.pid, signal.SIGKILL)
        head.wait()
        shutil.rmtree(logs, ignore_errors=True)


def test_it_needs_its_token_gets_the_settings_and_gives_up_on_a_deadly_shard(cluster):
    address, environment, logs = cluster

    def driven(**more):
        """In a fork, which has PyTorch imported already."""
        with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
            return pool.submit(drive, address, environment | more).result(300)

    with pytest.raises(NesError, match="needs its token"):
        driven()
    results = driven(RAY_AUTH_TOKEN="0" * 64, HF_HUB_OFFLINE="1", HF_TOKEN="a-secret-token")
    rows = [entry.row for result in results for entry in result.entries]
    assert rows == [{"file_name": "fine", "caption": ["1", "a-secret-token"]}]
    assert [result.part for result in results if result.damage] == ["deadly"]
    assert not [path for path in logs.rglob("*") if path.is_file() and b"a-secret-token" in path.read_bytes()]
