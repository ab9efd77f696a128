"""A save that is killed, runs out of disk or meets another leaves the whole old output or the whole new one."""

import errno
import itertools
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

import nes_hf
from nes_hf.modeling.storage import files_under, mend_if_torn, saving_into, written_files

STORED = Path(__file__).parent / "stored" / "v1"
OLD = {"config.json": "1", "weights": "1", "store/index": "1", "only/old": "1"}
NEW = {"config.json": "2", "weights": "2", "store/index": "2", "taught/new": "2"}
USERS = {"notes.txt": "mine", "store/notes.txt": "mine"}


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def save(folder, files):
    with saving_into(folder) as draft:
        write(draft, files)


def content(folder):
    return {path.relative_to(folder).as_posix(): path.read_text() for path in files_under(folder)}


@contextmanager
def before_each_step(action):
    """Calls `action` before every change to a folder's entries."""
    busy = []

    def watched(function):
        def step(*arguments, **options):
            if not busy:
                busy.append(True)
                try:
                    action()
                finally:
                    busy.clear()
            return function(*arguments, **options)

        return step

    with pytest.MonkeyPatch.context() as patch:
        for name in ("replace", "rename", "link", "symlink", "unlink", "mkdir", "rmdir"):
            patch.setattr(os, name, watched(getattr(os, name)))
        yield


@pytest.fixture(params=["links", "no links"])
def has_links(request, monkeypatch):
    def refuse(*_, **__):
        raise OSError(errno.EPERM, "Operation not permitted")

    if request.param == "no links":
        monkeypatch.setattr(os, "link", refuse)
    return request.param == "links"


@pytest.mark.parametrize("old", [OLD, {}], ids=["again", "first"])
def test_a_save_that_is_killed_at_any_step(tmp_path, has_links, old):
    save(folder := tmp_path / "model", old)
    write(folder, USERS)
    killed = []
    with before_each_step(lambda: killed.append(shutil.copytree(folder, tmp_path / str(len(killed)), symlinks=True))):
        save(folder, NEW)
    found = []
    for left in killed:
        settings = content(left).get("config.json")
        if not has_links:
            mend_if_torn(left)
        found.append(content(left))
        assert found[-1] in (old | USERS, NEW | USERS) and found[-1].get("config.json") == settings
        assert written_files(left).keys() == content(left).keys() - USERS.keys()
        assert content(left) in (found[-1], NEW | USERS) and not any(map(Path.is_symlink, left.rglob("*")))
        save(left, {"weights": "3"})
        assert content(left) == {"weights": "3"} | USERS
        assert [path.name for path in left.rglob("*") if path.name[0] == "." or path.is_symlink()] == [".written.json"]
    assert found[0] == old | USERS and found[-1] == NEW | USERS


def test_a_disk_that_is_full_at_any_step(tmp_path, has_links):
    for failing in itertools.count():
        save(folder := tmp_path / str(failing), OLD)
        steps, is_saved = itertools.count(), False

        def fail(steps=steps, failing=failing):
            if next(steps) == failing:
                raise OSError(errno.ENOSPC, "No space left on device")

        with suppress(OSError), before_each_step(fail):
            save(folder, NEW)
            is_saved = True
        mend_if_torn(folder)
        assert content(folder) in ([NEW] if is_saved else [OLD, NEW])
        if next(steps) <= failing:
            break
    assert failing > 20


def test_saves_at_once_take_turns(tmp_path):
    versions = [dict.fromkeys(OLD if number % 2 else NEW, str(number)) for number in range(8)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda files: save(tmp_path, files), versions))
    assert content(tmp_path) in versions


def test_transformers_alone_opens_a_model_whose_save_was_killed(tmp_path):
    folder, killed = nes_hf.export(tmp_path / "model", STORED / "candidates" / "checkpoint"), {}

    def keep():
        if (folder / "config.json").is_symlink() and (folder / "modeling_nes.py").is_symlink():
            side = (folder / "config.json").resolve().parent.name
            killed[side] = killed.get(side) or shutil.copytree(folder, tmp_path / side, symlinks=True)

    taught = nes_hf.load_model(STORED / "made" / "taught", device="cpu")
    with before_each_step(keep):
        taught.save_pretrained(folder)
    code = (
        "import sys; sys.modules['nes_hf'] = None; from transformers import AutoModel\n"
        "for name in sys.argv[1:]: print(bool(AutoModel.from_pretrained(name, trust_remote_code=True).memory.lessons))"
    )
    done = subprocess.run([sys.executable, "-c", code, killed["old"], killed["new"]], capture_output=True, text=True)
    assert done.stdout.split() == ["False", "True"], done.stderr[-3000:]
