"""Photos in tars and Parquet files, parts as output, and Ray's workers."""

import io
import json
import os
import subprocess
import sys
import tarfile
import time

import fsspec
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import nes_hf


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
    columns |= {"url": columns["key"], "status": ["success"] * len(photos) + ["failed_to_download"]}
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
    assert (
        (tmp_path / "page.html").read_text().count("<img")
        == len(nes_hf.index(remote, tmp_path / "store", calibrated))
        == 12
    )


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


def test_ray_gives_the_same_rows_when_a_worker_and_then_the_driver_are_killed(checkpoint, photos, tmp_path):
    (folder := tmp_path / "shards").mkdir()
    for number in range(12):
        write_tar(folder / f"{number:05d}.tar", [photo.read_bytes() for photo in photos] * 3)
    nes_hf.caption_photos(folder, checkpoint, tmp_path / "plain")
    out = tmp_path / "out"
    command = [
        sys.executable,
        "-m",
        "nes_hf",
        "caption",
        folder,
        "--model",
        checkpoint,
        "--output",
        out,
        "--ray",
        "local",
    ]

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
        next(process for process in family if "MapWorker" in " ".join(process.cmdline())).kill()
        wait_for_parts(driver, 6)
    finally:
        family = driver.children(recursive=True) if driver.poll() is None else []
        for process in (driver, *family):
            if process.is_running():
                process.kill()
    assert len(rows_of(out)) < 12 * 36
    subprocess.run([*command, "--workers", "1"], check=True, timeout=240)
    assert rows_of(out) == rows_of(tmp_path / "plain")
