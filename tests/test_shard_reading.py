"""Finding shards here and on servers, choosing their split, and reading their members."""

import base64
import functools
import http.server
import io
import json
import logging
import os
import pickle
import tarfile
import threading
import zipfile
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyftpdlib.authorizers import DummyAuthorizer
from pyftpdlib.handlers import FTPHandler
from pyftpdlib.servers import FTPServer

from nes_hf import NesError
from nes_hf.data.addresses import expand_braces
from nes_hf.data.captions import Source, read_captions, shard_captions
from nes_hf.data.photo_shards import find_shards, is_sharded

PASSWORD = "hunter/2@x#y"


def write_tar(path, members):
    path.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, "w") as archive:
        for name, content in members.items():
            member, content = tarfile.TarInfo(name), content.encode() if isinstance(content, str) else content
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return path


def write_shard(path, caption):
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".tar":
        write_tar(path, {"1.jpg": "photo", "1.txt": caption})
    else:
        pq.write_table(pa.table({"jpg": [b"photo"], "caption": [caption]}), path)


def texts(name, **options):
    return [caption.text for caption in read_captions(Source(str(name), **options))]


def captions_by_photo(path, **options):
    rows = (row for shard in find_shards(path) for row in shard.rows())
    return {row.file_name.partition("/")[2]: shard_captions(row, Source(str(path), **options)) for row in rows}


@pytest.mark.parametrize("ending", [".tar", ".parquet"])
@pytest.mark.parametrize(
    "layout", ["{}-00000-of-00001", "{}/00000", "cc3m-{}-0000", "data/{}_0", "{}2017/0", "{}/train-00000-of-00001"]
)
def test_a_split_is_chosen_by_file_name_or_subfolder(tmp_path, caplog, layout, ending):
    for split in ("train", "validation", "test"):
        write_shard(tmp_path / (layout.format(split) + ending), split)
    assert is_sharded(tmp_path)
    assert [texts(tmp_path, split=split) for split in ("train", "val", "Test")] == [["train"], ["validation"], ["test"]]
    assert len(texts(tmp_path, split="all")) == 3 and not caplog.text
    assert texts(tmp_path) == ["train"] and "only its split 'train' is read" in caplog.text
    assert len(find_shards(tmp_path, None)) == 3
    with pytest.raises(NesError, match=r"no split 'other'.*test, train, validation"):
        find_shards(tmp_path, "other")


def test_shards_that_name_no_usual_split(tmp_path):
    for name in ("a/train/0", "a/holdout/0", "b/0", "b/test/0", "c/latest-0", "d/x-0-of-1", "d/y-0-of-1"):
        write_shard(tmp_path / f"{name}.tar", name)
    assert texts(tmp_path / "a", split="train") == ["a/train/0"]
    assert texts(tmp_path / "a", split="holdout") == ["a/holdout/0"]
    assert texts(tmp_path / "b", split="train") == ["b/0"] and texts(tmp_path / "b/test", split="test") == ["b/test/0"]
    assert texts(tmp_path / "c", split="train") == ["c/latest-0"] and texts(tmp_path / "d", split="y") == ["d/y-0-of-1"]
    for folder, split in (("c", "test"), ("b/test", "train"), ("d", "train")):
        with pytest.raises(NesError, match="no split"):
            find_shards(tmp_path / folder, split)


def test_a_split_is_chosen_by_the_marks_of_rows(tmp_path):
    columns = {"jpg": [b"1", b"2"], "caption": ["A goat.", "A tram."], "split": ["train", "test"]}
    pq.write_table(pa.table(columns), tmp_path / "0.parquet")
    members = {"1.jpg": "", "1.json": '{"split": "train", "caption": "A goat."}'}
    write_tar(tmp_path / "0.tar", members | {"2.jpg": "", "2.json": '{"split": "test", "caption": "A tram."}'})
    for path in (tmp_path / "0.parquet", tmp_path / "0.tar"):
        assert texts(path, split="train") == ["A goat."] and texts(path, split="test") == ["A tram."]
        with pytest.raises(NesError, match=r"no split 'val'.*test, train"):
            find_shards(path, "val")


def test_linked_shards_and_parquet_files_beside_tars(tmp_path):
    write_shard(tmp_path / "disk/0.tar", "linked")
    (folder := tmp_path / "shards").mkdir()
    (folder / "train").symlink_to(tmp_path / "disk")
    assert texts(folder) == ["linked"]
    write_shard(folder / "1.parquet", "table")
    pq.write_table(pa.table({"caption": ["no photo"]}), folder / "metadata.parquet")
    assert texts(folder) == ["table", "linked"]


def test_a_members_field_is_all_that_follows_the_first_dot(tmp_path, caplog):
    members = {"1.jpg": "", "1.txt": "A goat.", "1.ocr.txt": "EXIT", "1.mask.png": "", "1.thumb.jpg": ""}
    members |= {"2.JPG": "", "2.ocr.txt": "STOP", "2.boxes.json": "[]"}
    members |= {"v1.0/3.input.png": "", "v1.0/3.mask.png": "", "v1.0/3.TXT": "A tram."}
    members |= {"my.cat.jpg": "", "my.cat.txt": "A cat.", "my.dog.jpg": "", "my.dog.txt": "A dog."}
    assert captions_by_photo(write_tar(tmp_path / "0.tar", members)) == {
        "1.jpg": ("A goat.",),
        "2.JPG": (),
        "v1.0/3.input.png": ("A tram.",),
        "my.cat.jpg": ("A cat.",),
        "my.dog.jpg": ("A dog.",),
    }
    assert "3 pictures are other fields of their samples, and not photos: 1.mask.png, 1.thumb.jpg" in caplog.text
    with pytest.raises(NesError, match=r"holds no photos.*1\.mp4"):
        captions_by_photo(write_tar(tmp_path / "1.tar", {"1.mp4": "", "1.txt": "A goat."}))


def test_members_in_any_order_keep_their_captions(tmp_path):
    stems = [f"2024.01.{number}" for number in range(70)] + ["a", "b"]
    members = {f"{stem}.jpg": "" for stem in stems} | {f"./{stem}.txt": stem for stem in reversed(stems)}
    members |= {"cafe\u0301.jpg": "", "a.mask.png": "", "caf\u00e9.txt": "A cup."}
    expected = {f"{stem}.jpg": (stem,) for stem in stems} | {"cafe\u0301.jpg": ("A cup.",)}
    assert captions_by_photo(write_tar(tmp_path / "0.tar", members)) == expected


@pytest.mark.parametrize(
    ("field", "content", "cause"),
    [
        ("json", '{"caption": 5}', "not text"),
        ("json", '{"caption": ', "not valid JSON"),
        ("json", "[1]", "not a JSON object"),
        ("txt", "A café.".encode("cp1252"), "not utf-8"),
        ("txt", "a" * 100_001, "limit"),
    ],
    ids=["number", "cut", "list", "cp1252", "long"],
)
def test_a_bad_caption_costs_only_itself(tmp_path, field, content, cause):
    members = {"1.jpg": "a", "1.txt": "A goat.", "2.jpg": "b", f"2.{field}": content, "3.jpg": "c", "3.txt": "A tram."}
    path, failed = write_tar(tmp_path / "0.tar", members), {}
    assert [caption.text for caption in read_captions(path, fail=failed.__setitem__)] == ["A goat.", "A tram."]
    assert list(failed) == ["0.tar/2.jpg"] and cause in failed["0.tar/2.jpg"] and "2.jpg" in failed["0.tar/2.jpg"]
    assert [row.photo for row in find_shards(path)[0].rows()] == [b"a", b"b", b"c"]


def test_members_are_read_in_the_stated_encoding_and_column(tmp_path, caplog):
    members = {"1.jpg": "", "1.json": '{"text": "Other.", "alt": "A cup."}', "1.txt": "A café.".encode("cp1252")}
    path = write_tar(tmp_path / "0.tar", members | {"2.jpg": "", "2.txt": "A crêpe."})
    assert texts(path, encoding="cp1252") == ["A café."] and "0.tar/2.jpg is UTF-8 text" in caplog.text
    assert texts(path, column="alt") == ["A cup."]


def test_braces_name_a_range_of_shards(tmp_path):
    assert expand_braces("{a,b}-{08..10}") == ["a-08", "a-09", "a-10", "b-08", "b-09", "b-10"]
    assert expand_braces("{9..10}{x}") == ["9{x}", "10{x}"]
    for number in range(4):
        write_shard(tmp_path / f"{number:05d}.tar", str(number))
    assert is_sharded(pattern := tmp_path / "{00001..00002}.tar") and texts(pattern) == ["1", "2"]
    assert [shard.name for shard in find_shards(pattern)] == ["00001.tar", "00002.tar"]
    assert len(texts(tmp_path / "0*.tar")) == 4 and not is_sharded(tmp_path / "{1..2}.jpg")
    with pytest.raises(NesError, match=r"00004\.tar does not exist"):
        find_shards(tmp_path / "{00000..00009}.tar")
    with pytest.raises(NesError, match="limit"):
        find_shards(tmp_path / "{0..99999999999}.tar")
    write_shard(tmp_path / "{1..2}.tar", "its own name")
    assert texts(tmp_path / "{1..2}.tar") == ["its own name"]


def test_a_shard_of_the_same_size_has_another_version(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_shard(path := tmp_path / "disk/0.tar", "A goat.")
    (tmp_path / "links").mkdir()
    (tmp_path / "links/0.tar").symlink_to(path)
    os.utime(path, (1, 1))
    before = find_shards("disk") + find_shards("links")
    assert before == find_shards("disk") + find_shards("links") and before[0].place == str(path)
    write_shard(path, "A tram.")
    for old, new in zip(before, find_shards("disk") + find_shards("links"), strict=True):
        assert old.size == new.size and old.version != new.version


class LockedFolder(http.server.SimpleHTTPRequestHandler):
    def send_head(self):
        login = "Basic " + base64.b64encode(f"ann:{PASSWORD}".encode()).decode()
        if self.headers["Authorization"] != login and not self.path.endswith("?key=hunter2"):
            return self.send_error(401)
        if not self.headers["Range"]:
            return super().send_head()
        first, last = map(int, self.headers["Range"].removeprefix("bytes=").split("-"))
        part = Path(self.translate_path(self.path)).read_bytes()[first : last + 1]
        self.send_response(206)
        self.send_header("Content-Length", str(len(part)))
        self.end_headers()
        return io.BytesIO(part)

    def log_message(self, *_):
        pass


@pytest.fixture
def served(tmp_path):
    for name in ("train-0", "train-1", "test-0"):
        write_shard(tmp_path / "shards" / f"{name}.tar", name)
    write_shard(tmp_path / "table.parquet", "table")
    with zipfile.ZipFile(tmp_path / "all.zip", "w") as archive:
        archive.write(tmp_path / "shards/test-0.tar", "0.tar")
    return tmp_path


@pytest.fixture
def http_host(served):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(LockedFolder, directory=served)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.fixture
def ftp_host(served):
    (users := DummyAuthorizer()).add_user("ann", PASSWORD, str(served))
    server = FTPServer(
        ("127.0.0.1", 0), type("Handler", (FTPHandler,), {"authorizer": users, "auth_failed_timeout": 0})
    )
    stop = threading.Event()

    def serve():
        while not stop.is_set():
            server.ioloop.loop(0.01, blocking=False)
        server.close_all()

    (thread := threading.Thread(target=serve, daemon=True)).start()
    yield f"127.0.0.1:{server.address[1]}"
    stop.set()
    thread.join()


@pytest.mark.parametrize("password", [PASSWORD, "hunter%2F2%40x%23y"], ids=["pasted", "escaped"])
@pytest.mark.parametrize("protocol", ["ftp", "http"])
def test_an_address_keeps_its_host_and_login_and_shows_no_password(request, served, caplog, protocol, password):
    caplog.set_level(logging.INFO)
    host = request.getfixturevalue(f"{protocol}_host")
    address = f"{protocol}://ann:{password}@{host}"
    shards = pickle.loads(pickle.dumps(find_shards(f"{address}/shards/", "train")))
    assert [shard.place for shard in shards] == [f"{protocol}://{host}/shards/train-{n}.tar" for n in (0, 1)]
    assert [row.file_name for shard in shards for row in shard.rows()] == ["train-0.tar/1.jpg", "train-1.tar/1.jpg"]
    assert texts(f"{address}/shards/train-{{0..1}}.tar") == texts(f"{address}/shards/train*") == ["train-0", "train-1"]
    assert texts(f"{address}/table.parquet") == ["table"] and texts(f"zip://*.tar::{address}/all.zip") == ["test-0"]
    os.utime(served / "shards/train-0.tar", (1e9, 1e9))
    changed, same = find_shards(f"{address}/shards", "train")
    assert changed.version != shards[0].version and same.version == shards[1].version is not None
    write_tar(served / "shards/train-1.tar", {"1.jpg": ""})
    assert texts(f"{address}/shards") == ["train-0"] and "1 rows have no caption" in caplog.text
    messages = [repr(shards), caplog.text]
    for wrong, cause in (
        (f"{address}/missing.tar", "does not exist|404"),
        (f"{address}/missing", "does not exist|404"),
        (f"{protocol}://ann:hunter3@{host}/shards", "530|401"),
        (f"s3://ann:{password}@bucket/shards", "takes no login"),
    ):
        with pytest.raises(NesError, match=cause) as error:
            texts(wrong)
        messages.append(repr(error.value))
    assert "hunter" not in json.dumps(messages)


def test_a_signed_address_shows_no_signature(http_host, served):
    shards = find_shards(f"http://{http_host}/shards/train-{{0..1}}.tar?key=hunter2")
    assert shards[0].place == f"http://{http_host}/shards/train-0.tar"
    assert [row.file_name for row in shards[0].rows()] == ["train-0.tar/1.jpg"]
    (served / "shards/train-1.tar").unlink()
    with pytest.raises(NesError, match="404") as error:
        list(shards[1].rows())
    assert "hunter" not in repr([error.value, shards])


@pytest.mark.parametrize("protocol", ["ftp", "http"])
def test_a_remote_shard_may_take_several_requests(request, served, protocol):
    photo = bytes(range(256)) * 20_000
    write_tar(served / "large.tar", {"1.jpg": photo, "2.jpg": photo, "1.txt": "A goat.", "3.jpg": "last"})
    address = f"{protocol}://ann:{PASSWORD}@{request.getfixturevalue(f'{protocol}_host')}/large.tar"
    read = [(row.photo, shard_captions(row, Source(address))) for row in find_shards(address)[0].rows()]
    assert read == [(photo, ("A goat.",)), (photo, ()), (b"last", ())]
