"""The cache of encoded photos, which `caption`, `check`, `teach` and `search` share."""

import json
import os
import shutil
import signal
import sqlite3
import subprocess
import sys

import pytest
import tiny
import torch

import nes_hf
from nes_hf.features import photo_cache
from nes_hf.features.photos import CachedEncoding
from nes_hf.modeling.features import Encoded
from nes_hf.modeling.nes_writer import NesWriter

WRITING = """
import sys, torch
from nes_hf.features.photo_cache import store_photos
from nes_hf.modeling.features import Encoded
for n in range(10**6):
    store_photos("e", {f"{sys.argv[1]}{n}": Encoded(torch.ones(8), torch.full((999, 8), n % 99).half(), 1.0)})
    print(n, flush=True)
"""


def rows_of(output):
    return [json.loads(line) for line in output.splitlines()]


def test_four_commands_encode_a_photo_once(cli, calibrated, folder, encoded, tmp_path):
    status, first, _ = cli("caption", folder, "--model", calibrated)
    assert status == 0 and sum(encoded) == 12
    (tmp_path / "rows.jsonl").write_text(first)
    (examples := tmp_path / "examples" / "Biscuit").mkdir(parents=True)
    shutil.copy(folder / "1.png", examples / "renamed.png")
    assert cli("check", "--captions", tmp_path / "rows.jsonl", "--images", folder, "--model", calibrated)[0] == 0
    assert cli("teach", "--examples", examples.parent, "--model", calibrated, "--output", tmp_path / "taught")[0] == 0
    assert cli("search", folder, "dog", "--model", tmp_path / "taught")[0] == 0
    assert cli("caption", folder.rename(tmp_path / "moved"), "--model", calibrated)[1] == first
    assert sum(encoded) == 12
    assert {path.suffix for path in (tmp_path / "moved").iterdir()} == {".png"}


def test_a_changed_photo_is_encoded_again_even_with_its_old_time(cli, checkpoint, folder, encoded):
    assert "dog" in cli("caption", folder / "1.png", "--model", checkpoint)[1]
    before = (folder / "1.png").stat()
    tiny.photo("cat", "grass").save(folder / "1.png")
    os.utime(folder / "1.png", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert "cat" in rows_of(cli("caption", folder / "1.png", "--model", checkpoint)[1])[0]["caption"]
    assert sum(encoded) == 2


def test_a_photo_that_changes_while_it_is_read_is_not_kept(model, folder, encoded, monkeypatch):
    encoding, dog = CachedEncoding.of(model), (folder / "1.png").read_bytes()
    pixels = encoding._pixels
    with monkeypatch.context() as patch:
        patch.setattr(encoding, "_pixels", lambda *given: shutil.copy(folder / "4.png", given[0]) and pixels(*given))
        (raced,) = encoding.finish([encoding.begin(folder / "1.png")])
    assert not torch.allclose(encoding.finish([encoding.begin(dog)])[0].vector, raced.vector)


def test_cached_features_are_the_models_own(starter, encoded):
    photo = "docs/images/cat.jpg"
    (own,), encoding = starter.encode(**starter.processor(photo)), CachedEncoding.of(starter)
    for _ in range(2):
        (found,) = encoding.finish([encoding.begin(photo)])
        assert torch.equal(found.views, own.views)
    assert sum(encoded) == 2


def test_after_teaching_only_new_prompts_are_decoded(cli, calibrated, folder, encoded, tmp_path, monkeypatch):
    prompts, decode = [], NesWriter.decode
    monkeypatch.setattr(NesWriter, "decode", lambda self, own, *more: prompts.extend(own) or decode(self, own, *more))
    first = cli("caption", folder, "--model", calibrated)[1]
    (tmp_path / "names.txt").write_text("beagle,cat,dog")
    nes_hf.teach(tmp_path / "taught", calibrated, terms=tmp_path / "names.txt")
    prompts.clear()
    again = cli("caption", folder, "--model", tmp_path / "taught")[1]
    assert 0 < len(prompts) == sum("beagle" in row["caption"] for row in rows_of(again)) < 12
    assert cli("caption", folder, "--model", calibrated, "--max-new-tokens", 2)[1] != first
    monkeypatch.setenv("NES_HF_CACHE_GB", "0")
    assert cli("caption", folder, "--model", tmp_path / "taught")[1] == again


@pytest.mark.parametrize("trouble", ["deleted", "damaged", "a file"])
def test_captions_do_not_depend_on_the_cache(cli, checkpoint, folder, encoded, trouble):
    first, cache = cli("caption", folder, "--model", checkpoint)[1], os.environ["NES_HF_CACHE"]
    shutil.rmtree(cache)
    if trouble != "deleted":
        path = cache if trouble == "a file" else photo_cache.cache_folder() / photo_cache.FILE
        with open(path, "w") as file:
            file.write("no database" * 100)
    status, again, messages = cli("caption", folder, "--model", checkpoint)
    assert (status, again) == (0, first) and ("cache cannot be used" in messages) == (trouble != "deleted")


def test_the_bound_drops_the_oldest_regions_first(encoded, monkeypatch, cli, checkpoint, photos):
    monkeypatch.setenv("NES_HF_CACHE_GB", "0.001")
    for number in range(40):
        file = photo_cache.KnownFile(f"{os.sep}album{os.sep}{number}", ""), torch.ones(768)
        photo_cache.store_photos("e", {str(number): Encoded(torch.ones(768), torch.ones(49, 768).half(), 1.0)}, [file])
        assert (photo_cache.cache_folder() / photo_cache.FILE).stat().st_size <= 1e6
    kept = sorted(map(int, photo_cache.read_photos("e", list(map(str, range(40))), True)))
    assert 5 < len(kept) < 14 and kept == list(range(40 - len(kept), 40))
    assert sum(map(len, photo_cache.read_folder("e", f"{os.sep}album"))) == 40
    monkeypatch.setenv("NES_HF_CACHE_GB", "lots")
    status, _, message = cli("caption", photos[0], "--model", checkpoint)
    assert status == 2 and "NES_HF_CACHE_GB" in message


def test_two_writers_that_are_killed_leave_whole_rows(encoded):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    writers = {name: subprocess.Popen([sys.executable, "-c", WRITING, name], **pipes) for name in "ab"}
    for writer in writers.values():
        assert [writer.stdout.readline() for _ in range(20)][-1] == "19\n"
    for writer in writers.values():
        writer.send_signal(signal.SIGKILL)
        assert "cache" not in writer.communicate()[1]
    found = photo_cache.read_photos("e", [f"{name}{number}" for name in "ab" for number in range(9999)], True)
    assert len(found) >= 40 and all((one.regions == int(key[1:]) % 99).all() for key, one in found.items())
    database = sqlite3.connect(photo_cache.cache_folder() / photo_cache.FILE)
    assert database.execute("PRAGMA integrity_check").fetchone() == ("ok",)
