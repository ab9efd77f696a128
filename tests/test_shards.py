"""Photos in tars and Parquet files, parts as output, and Ray's workers."""

import io
import json
import os
import subprocess
import sys
import tarfile
import threading
import time
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import fsspec
import pandas as pd
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import nes_hf
from nes_hf.data.outputs.parquet_table import write_parquet


def write_tar(path, photos):
    with tarfile.open(path, "w") as archive:
        for key, photo in enumerate(photos):
            for ending, content in (("png", photo), ("txt", b"A dog on the grass."), ("json", b"{}")):
                member = tarfile.TarInfo(f"{key:09d}.{ending}")
                member.size = len(content)
                archive.addfile(member, io.BytesIO(content))
    pq.write_table(pa.table({"caption": ["A dog on the grass."] * len(photos)}), path.with_suffix(".parquet"))


def write_table(path, photos):
    columns = {"key": [f"{key:09d}" for key in range(len(photos) + 1)], "jpg": [*photos, None]}
    pq.write_table(pa.table(columns | {"caption": ["A dog on the grass."] * (len(photos) + 1)}), path)


@pytest.fixture(params=["tar", "parquet"])
def shards(request, tmp_path, photos):
    (folder := tmp_path / "shards").mkdir()
    write, contents = write_tar if request.param == "tar" else write_table, [photo.read_bytes() for photo in photos]
    for number in range(3):
        write(folder / f"{number:05d}.{request.param}", contents[4 * number : 4 * number + 4])
    return sorted(folder.glob(f"*.{request.param}"))


def rows_of(folder):
    return [row for path in sorted(folder.glob("*.parquet")) for row in pq.read_table(path).to_pylist()]


def test_every_command_reads_shards_here_and_at_an_address(cli, shards, calibrated, photos, tmp_path):
    folder, expected = shards[0].parent, [found.caption for found in nes_hf.load_model(calibrated).caption(photos)]
    fsspec.filesystem("memory").put(str(folder), remote := f"memory://{tmp_path.name}", recursive=True)
    nes_hf.caption_photos(folder, calibrated, tmp_path / "all.parquet")
    rows = pq.read_table(tmp_path / "all.parquet").to_pylist()
    assert [row["caption"] for row in rows] == expected and len({row["file_name"] for row in rows}) == 12
    assert nes_hf.caption_photos(folder, calibrated, tmp_path / "all.parquet").already_done == 12
    assert (
        list(map(json.loads, cli("caption", remote, "--model", calibrated)[1].splitlines()))[7].items()
        <= rows[7].items()
    )
    checked = cli("check", "--captions", remote, "--model", calibrated, "--report", tmp_path / "page.html")[1]
    chances = [json.loads(line)["noun_confidence"]["dog"] for line in checked.splitlines()]
    assert min(chances[:3]) > 0.5 > sum(chances[3:]) / 9
    assert (tmp_path / "page.html").read_text().count("<img") == 12


def test_index_leaves_out_the_captions_of_rows_with_no_photo(shards, checkpoint, tmp_path, request):
    if shards[0].suffix == ".parquet":
        reason = "Captions are read without the column of photos, so only a `status` column marks a missing one"
        request.applymarker(pytest.mark.xfail(strict=True, raises=AssertionError, reason=reason))
    fsspec.filesystem("memory").put(str(shards[0].parent), remote := f"memory://{tmp_path.name}", recursive=True)
    assert len(nes_hf.index(remote, tmp_path / "store", checkpoint)) == 12


def test_index_leaves_out_the_captions_of_failed_downloads(checkpoint, photos, tmp_path):
    columns = {"jpg": [photos[0].read_bytes(), None], "url": ["a", "b"], "status": ["success", "failed_to_download"]}
    pq.write_table(pa.table(columns | {"caption": ["A dog.", "A cat."]}), tmp_path / "00000.parquet")
    assert len(nes_hf.index(tmp_path / "00000.parquet", tmp_path / "store", checkpoint)) == 1


@pytest.mark.parametrize("kept", [0, 1536, 3000])
def test_a_damaged_shard_costs_only_itself(cli, shards, checkpoint, tmp_path, quick_load, kept):
    whole = shards[1].read_bytes()
    shards[1].write_bytes(whole[: min(kept, len(whole) - 9)])
    command = ["caption", shards[0].parent, "--model", checkpoint]
    status, output, messages = cli(*command)
    assert status == 1 and f"Skipped {shards[1].name}" in messages and output.count(shards[2].name) == 4
    assert cli(*command, "--output", tmp_path / "out")[0] == 1 and len(rows_of(tmp_path / "out")) == 8
    shards[1].write_bytes(whole)
    assert "4 captioned, 2 parts already done" in cli(*command, "--output", tmp_path / "out")[2]
    assert "another set of options" in cli(*command, "--output", tmp_path / "out", "--prefix", "x")[2]
    assert len(rows_of(tmp_path / "out")) == 12


def test_a_damaged_photo_costs_only_itself(checkpoint, photos, tmp_path):
    write_tar(tmp_path / "a.tar", [b"no photo", photos[0].read_bytes()])
    summary = nes_hf.caption_photos(tmp_path / "a.tar", checkpoint, tmp_path / "out")
    assert summary.failed == ["a.tar/000000000.png"] and len(rows_of(tmp_path / "out")) == 1


def write_members(path, members):
    path.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, "w") as archive:
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))


def captions_in(folder):
    rows = rows_of(folder)
    assert len(rows) == len({row["file_name"] for row in rows})
    return {row["file_name"]: row["caption"] for row in rows}


def test_all_parts_have_the_same_columns(calibrated, photos, tmp_path):
    write_members(tmp_path / "in" / "0.tar", {"0.png": b"no photo"})
    write_members(tmp_path / "in" / "1.tar", {"0.png": photos[0].read_bytes()})
    write_members(tmp_path / "more" / "2.tar", {"0.png": photos[3].read_bytes()})
    assert nes_hf.caption_photos(tmp_path / "in", calibrated, tmp_path / "out").failed == ["0.tar/0.png"]
    assert "entities" in pd.read_parquet(tmp_path / "out")
    nes_hf.caption_photos(tmp_path / "more", calibrated, tmp_path / "out", tags=2, refresh=True)
    first, second = map(pq.read_schema, sorted((tmp_path / "out").glob("*.parquet")))
    assert first == second and "tags" in first.names


def test_shards_whose_names_clash_never_share_a_part(checkpoint, photos, tmp_path, quick_load):
    names = ["a/b.tar", "a--b.tar", "A--B.tar", "_c.tar"]
    for name in names:
        write_members(tmp_path / "in" / name, {"0.png": photos[0].read_bytes()})
    nes_hf.caption_photos(tmp_path / "in", checkpoint, tmp_path / "out")
    assert sorted(pd.read_parquet(tmp_path / "out")["file_name"]) == sorted(f"{name}/0.png" for name in names)
    assert len({path.name.lower() for path in (tmp_path / "out").glob("*.parquet")}) == 4


@pytest.mark.parametrize("output", ["out", "out.parquet"])
def test_a_second_source_removes_nothing_and_a_moved_one_adds_nothing(checkpoint, photos, tmp_path, quick_load, output):
    def caption(source):
        summary = nes_hf.caption_photos(tmp_path / source, checkpoint, tmp_path / output)
        return summary.captioned, sorted(pd.read_parquet(tmp_path / output)["file_name"])

    write_members(tmp_path / "first" / "0.tar", {"0.png": photos[0].read_bytes()})
    write_members(tmp_path / "second" / "0.tar", {"0.png": photos[3].read_bytes()})
    both = ["0.tar/0.png", "second/0.tar/0.png"]
    assert [caption("first"), caption("second"), caption("first")] == [(1, both[:1]), (1, both), (0, both)]
    (tmp_path / "second").rename(tmp_path / "moved")
    assert caption("moved") == caption("moved/0.tar") == (0, both)


def test_a_changed_shard_of_the_same_size_is_done_again_but_for_its_edits(checkpoint, photos, tmp_path, quick_load):
    shard, out, (dog, cat) = tmp_path / "0.tar", tmp_path / "out", (photos[0].read_bytes(), photos[3].read_bytes())
    write_members(shard, dict.fromkeys(["changed.png", "edited.png", "gone.png", "same.png", "deleted.png"], dog))
    nes_hf.caption_photos(shard, checkpoint, out)
    size, rows = shard.stat().st_size, [row for row in rows_of(out) if "deleted" not in row["file_name"]]
    rows[1]["caption"] = "Mine."
    write_parquet(out / "0.tar.parquet", rows)
    write_members(shard, {"changed.png": cat, "edited.png": cat, "same.png": dog, "deleted.png": dog})
    assert shard.stat().st_size == size and nes_hf.caption_photos(shard, checkpoint, out).captioned == 2
    found = {name[6:-4]: text for name, text in captions_in(out).items()}
    assert found.keys() == {"changed", "edited", "same", "deleted"} and found["edited"] == "Mine."
    assert "cat" in found["changed"] and "dog" in found["same"]
    assert nes_hf.caption_photos(shard, checkpoint, out).parts_already_done == 1
    nes_hf.caption_photos(shard, checkpoint, out, exclude="same.png")
    assert len(captions_in(out)) == 4


def test_a_bad_caption_costs_only_its_member(calibrated, photos, tmp_path):
    photo = photos[0].read_bytes()
    members = {"0.png": photo, "0.json": b'{"caption": 5}', "1.png": photo, "1.txt": b"A dog."}
    write_members(tmp_path / "0.tar", members)
    summary = nes_hf.check_captions(tmp_path / "0.tar", output=tmp_path / "out", model=calibrated)
    assert summary.failed == ["0.tar/0.png"] and captions_in(tmp_path / "out") == {"0.tar/1.png": "A dog."}


def test_a_password_in_an_address_reaches_no_output(cli, checkpoint, photos, tmp_path, quick_load):
    write_members(tmp_path / "served" / "0.tar", {"0.png": photos[0].read_bytes(), "1.png": b"no photo"})
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path / "served")
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        address = f"http://me:s3cret@127.0.0.1:{server.server_port}/0.tar"
        shown = [cli("caption", address, "--model", checkpoint, "--output", tmp_path / "out") for _ in range(2)]
        server.shutdown()
    assert list(captions_in(tmp_path / "out")) == ["0.tar/0.png"] and "1 already done" in shown[1][2]
    assert "s3cret" not in str(shown) + str([(path, path.read_bytes()) for path in (tmp_path / "out").iterdir()])


def test_ray_gives_the_same_rows_when_a_worker_and_then_the_driver_are_killed(checkpoint, photos, tmp_path):
    (folder := tmp_path / "shards").mkdir()
    for number in range(12):
        write_tar(folder / f"{number:05d}.tar", [photo.read_bytes() for photo in photos] * 3)
    nes_hf.caption_photos(folder, checkpoint, tmp_path / "plain")
    out = tmp_path / "out"
    command = [sys.executable, "-m", "nes_hf", "caption", folder, "--model", checkpoint, "--output", out]
    command += ["--ray", "local"]

    def wait_for_parts(driver, count):
        deadline = time.monotonic() + 240
        while len(list(out.glob("*.parquet"))) < count:
            assert driver.poll() is None and time.monotonic() < deadline
            time.sleep(0.02)

    driver = psutil.Popen([*command, "--workers", "2"], env=os.environ | {"RAY_TMPDIR": "/tmp"})
    try:
        wait_for_parts(driver, 1)
        family = driver.children(recursive=True)
        sockets = [
            found for process in (driver, *family) for found in process.net_connections() if found.status == "LISTEN"
        ]
        assert sockets and {found.laddr.ip.removeprefix("::ffff:") for found in sockets} <= {"127.0.0.1", "::1"}
        # Killing the one that is further on would only make the test wait for the other to load its model.
        workers = [process for process in family if "MapWorker" in " ".join(process.cmdline())]
        min(workers, key=lambda worker: worker.cpu_times().user).kill()
        wait_for_parts(driver, len(list(out.glob("*.parquet"))) + 3)
    finally:
        family = driver.children(recursive=True) if driver.poll() is None else []
        for process in (driver, *family):
            if process.is_running():
                process.kill()
    assert len(rows_of(out)) < 12 * 36
    subprocess.run([*command, "--workers", "1"], check=True, timeout=240)
    assert rows_of(out) == rows_of(tmp_path / "plain")
