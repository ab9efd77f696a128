"""A password or a signed query in a source's address is never shown or stored."""

import base64
import io
import json
import shutil
import tarfile
import threading
import traceback
from functools import partial, partialmethod
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import tiny
from fsspec.implementations.ftp import FTPFileSystem

import nes_hf
from nes_hf.modeling.errors import without_login
from nes_hf.training.arguments import split_settings

CHECKPOINT = Path(__file__).parent / "stored" / "v1" / "checkpoint"
PASSWORDS = ["sesame", "ses@ame", "ses/ame", "ses%40ame", "s@es/ame", "ses?ame", "ses#ame", "ses::ame", "ses ame"]


@pytest.mark.parametrize("password", PASSWORDS)
@pytest.mark.parametrize("chain", ["", "simplecache::", "zip://a@2x.jpg::filecache::"])
@pytest.mark.parametrize("place", ["host/a.tar", "host:21/shards/a@2x.tar", "[::1]:21/a.tar"])
def test_a_login_is_dropped(password, chain, place):
    assert without_login(f"{chain}ftp://me@work:{password}@{place}") == f"{chain}ftp://{place}"


@pytest.mark.parametrize("query", ["X-Amz-Signature=a%2Fb&x=1", "by=me@work/a&sig=a/b", "sesame"])
def test_a_query_is_dropped(query):
    assert without_login(f"tar://a.txt::https://me:x@host/a.tar?{query}") == "tar://a.txt::https://host/a.tar"


@pytest.mark.parametrize(
    "address",
    [
        "photos/who?me@home.jpg",
        "owner/name@v1",
        "hf://datasets/owner/name@v1/a.tar",
        "s3://bucket/shard-?.tar",
        "http://host:8080/set@v1/{00..99}.tar",
        "abfs://container@account.dfs.core.windows.net/a.tar",
        "zip://a@2x.jpg::/data/set@v1/a.zip",
    ],
)
def test_any_other_address_stays(address):
    assert without_login(address) == address


class Guarded(SimpleHTTPRequestHandler):
    def log_message(self, *args):
        pass

    def send_head(self):
        if self.headers.get("Authorization") == "Basic " + base64.b64encode(b"me:open@sesame/1").decode():
            return super().send_head()
        return self.send_error(401)


@pytest.fixture
def served(tmp_path_factory):
    """The address of a shard on loopback, with the login that its server asks for."""
    folder = tmp_path_factory.mktemp("served")
    with tarfile.open(folder / "a.tar", "w") as shard:
        for number, caption in enumerate(tiny.CAPTIONS[::3]):
            tiny.photo("dog", "grass", number).save(photo := io.BytesIO(), "PNG")
            for ending, content in {"png": photo.getvalue(), "txt": caption.encode()}.items():
                member = tarfile.TarInfo(f"{number}.{ending}")
                member.size = len(content)
                shard.addfile(member, io.BytesIO(content))
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Guarded, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://me:open%40sesame%2F1@127.0.0.1:{server.server_port}/a.tar"
        server.shutdown()


def holders(folder):
    return [path for path in folder.rglob("*") if path.is_file() and b"sesame" in path.read_bytes()]


def test_no_command_shows_or_stores_the_login_of_its_source(cli, served, tmp_path):
    model, tiny_run = ["--model", CHECKPOINT], ["--max-steps", 1, "--precision", "float32"]
    painter = ["--generator", tiny.write_diffusion(tmp_path / "painter"), "--size", 16, "--steps", 1]
    scored = ["--references", served, "--training-captions", served, "--allow-overlap", "--report", tmp_path / "a.html"]
    plan = {"runs": {"one": {"model": str(CHECKPOINT), "captions": served, "max_steps": 1}}}
    plan["datastores"] = {"two": {"model": str(CHECKPOINT), "captions": served}}
    (tmp_path / "plan.yaml").write_text(json.dumps(plan))
    for command in (
        ["train", *model, "--captions", served, *tiny_run, "--output-dir", tmp_path / "trained"],
        ["index", *model, "--captions", f"simplecache::{served}", "--output", tmp_path / "store"],
        ["synthesize", *model, *painter, "--captions", served, "--output", tmp_path / "drawn"],
        ["counterfactuals", *model, "--text-only", "--captions", served, "--output", tmp_path / "masked"],
        ["evaluate", "--predictions", served, served, *scored, "--output", tmp_path / "scores.json"],
        ["experiment", tmp_path / "plan.yaml", "--only", "one", "two", "--output", tmp_path / "runs"],
    ):
        status, output, messages = cli(*command, "--verbose")
        assert status == 0 and "sesame" not in output + messages, messages
    assert holders(tmp_path) == [tmp_path / "plan.yaml"]
    assert without_login(served) in (tmp_path / "trained" / "README.md").read_text()


def test_no_failure_shows_a_login(cli, served, tmp_path, monkeypatch):
    # The server never greets an FTP client, which would wait 30 seconds for that.
    monkeypatch.setattr(FTPFileSystem, "__init__", partialmethod(FTPFileSystem.__init__, timeout=0.2))
    place = served.rpartition("@")[2]
    for address in (
        f"http://me:sesame@{place}",
        f"http://me:open@sesame@{place}",
        f"ftp://me:sesame/1@{place}",
        f"http://{place}?signature=sesame",
        f"zip://a.tar::http://me:sesame@{place}",
    ):
        for flags in (["--captions", address], ["--captions", served, "--terms", address]):
            status, _, messages = cli("index", "--model", CHECKPOINT, *flags, "--output", tmp_path, "--verbose")
            assert status == 2 and "sesame" not in messages and "127.0.0.1" in messages, messages
        with pytest.raises(nes_hf.NesError) as raised:
            nes_hf.index(address, tmp_path, CHECKPOINT)
        assert "sesame" not in "".join(traceback.format_exception(raised.value))


def test_trackers_get_no_login(tmp_path):
    _, arguments = split_settings({"captions": "ftp://me:sesame@host/a.tar", "output_dir": str(tmp_path)})
    assert json.loads(arguments.to_json_string())["captions"] == "ftp://host/a.tar"


def test_exporting_leaves_out_a_login_that_was_stored(cli, tmp_path):
    old, address = shutil.copytree(CHECKPOINT, tmp_path / "old"), "https://me:sesame@host/a.tar?key=sesame"
    for name in ("history.json", "README.md"):
        (old / name).write_text((old / name).read_text().replace("captions.txt", address))
    assert len(holders(old)) == 2
    status, _, messages = cli("export", "--model", old, "--output", tmp_path / "new")
    assert status == 0 and "Revoke" in messages and holders(tmp_path / "new") == []
    assert "`https://host/a.tar`" in (tmp_path / "new" / "README.md").read_text()
