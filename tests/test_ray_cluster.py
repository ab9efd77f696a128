"""A Ray cluster that was started apart from the command, on the loopback address."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest

DRIVER = """
import json, os, sys
from nes_hf.captioning.jobs import CaptionJob
from nes_hf.captioning.tasks import Task
from nes_hf.data.inputs import Input, PhotoSet
import nes_hf.captioning.ray_workers as workers

class Echo(CaptionJob):
    def batches(self, photos, fail, batch_size):
        for photo in photos:
            if photo.photo == b"deadly":
                os._exit(1)
            yield [{"file_name": photo.file_name, "caption": [os.environ.get(name) for name in SETTINGS]}]

SETTINGS = ["HF_HUB_OFFLINE", "HF_TOKEN"]
workers.RETRIES = 1
tasks = [Task(PhotoSet(name, [Input(name, name.encode())]), part=name) for name in ("deadly", "fine")]
results = list(workers.do_on_ray(Echo("none", {}), tasks, sys.argv[1], workers=1))
rows = [entry.row for result in results for entry in result.entries]
print(json.dumps({"rows": rows, "damaged": [result.part for result in results if result.damage]}))
"""


@pytest.fixture
def cluster(tmp_path_factory):
    pytest.importorskip("ray")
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

    def drive(**more):
        command = [sys.executable, "-c", DRIVER, address]
        return subprocess.run(command, env=environment | more, capture_output=True, text=True, timeout=300)

    assert "needs its token" in drive().stderr
    done = drive(RAY_AUTH_TOKEN="0" * 64, HF_HUB_OFFLINE="1", HF_TOKEN="a-secret-token")
    assert done.returncode == 0, done.stderr[-3000:]
    expected = {"rows": [{"file_name": "fine", "caption": ["1", "a-secret-token"]}], "damaged": ["deadly"]}
    assert json.loads(done.stdout.splitlines()[-1]) == expected
    assert not [path for path in logs.rglob("*") if path.is_file() and b"a-secret-token" in path.read_bytes()]
