"""No token reaches a file or a message, and users' text stays text."""

import json
import shutil

import pytest
from stand_in_hub import TOKEN

import nes_hf

ESCAPES = "\x1b]0;title\x07\x1b[2J\x9b31m"


def holds_token(folder):
    return [path.name for path in folder.rglob("*") if path.is_file() and TOKEN.encode() in path.read_bytes()]


def test_training_writes_no_token(flags, tmp_path, capfd):
    nes_hf.train(**flags, hub_token=TOKEN, save_steps=2, output_dir=tmp_path)
    assert holds_token(tmp_path) == [] and TOKEN not in "".join(capfd.readouterr())


@pytest.mark.parametrize("in_place", [False, True])
def test_exporting_a_checkpoint_with_a_token_leaves_it_out(cli, checkpoint, tmp_path, in_place):
    old = shutil.copytree(checkpoint, tmp_path / "old")
    history = json.loads((old / "history.json").read_text())
    history["stages"][0]["settings"]["hub_token"] = TOKEN
    (old / "history.json").write_text(json.dumps(history))
    card = (old / "README.md").read_text()
    (old / "README.md").write_text(card.replace("| steps |", f"| hub_token | `{TOKEN}` |\n| steps |"))
    new = old if in_place else tmp_path / "new"
    status, _, message = cli("export", "--model", old, "--output", new, "--overwrite")
    assert status == 0 and "Revoke" in message and holds_token(new) == [] and (new / "README.md").read_text() == card


@pytest.mark.parametrize("command", [["train", "--hub-tokn"], ["caption", "a.jpg", "--hub-token"]])
def test_a_mistyped_flag_does_not_echo_its_token(cli, capsys, command):
    with pytest.raises(SystemExit):
        cli(*command, TOKEN)
    message = capsys.readouterr().err
    assert "unrecognized arguments" in message and TOKEN not in message


def test_no_control_code_reaches_the_terminal(cli, world, checkpoint, tmp_path):
    (tmp_path / f"{ESCAPES}.jpg").write_text("no photo")
    (tmp_path / "columns.jsonl").write_text(json.dumps({"caption": {ESCAPES: 1}}))
    (tmp_path / "strangers.jsonl").write_text(json.dumps({"file_name": ESCAPES, "caption": "A dog."}))
    for name in ("a", ESCAPES):
        (tmp_path / f"{name}.jsonl").write_text(json.dumps({"image_id": 1, "caption": "A dog."}))
    evaluate = ["evaluate", "--references", world / "captions.json", "--subset", "--predictions"]
    for command in (
        ["caption", tmp_path, "--model", checkpoint],
        [*evaluate, tmp_path / "strangers.jsonl"],
        [*evaluate, tmp_path / "a.jsonl", tmp_path / f"{ESCAPES}.jsonl"],
        ["export", "--model", checkpoint, "--output", tmp_path / ESCAPES],
    ):
        printed = "".join(cli(*command)[1:])
        assert "\\x1b[2J" in printed and not set(printed) & set("\x1b\x07\x9b"), command


def test_settings_and_names_are_text_in_the_card(flags, tmp_path):
    tag = "<img src=x onerror=alert(1)>"
    (scores := tmp_path / f"{tag}.json").write_text(json.dumps({"cider": 1.0, tag: f"`{tag}", "[a](b)": 2}))
    trained = nes_hf.train(**flags | {"run_name": tag, "max_steps": 1, "output_dir": tmp_path / "model"})
    card = (nes_hf.export(tmp_path / "out", trained, scores=[scores]) / "README.md").read_text()
    assert "<img" not in card and card.count("&lt;img src=x") == 4 and "| [a](b)" not in card
