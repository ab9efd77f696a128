"""Training with a launcher and a cache for each of two machines, which are both this one."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from test_training import ONE_SGD_STEP, as_flags, weights

import nes_hf

ROOT = Path(__file__).parent.parent
COUNTING = """
import sys
from nes_hf.cli import main
from nes_hf.modeling.encoders import Encoder
from nes_hf.preparation import tagging

embed, count = Encoder.embed_texts, tagging._count
Encoder.embed_texts = lambda self, rows: print(*(f"embedded {text}" for text in rows), sep="\\n") or embed(self, rows)
tagging._count = lambda texts, tagger: print(*["tagged"] * len(texts), sep="\\n") or count(texts, tagger)
sys.exit(main(["train", *sys.argv[1:]]))
"""


def test_two_machines_share_the_preparation_and_train_as_one(flags, world, tmp_path):
    pytest.importorskip("en_core_web_sm", reason="spaCy's English model is not installed")
    run = {name: value for name, value in (flags | ONE_SGD_STEP).items() if name != "terms"}
    (tmp_path / "train.py").write_text(COUNTING)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    launch = [sys.executable, "-m", "accelerate.commands.launch", "--main_process_ip=127.0.0.1"]
    launch += [f"--main_process_port={port}", f"--config_file={ROOT / 'recipes/accelerate/two_machines.yaml'}"]
    script = [tmp_path / "train.py", *as_flags(run | {"per_device_train_batch_size": 6, "output_dir": "model"})]
    machines = []
    for rank in range(2):
        (folder := tmp_path / str(rank)).mkdir()
        own = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "NES_HF_CACHE": str(folder / "cache")}
        with (folder / "log").open("w") as log:
            command = [*launch, f"--machine_rank={rank}", *script]
            machines.append(subprocess.Popen(list(map(str, command)), cwd=folder, env=own, stdout=log, stderr=log))
    try:
        whole = nes_hf.train(**run, output_dir=tmp_path / "whole")
        statuses = [machine.wait(240) for machine in machines]
    finally:
        for machine in machines:
            machine.terminate()
    logs = [(tmp_path / str(rank) / "log").read_text().splitlines() for rank in range(2)]
    assert statuses == [0, 0], [log[-30:] for log in logs]
    torch.testing.assert_close(weights(tmp_path / "0" / "model"), weights(whole))

    captions = (world / "captions.txt").read_text().splitlines()
    first, second = ({text for text in captions if f"embedded {text}" in log} for log in logs)
    assert first and second and first.isdisjoint(second) and first | second == set(captions)
    assert [log.count("tagged") for log in logs] == [len(captions) // 2, len(captions) - len(captions) // 2]
