import os
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import pytest
import tiny
import torch
from stand_in_hub import StandInHub

import nes_hf
from nes_hf.cli import main
from nes_hf.modeling.encoders import Encoder
from nes_hf.modeling.lexicon import Lexeme, Lexicon, NameTree

# Models this small run faster on one thread, and so do the processes that tests start.
os.environ.setdefault("OMP_NUM_THREADS", "1")
torch.set_num_threads(int(os.environ["OMP_NUM_THREADS"]))

ROOT = Path(__file__).parent.parent


@pytest.fixture(scope="session", autouse=True)
def caches(tmp_path_factory):
    for name in ("NES_HF_CACHE", "HF_MODULES_CACHE"):
        os.environ[name] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def world(tmp_path_factory, caches):
    """Toy photos with captions and boxes, tiny backbones, and an encoder aligned on them."""
    folder = tmp_path_factory.mktemp("world")
    tiny.write_world(folder)
    tiny.write_backbones(folder)
    towers = {"vision": str(folder / "vision"), "text": str(folder / "text")}
    nes_hf.align(
        [(folder / "captions.json", folder / "images")],
        folder / "encoder",
        size=16,
        hidden=64,
        epochs=60,
        folds=3,
        precision="float32",
        **towers,
    )
    return folder


@pytest.fixture(scope="session")
def flags(world):
    """The settings of a tiny run."""
    parts = {"encoder": world / "encoder", "decoder": world / "gpt2", "terms": world / "terms.txt"}
    run = {"captions": world / "captions.txt", "per_device_train_batch_size": 12, "learning_rate": 5e-3, "max_steps": 4}
    exact = {"precision": "float32", "encoder_precision": "float32", "disable_tqdm": True, "use_cpu": True}
    return tiny.MODEL | parts | run | exact | {"prompt_template": " {}:", "generation": {"max_new_tokens": 12}}


@pytest.fixture(scope="session")
def checkpoint(world, flags):
    return nes_hf.train(
        **flags
        | {
            "output_dir": world / "model",
            "max_steps": 400,
            "warmup_steps": 30,
            "input_noise": 0.5,
            "dropout": 0.0,
            "key_entities": 1,
        }
    )


@pytest.fixture(scope="session")
def calibrated(world, checkpoint):
    """The tiny model, with confidence."""
    folder = shutil.copytree(checkpoint, world / "calibrated")
    files = {"references": "captions.json", "instances": "instances.json", "images": "images"}
    assert not main(["calibrate", f"--model={folder}", *(f"--{flag}={world / name}" for flag, name in files.items())])
    return folder


@pytest.fixture(scope="session")
def with_lexicon(world, checkpoint):
    """The tiny model with a lexicon. Its dogs are all wolfhounds, and it cannot tell a tabby from a Manx."""
    model = nes_hf.load_model(checkpoint, settings={"caption_from": "candidates", "subject_shares": [0.6]})

    def tree(seen_as, parents, setting=""):
        lexemes = {
            name: Lexeme(name, parent, f"a {name}", [], setting.format(name)) for name, parent in parents.items()
        }
        vectors = model.memory.vectors_of([seen_as.get(name, name) for name in parents])
        return NameTree(lexemes, vectors * torch.tensor([[name not in parents.values()] for name in parents]))

    kinds = {"creature": "", "dog": "creature", "cat": "creature", "horse": "creature", "vehicle": "", "bus": "vehicle"}
    kinds |= {"wolfhound": "dog", "tabby": "cat", "Manx": "cat"}
    seen_as = {"wolfhound": "dog", "tabby": "cat", "Manx": "cat", "creature": "dog", "vehicle": "bus", "place": "beach"}
    places = tree(seen_as, {"place": ""} | dict.fromkeys(tiny.PLACES, "place"), "on the {}")
    model.remember(lexicon=Lexicon(tree(seen_as, kinds), places))
    model.save_pretrained(world / "with_lexicon")
    return world / "with_lexicon"


@pytest.fixture
def model(checkpoint):
    return nes_hf.load_model(checkpoint, device="cpu")


@pytest.fixture(scope="session")
def photos(world):
    """One photo of each thing in each place."""
    return [world / "images" / f"{number}.png" for number in range(1, 13)]


@pytest.fixture
def folder(photos, tmp_path):
    """Copies of those photos."""
    (tmp_path / "folder").mkdir()
    for photo in photos:
        shutil.copy(photo, tmp_path / "folder")
    return tmp_path / "folder"


@pytest.fixture
def encoded(tmp_path, monkeypatch):
    """Starts from an empty cache, and lists how many photos each pass of a photo tower takes."""
    monkeypatch.setenv("NES_HF_CACHE", str(tmp_path / "cache"))
    counts, run = [], Encoder._in_batches
    monkeypatch.setattr(Encoder, "_in_batches", lambda *given: counts.append(len(given[2])) or run(*given))
    return counts


@pytest.fixture(scope="session")
def counterfactuals(world, checkpoint):
    nes_hf.build_counterfactuals(
        world / "captions.json", world / "masked", world / "images", checkpoint, instances=world / "instances.json"
    )
    return world / "masked"


@pytest.fixture
def cli(capsys):
    """Runs `nes-hf`, and returns its status, output and messages."""

    def run(*arguments):
        capsys.readouterr()
        status = main([str(argument) for argument in arguments])
        return (status, *capsys.readouterr())

    return run


@pytest.fixture(scope="session")
def two_processes():
    """Runs one of scripts/ on two CPU processes."""

    def run(script, *arguments):
        launcher = [sys.executable, "-m", "torch.distributed.run", "--nnodes=1", "--nproc-per-node=2"]
        launcher += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
        command = [*launcher, ROOT / "scripts" / script, *map(str, arguments)]
        done = subprocess.run(
            command, capture_output=True, text=True, timeout=240, env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
        )
        assert done.returncode == 0, done.stderr[-3000:]

    return run


@pytest.fixture(scope="session")
def real_data():
    if not (folder := os.environ.get("NES_HF_DATA")):
        pytest.skip("NES_HF_DATA names no folder of real photos and captions")
    return Path(folder)


@pytest.fixture(scope="session")
def starter():
    model = nes_hf.load_model()
    try:
        model.encoder.check_reachable()
    except nes_hf.NesError as error:
        pytest.skip(f"The starter's encoder cannot be downloaded: {error}")
    return model


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    if not (program := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("there is no Chromium on the PATH")
    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
    with sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=program, args=quiet)


@pytest.fixture
def quick_load(model, monkeypatch):
    """Every load gives the one tiny model, which spares tests of many runs most of their time."""
    monkeypatch.setattr(nes_hf.NesModel, "from_pretrained", lambda *_, **__: model)


@pytest.fixture
def hub():
    with StandInHub() as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def with_hub(hub, tmp_path):
    """Runs Python code in a process whose Hub is the stand-in, with caches of its own."""

    def run(code, *arguments):
        environment = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
        environment |= {"HF_ENDPOINT": hub.address, "HF_HUB_DISABLE_XET": "1"}
        environment |= {"HF_HOME": str(tmp_path / "home"), "HF_HUB_CACHE": str(tmp_path / "usual")}
        command = [sys.executable, "-c", code, *map(str, arguments)]
        done = subprocess.run(command, capture_output=True, text=True, env=environment, timeout=240)
        assert done.returncode == 0, done.stderr[-3000:]
        return done.stdout, done.stderr

    return run
