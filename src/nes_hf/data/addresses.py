"""Listing the files in a folder or at an fsspec address, which may hold a login, braces and a `*`."""

import posixpath
import re
from base64 import b64encode
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import product
from math import prod
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, unquote, unquote_to_bytes, urlsplit

from nes_hf.modeling.errors import NesError, reason_for, without_login

MOST_NAMES = 1_000_000  # that braces may stand for
BRACES = re.compile(r"\{(\d{1,12}\.\.\d{1,12}|[^{}]*,[^{}]*)}")
_HOST_PROTOCOLS = ("ftp", "sftp", "ssh", "smb")  # whose paths leave out the host
# What the listings of S3, Google Cloud, Azure, the Hub, zip files, disks, HTTP, FTP and memory tell versions by.
_VERSION_KEYS = ("ETag", "etag", "blob_id", "CRC", "mtime", "Last-Modified", "modify", "created")

Facts = dict[str, Any]  # what fsspec knows of a file


def expand_braces(pattern: str) -> list[str]:
    """Return the names that a pattern such as `{train,test}-{000..099}.tar` stands for."""

    def choices(inside: str) -> list[str]:
        if "," in inside:
            return inside.split(",")
        ends = inside.split("..")
        first, last = sorted(map(int, ends))
        width = max(map(len, ends)) if any(end.startswith("0") and end != "0" for end in ends) else 0
        return [f"{number:0{width}d}" for number in range(first, min(last, first + MOST_NAMES) + 1)]

    parts = [choices(part) if place % 2 else [part] for place, part in enumerate(BRACES.split(pattern))]
    if prod(map(len, parts)) > MOST_NAMES:
        raise NesError(f"The braces in {pattern} stand for more than the limit of {MOST_NAMES:,} files.")
    return ["".join(chosen) for chosen in product(*parts)]


def connect(address: str) -> tuple[Any, str]:
    """Return an address's file system and its path there, which holds no login for a library's error to repeat."""
    import fsspec

    links, options = address.split("::"), dict[str, dict[str, Any]]()
    for place, link in enumerate(links):
        protocol, _, rest = link.partition("://")
        if protocol in ("s3", "s3a", "gs", "gcs") and without_login(link) != link and "@" in rest:
            raise NesError(
                f"{without_login(link)} takes no login in its address. Set its credentials in the environment."
            )
        if protocol not in ("http", "https", *_HOST_PROTOCOLS):
            continue
        links[place] = without_login(link)
        public = links[place].partition("://")[2]
        login, _, query = f"@{rest}".partition(f"@{public}")
        login = login.removeprefix("@")
        if protocol in _HOST_PROTOCOLS:
            user, _, password = login.partition(":")
            named = {"username": unquote(user), "password": unquote(password)}
            # A server drops a connection that has been idle, so none is kept for the next shard.
            options[protocol] = {key: value for key, value in named.items() if value} | {"skip_instance_cache": True}
        else:
            headers = {"Authorization": f"Basic {b64encode(unquote_to_bytes(login)).decode()}"} if login else {}
            options[protocol] = {"headers": headers, "params": parse_qsl(query[1:], keep_blank_values=True)}
    return fsspec.url_to_fs("::".join(links), **options)  # type: ignore[no-any-return]


@contextmanager
def reaching(what: str) -> Iterator[None]:
    """Shorten a file system's failure to one line. fsspec calls every failure over HTTP a missing file."""
    try:
        yield
    except NesError:
        raise
    except Exception as error:
        is_masked = isinstance(error, FileNotFoundError) and isinstance(error.__cause__, OSError)
        cause = error.__cause__ if error.__cause__ and (is_masked or hasattr(error.__cause__, "status")) else error
        if status := getattr(cause, "status", None):
            reason = f"the server answered {status}."
        elif isinstance(cause, FileNotFoundError):
            reason = f"{cause.filename or cause} does not exist."
        else:
            reason = re.sub(r"\?[\w.~%-]+=\S*", "", reason_for(cause))  # a query may be a signature
        raise NesError(f"Cannot load {what}: {reason}") from None


def _files_under(system: Any, folder: str) -> dict[str, Facts]:
    found: dict[str, Facts] = system.find(folder, detail=True)
    if not found:
        system.info(folder)  # which says why, where `find` does not
    for link in [Path(path) for path, facts in found.items() if facts.get("islink")]:
        target, top = link.resolve(), Path(folder).resolve()
        if link.is_dir() and not target.is_relative_to(top) and not top.is_relative_to(target):
            found |= system.find(str(link), detail=True)
    return found


def list_files(system: Any, root: str, endings: tuple[str, ...]) -> tuple[str, dict[str, Facts]]:
    """Return the folder that a file, a folder or a pattern lies in or is, and the facts of its files by their paths."""
    system.invalidate_cache()
    is_pattern = ("*" in root or BRACES.search(root)) and not system.exists(root)
    folder, found = root, dict[str, Facts]()
    for path in expand_braces(root) if is_pattern else [root]:
        if is_pattern and "*" in path:
            found |= system.glob(path, detail=True)
        elif path.lower().endswith(endings) and (facts := system.info(path))["type"] != "directory":
            folder, found[path] = posixpath.dirname(path), facts
        else:
            found |= _files_under(system, path)
    return posixpath.dirname(re.split(r"[*{]", root)[0]) if is_pattern else folder, found


def size_and_version(system: Any, path: str, facts: Facts) -> tuple[int, str | None]:
    """Return a file's size, and what changes with its content if the file system tells more than a size."""
    if facts.get("size") is None or facts.get("islink"):  # a web page lists only names, and a link has its own time
        facts = system.info(path) if system.exists(path) else {}
    size = facts.get("size") or 0
    return size, next((f"{size} {facts[key]}" for key in _VERSION_KEYS if facts.get(key)), None)


def place_of(system: Any, path: str, address: str) -> str:
    """Return the absolute path of a file that was listed at an address, or its own address with no login or query."""
    link, colons, chain = without_login(address).partition("::")  # the chain is the archive or store that it lies in
    protocol, host = urlsplit(link)[:2] if "://" in link else ("", "")
    whole = f"{protocol}://{host}{path}" if hasattr(system, "host") else system.unstrip_protocol(path)
    return str(whole).removeprefix("file://") + colons + chain
