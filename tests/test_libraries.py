"""Agreeing with torch, transformers, FAISS, git and the Hub about what they do."""

import configparser
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import faiss
import open_clip
import pytest
import torch
from huggingface_hub import RepoCard
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from safetensors.torch import save_file

import nes_hf
from nes_hf.modeling import storage
from nes_hf.modeling.parts import load_encoder

ROOT = Path(__file__).parent.parent
STORED = ROOT / "tests" / "stored" / "v1"
(SETUP := configparser.ConfigParser()).read(ROOT / "setup.cfg")


@pytest.mark.parametrize("name", ["tokenizer.json", "generation_config.json"])
def test_a_checkpoint_without_one_of_its_files_is_refused(checkpoint, tmp_path, name):
    (shutil.copytree(checkpoint, tmp_path / "model") / name).unlink()
    with pytest.raises(nes_hf.NesError, match=f"{name} is missing"):
        nes_hf.load_model(tmp_path / "model")


@pytest.mark.parametrize("stored", [False, True])
def test_sorting_the_term_list_changes_no_caption(checkpoint, photos, tmp_path, stored):
    folder = shutil.copytree(STORED / "checkpoint" if stored else checkpoint, tmp_path / "model")
    before = nes_hf.load_model(folder).caption(photos)
    terms = json.loads((folder / "terms.json").read_text())
    (folder / "terms.json").write_text(json.dumps(terms, sort_keys=True))
    assert list(terms) != sorted(terms) and nes_hf.load_model(folder).caption(photos) == before


def test_litter_and_windows_order_leave_an_encoder_the_same(world, flags, tmp_path, monkeypatch):
    for name in ("vision", "text"):
        (shutil.copytree(world / name, tmp_path / name) / "README.md").write_text("Upper case sorts first, or not.")
    towers = {"vision": str(tmp_path / "vision"), "text": str(tmp_path / "text"), "size": 16, "hidden": 8, "epochs": 1}
    nes_hf.align([(world / "captions.json", world / "images")], tmp_path / "encoder", folds=2, **towers)
    trained = nes_hf.train(
        **flags | {"encoder": tmp_path / "encoder", "max_steps": 1, "output_dir": tmp_path / "model"}
    )
    before = nes_hf.load_model(trained).encoder.fingerprint
    (trained / "encoder" / "photo" / "desktop.ini").write_text("[ViewState]")
    assert nes_hf.load_model(trained).encoder.fingerprint == before

    def on_windows(folder):
        paths = sorted(folder.iterdir(), key=lambda path: path.name.lower())
        return [storage.digest([(path.name, storage.checksum(path)) for path in paths])]

    with monkeypatch.context() as patch:
        patch.setattr("nes_hf.modeling.aligned_encoder.folder_digests", on_windows)
        older = load_encoder(str(trained / "encoder")).fingerprint
    record = {role: {"name": "old", "fingerprint": older} for role in ("retrieval", "feature")}
    (model := nes_hf.load_model(trained)).datastore.encoders = record
    model.datastore.save(tmp_path / "store")
    assert older != before and len(nes_hf.load_model(trained, tmp_path / "store").datastore) == 36


def test_small_datastores_are_searched_without_faiss_and_macos_gets_one_thread(model, monkeypatch):
    queries, threads = model.datastore.features_of(torch.arange(5)), []
    expected = model.datastore.index.search(queries.numpy(), 9)[0]
    monkeypatch.setattr(faiss.IndexFlatIP, "search", None)
    monkeypatch.setattr(type(model.datastore.index), "search", None)
    monkeypatch.setattr(faiss, "omp_set_num_threads", threads.append)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 4)
    monkeypatch.setattr(sys, "platform", "darwin")
    assert model.datastore.search(queries, 9)[0].numpy() == pytest.approx(expected, abs=1e-3) and set(threads) == {1}


def test_logits_keep_their_differences_in_bfloat16(checkpoint, photos):
    model = nes_hf.load_model(checkpoint, precision="bfloat16")
    # Like GPT-2's, these logits share a large offset, beside which bfloat16 cannot hold their differences.
    model.decoder.transformer.wte.weight.data[:, 0] = 1
    inputs, bias = model.processor(photos, ["A dog on the grass."] * 12), model.decoder.transformer.ln_f.bias.data
    del inputs["labels"]
    with torch.no_grad():
        plain = model(**inputs).logits
        bias[0] -= 256
        shifted = model(**inputs).logits
    assert plain.dtype == torch.float32
    torch.testing.assert_close(shifted.log_softmax(-1), plain.log_softmax(-1), atol=1e-3, rtol=0)


def test_batch_norm_keeps_its_statistics_in_half_precision(tmp_path):
    config = {"embed_dim": 16, "vision_cfg": {"image_size": 32, "layers": [1, 1, 1, 1], "width": 8, "head_width": 8}}
    config["text_cfg"] = {"width": 16, "heads": 2, "layers": 1}
    torch.manual_seed(0)
    clip = open_clip.CLIP(**config)
    clip.visual.conv1.weight.data *= 1000
    clip.visual.bn1.running_var.fill_(1e6)  # past float16's largest number
    (tmp_path / "open_clip_config.json").write_text(json.dumps({"model_cfg": config}))
    save_file(clip.state_dict(), tmp_path / "open_clip_model.safetensors")
    encoder, pixels = load_encoder(f"local-dir:{tmp_path}"), 30 * torch.randn(2, 3, 32, 32).clamp(-0.3, 0.3)
    exact = encoder.embed_photos(pixels)
    half = encoder.place(torch.device("cpu"), "float16").embed_photos(pixels)
    assert (half - exact).norm() < 0.3 * (exact[0] - exact[1]).norm()


def test_the_log_counts_every_epoch(flags, tmp_path):
    nes_hf.train(
        **flags | {"max_steps": -1, "num_train_epochs": 3, "logging_strategy": "epoch", "output_dir": tmp_path}
    )
    log = json.loads((tmp_path / "trainer_state.json").read_text())["log_history"]
    assert [(row["step"], row["epoch"]) for row in log if "loss" in row] == [(3, 1), (6, 2), (9, 3)]


SLOW_PREPARATION = """
import datetime, json, os, sys, time
import torch
import nes_hf
from nes_hf.training import run

prepare = run.stage_one
def slowly(*arguments):
    if os.environ["RANK"] == "0":
        time.sleep(8)
    return prepare(*arguments)
run.stage_one = slowly
torch.distributed.init_process_group("gloo")
torch.distributed.barrier()
torch.distributed.distributed_c10d._set_pg_timeout(datetime.timedelta(seconds=6))
nes_hf.train(**json.loads(sys.argv[1]))
"""


def test_processes_wait_for_a_preparation_longer_than_their_timeout(flags, tmp_path, two_processes):
    (tmp_path / "slow.py").write_text(SLOW_PREPARATION)
    two_processes(tmp_path / "slow.py", json.dumps(flags | {"output_dir": tmp_path / "out"}, default=str))
    assert (tmp_path / "out" / "manifest.json").exists()


OLD_TRANSFORMERS = """
import sys, transformers
from transformers import AutoConfig
sys.modules["transformers"].__version__ = "4.57.1"
AutoConfig.from_pretrained(sys.argv[1], trust_remote_code=True)
"""


def test_a_checkpoint_names_a_library_that_is_too_old(checkpoint):
    done = subprocess.run(
        [sys.executable, "-c", OLD_TRANSFORMERS, checkpoint], capture_output=True, text=True, env=os.environ
    )
    floor = next(line for line in SETUP["options"]["install_requires"].split() if line.startswith("transformers"))
    wanted = done.stderr.rpartition('--upgrade "')[2].partition('"')[0]
    assert (
        "4.57.1 is installed" in done.stderr
        and Requirement(wanted).specifier == Requirement(floor.partition(",")[0]).specifier
    )


def test_the_spaces_card_fits_the_package():
    card, demo = RepoCard.load(ROOT / "scripts" / "space" / "README.md").data, SETUP["options.extras_require"]["demo"]
    assert card["python_version"] in SpecifierSet(SETUP["options"]["python_requires"])
    assert card["sdk_version"] in Requirement(demo).specifier and (ROOT / "scripts" / card["app_file"]).exists()
