"""The one error that users are meant to read, and the two places where libraries' errors become it."""

import importlib
import os
import re
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_TOKEN = re.compile(r"\bhf_[A-Za-z0-9]{20,}|(?<=[-_]token[ =])\S+")
_ADDRESS = re.compile(r"(?<![\w+.-])[\w+.-]{2,}:/\S*[^\s.,:;'\")]")
_WORD = re.compile(r"\w+")
_LINK = re.compile(r"(::(?=[\w+.-]+:[/:]))")
_URL = re.compile(r"([\w+.:-]{2,}?://?)(.*)", re.DOTALL)  # pathlib leaves one slash of the two
_QUERY = re.compile(r"^([^/]*/[^?]*)\?[\w.~%-]+=.*", re.DOTALL)  # any other question mark may be a glob's
# People paste passwords unescaped, so after `user:` the login runs to the last @ that a host and a path follow.
_LOGIN = re.compile(r"^(?:[^/:\[]*:(?!\d+/|:).*@(?=[^/@]+/)|[^/]*@|[^/:\[]*:(?!\d+/|:).*@)", re.DOTALL)
_LOCAL = ("file:", "zip:", "tar:")
_AZURE = ("abfs", "wasb")  # container@account is no login


def without_login(address: str) -> str:
    """Return an address without the login and the query of any URL in it, and other text as it is."""

    def public_part(link: str) -> str:
        if not (url := _URL.fullmatch(link)) or link.startswith(_LOCAL):
            return link
        scheme, rest = url[1], _QUERY.sub(r"\1", url[2])
        rest = rest if scheme.startswith(_AZURE) else _LOGIN.sub("", rest)
        return scheme + (rest.partition("?")[0] if scheme.lower().startswith("http") else rest)

    return "".join(map(public_part, _LINK.split(address)))


def _without_logins(text: str) -> str:
    return _ADDRESS.sub(lambda address: without_login(address[0]), text)


def printable(text: object) -> str:
    """Return text as one line that is safe to show: control codes spelled out, tokens and passwords hidden."""
    shown = _TOKEN.sub("***", _without_logins(str(text)))
    if len(token := os.environ.get("HF_TOKEN", "").strip()) > 4:
        shown = shown.replace(token, "***")
    return _CONTROL.sub(lambda found: found[0].encode("unicode_escape").decode(), shown)


class NesError(ValueError):
    """A mistake in the input. The message names the cause and, where there is one, the cure."""

    def __str__(self) -> str:
        return printable(super().__str__())


def require(module: str, extra: str) -> Any:
    """Import an optional dependency, or name the command that installs it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise NesError(f'{module} is not installed. In the nes-hf folder, run: pip install ".[{extra}]"') from error


def reason_for(error: BaseException) -> str:
    """Return one line on why a library failed. The Hub's clients blame the connection for most failures."""
    causes = [error]
    while (cause := causes[-1].__cause__ or causes[-1].__context__) and cause not in causes:
        causes.append(cause)
    first_line = next(iter(str(error).strip().splitlines()), type(error).__name__)
    if not re.search("connect", first_line, re.IGNORECASE):
        return first_line
    for cause in causes:
        if status := getattr(getattr(cause, "response", None), "status_code", None):
            advice = "Check the name, and log in with `hf auth login` if it is private or gated."
            return f"the Hub answered {status}. {advice if status in (401, 403, 404) else 'Try again later.'}"
    if re.search("OfflineMode|outgoing traffic has been disabled", repr(causes)):
        return "it has not been downloaded, and downloads are switched off (--offline)."
    return first_line if re.search("Connect|Timeout|Proxy|Network", repr(list(map(type, causes)))) else str(causes[-1])


@contextmanager
def loading(what: str) -> Iterator[None]:
    """Shorten a loader's failure to one line that says what was being loaded."""
    try:
        yield
    except NesError:
        raise
    except Exception as error:
        # A library may quote an address whole, or a piece of the password that it took for a host or a port.
        shown, story = _without_logins(without_login(what)), "".join(traceback.format_exception(error))
        secrets = set(_WORD.findall(what.lower())) - set(_WORD.findall(shown.lower()))
        reason = _without_logins(reason_for(error))
        reason = _WORD.sub(lambda word: "***" if word[0].lower() in secrets else word[0], reason)
        is_safe = shown == what and _without_logins(story) == story
        raise NesError(f"Cannot load {shown}: {reason}") from (error if is_safe else None)
