"""A command removes or rewrites only what it wrote, and resumes only what it began."""

import errno
import json
import os
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import tiny
import yaml
from transformers import TrainerCallback

import nes_hf

STORED = Path(__file__).parent / "stored" / "v1"
USERS_FILES = [".git/HEAD", "notes.txt", "datastore/notes.txt", "encoder/notes.txt", "analysis.py"]


def plant(folder, names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text('{"global_step": 7}')
    return lambda: all((folder / name).read_text() == '{"global_step": 7}' for name in names)


def interrupt_at(step, monkeypatch):
    def interrupt(self, args, state, control, **kwargs):
        if state.global_step == step:
            raise KeyboardInterrupt

    monkeypatch.setattr(TrainerCallback, "on_step_end", interrupt)


@pytest.fixture
def commands(world, checkpoint):
    towers = {"vision": str(world / "vision"), "text": str(world / "text"), "size": 16, "hidden": 8, "epochs": 1}
    pairs = [(world / "captions.json", world / "images")]
    return {
        "index": lambda folder: nes_hf.index(world / "captions.txt", folder, checkpoint, overwrite=True),
        "export": lambda folder: nes_hf.export(folder, checkpoint, overwrite=True),
        "align": lambda folder: nes_hf.align(pairs, folder, folds=2, overwrite=True, **towers),
    }


@pytest.mark.parametrize("name", ["index", "export", "align"])
def test_saving_again_keeps_the_users_files_and_the_folder_itself(commands, tmp_path, monkeypatch, name):
    def as_on_a_mount_point(move):
        def checked(source, target):
            if tmp_path in (Path(source), Path(target)):
                raise OSError(errno.EBUSY, "Device or resource busy")
            return move(source, target)

        return checked

    monkeypatch.setattr(os, "replace", as_on_a_mount_point(os.replace))
    monkeypatch.setattr(os, "rename", as_on_a_mount_point(os.rename))
    commands[name](tmp_path)
    untouched = plant(tmp_path, USERS_FILES)
    commands[name](tmp_path)
    assert untouched()


@pytest.mark.parametrize(
    ("name", "stored"), [("index", "datastore"), ("export", "checkpoint"), ("align", "checkpoint/encoder")]
)
def test_an_output_of_format_1_is_replaced_in_the_same_way(commands, tmp_path, name, stored):
    shutil.copytree(STORED / stored, tmp_path, dirs_exist_ok=True)
    untouched = plant(tmp_path, USERS_FILES)
    before = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.suffix in (".faiss", ".safetensors")}
    commands[name](tmp_path)
    assert untouched() and any(path.read_bytes() != content for path, content in before.items())


@pytest.mark.parametrize("name", ["index", "export", "align"])
def test_files_get_the_mode_of_the_umask(commands, tmp_path, name):
    before = os.umask(0o027)
    try:
        commands[name](tmp_path / "out")
    finally:
        os.umask(before)
    assert {path.stat().st_mode & 0o777 for path in (tmp_path / "out").rglob("*") if path.is_file()} == {0o640}


def test_no_command_replaces_its_own_input(cli, world, checkpoint, tmp_path):
    nes_hf.index(world / "captions.txt", tmp_path, checkpoint)
    shutil.copy(world / "captions.txt", tmp_path / "mine.txt")
    nes_hf.index(tmp_path / "mine.txt", tmp_path, checkpoint, overwrite=True)
    assert (tmp_path / "mine.txt").read_text() == (world / "captions.txt").read_text()
    rows, photo = tmp_path / "captions.jsonl", shutil.copy(world / "images" / "1.png", tmp_path)
    for command in (
        ["index", "--captions", rows, "--model", checkpoint, "--output", tmp_path],
        ["analyse", "skew", "--captions", rows, "--output", rows],
        ["explain", photo, "--model", checkpoint, "--output", photo],
        ["evaluate", "--predictions", rows, "--references", world / "captions.json", "--output", rows],
    ):
        assert "is an input of this command" in cli(*command, "--overwrite")[2]


@pytest.mark.parametrize("flag", [{"overwrite": True}, {"resume_from_checkpoint": "latest"}], ids=str)
@pytest.mark.parametrize("saving", [{}, {"save_steps": 1, "save_total_limit": 1}], ids=str)
def test_training_leaves_the_users_folders(flags, tmp_path, flag, saving):
    untouched = plant(tmp_path, [*USERS_FILES, "checkpoint-7/trainer_state.json", "checkpoint-best/a"])
    assert len(nes_hf.load_model(nes_hf.train(**flags | flag | saving, output_dir=tmp_path)).datastore) == 36
    assert untouched() and len(list(tmp_path.glob("checkpoint-*"))) == 2 + bool(saving)


@pytest.mark.parametrize("name", ["checkpoint-4/model.safetensors", "datastore/index.faiss", "config.json"])
def test_training_refuses_before_it_would_replace_a_users_file(flags, tmp_path, monkeypatch, name):
    untouched = plant(tmp_path, [name])
    monkeypatch.setattr(TrainerCallback, "on_step_begin", None)
    with pytest.raises(nes_hf.NesError, match="Move it"):
        nes_hf.train(**flags, output_dir=tmp_path, overwrite=True)
    assert untouched()


def test_a_second_training_in_one_folder_is_refused(flags, tmp_path, monkeypatch):
    def interlope(*_, **__):
        monkeypatch.undo()
        with ThreadPoolExecutor() as pool, pytest.raises(nes_hf.NesError, match="Another run is writing"):
            pool.submit(nes_hf.train, **flags, output_dir=tmp_path).result()
        raise KeyboardInterrupt

    monkeypatch.setattr(TrainerCallback, "on_step_end", interlope)
    with pytest.raises(KeyboardInterrupt):
        nes_hf.train(**flags, output_dir=tmp_path)


def test_a_quoted_no_in_a_recipe_is_no(flags, tmp_path):
    for word, message in (("no", "holds other files"), ("False", "holds other files"), ("never", "true or false")):
        (tmp_path / "recipe.yaml").write_text(f'overwrite: "{word}"')
        with pytest.raises(nes_hf.NesError, match=message):
            nes_hf.train(tmp_path / "recipe.yaml", **flags, output_dir=tmp_path)


@pytest.mark.parametrize("resume", [None, "latest"])
def test_training_does_not_resume_on_changed_inputs(world, flags, tmp_path, monkeypatch, resume):
    run = flags | {"terms": shutil.copy(world / "terms.txt", tmp_path), "output_dir": tmp_path / "out", "save_steps": 2}
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt) as stopped:
        interrupt_at(3, patch)
        nes_hf.train(**run, overwrite=True)
    assert "without --overwrite" in stopped.value.__notes__[0]
    (tmp_path / "terms.txt").write_text("dog\ncat")
    with pytest.raises(nes_hf.NesError, match="content of its terms"):
        nes_hf.train(**run, resume_from_checkpoint=resume)


def test_a_run_that_kept_no_ledger_resumes(flags, tmp_path, monkeypatch):
    run, steps = flags | {"output_dir": tmp_path, "save_steps": 2}, []
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        interrupt_at(3, patch)
        nes_hf.train(**run)
    (tmp_path / ".checkpoints.json").unlink()
    settings = json.loads((tmp_path / ".run.json").read_text())["settings"] | {"hub_token": "secret"}
    (tmp_path / ".run.json").write_text(json.dumps({"settings": settings, "finished": False}))
    monkeypatch.setattr(
        TrainerCallback, "on_step_end", lambda self, args, state, *_, **__: steps.append(state.global_step)
    )
    nes_hf.train(**run)
    assert min(steps) == 3 and "secret" not in (tmp_path / ".run.json").read_text()


def test_prepared_data_and_experiments_notice_changed_photos(cli, world, checkpoint, tmp_path):
    images, captions = shutil.copytree(world / "images", tmp_path / "images"), world / "captions.json"
    benchmarks = {"toy": {"references": str(captions), "images": str(images)}}
    table = {"benchmarks": ["toy"], "rows": {"model": str(checkpoint)}}
    (tmp_path / "plan.yaml").write_text(yaml.safe_dump({"benchmarks": benchmarks, "tables": {"table": table}}))
    shared = ["--captions", captions, "--images", images, "--model", checkpoint, "--output"]
    commands = [
        ["synthesize", *shared, tmp_path / "synthetic"],
        ["counterfactuals", *shared, tmp_path / "masked", "--instances", world / "instances.json", "--limit", 1],
    ]
    experiment = ["experiment", tmp_path / "plan.yaml", "--output", tmp_path / "runs"]
    assert [cli(*command)[0] for command in commands] == [0, 0]
    before = cli(*experiment)[1]
    tiny.photo("bus", "beach").save(images / "1.png")
    assert all("has changed since" in cli(*command)[2] for command in commands)
    assert cli(*experiment)[1] not in (before, "")


@pytest.mark.parametrize("edited", ["source", "target", "both"])
def test_export_keeps_what_the_user_wrote_in_the_card(checkpoint, tmp_path, edited):
    source = shutil.copytree(checkpoint, tmp_path / "source")
    target = source if edited == "both" else nes_hf.export(tmp_path / "target", source)
    card = (source if edited == "source" else target) / "README.md"
    card.write_text(card.read_text().replace("## Parts\n", "## Parts\n\nChosen by me.\n") + "\n## Thanks\n\nTo all.\n")
    for cider in (12.5, 99.5):
        (tmp_path / "scores.json").write_text(json.dumps({"cider": cider}))
        nes_hf.export(target, source, scores=[tmp_path / "scores.json"], overwrite=True)
        text = (target / "README.md").read_text()
        assert "Chosen by me." in text and "To all." in text and f"`{cider}`" in text and text.count("| cider |") == 1


def test_a_clone_with_windows_line_ends_loads(checkpoint, photos, model, tmp_path):
    nes_hf.export(tmp_path / "origin", checkpoint)
    (tmp_path / "origin" / ".gitattributes").write_text("*.bin -text\n")  # as a Hub repository has its own
    nes_hf.export(tmp_path / "origin", checkpoint, overwrite=True)
    assert (tmp_path / "origin" / ".gitattributes").read_text() == "*.bin -text\n"
    git = ["git", "-c", "user.name=Test", "-c", "user.email=test@example.com", "-C", tmp_path / "origin"]
    for step in (
        ["init"],
        ["add", "."],
        ["commit", "-m", "Add"],
        ["clone", "-c", "core.autocrlf=true", ".", "../clone"],
    ):
        subprocess.run([*git, *step], check=True, capture_output=True)
    assert b"\r\n" in (tmp_path / "clone" / "config.json").read_bytes()
    assert nes_hf.load_model(tmp_path / "clone").caption(photos) == model.caption(photos)
