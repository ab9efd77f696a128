"""Real readers and writers of photo metadata. A test that needs a missing one is skipped."""

import json
import shutil
import subprocess

import pytest


def _run(program, *arguments):
    if not shutil.which(program):
        pytest.skip(f"{program} is not on the PATH")
    return subprocess.run([program, *map(str, arguments)], capture_output=True, check=True, timeout=300).stdout


def write_tags(paths, tags):
    """Write tags into files with exiftool. A list gives a tag several values."""
    lists = {name: values if isinstance(values, list) else [values] for name, values in tags.items()}
    settings = [f"-{name}={value}" for name, values in lists.items() for value in values]
    _run("exiftool", "-overwrite_original", "-m", *settings, *paths)


def read_tags(paths, *options):
    """Return what exiftool reads from each file."""
    return json.loads(_run("exiftool", "-json", "-n", *options, *paths))


def shown_in_darktable(folder, work):
    """Return, by the stem of each photo in a folder, the XMP of what a fresh darktable exports from it."""
    (work / "out").mkdir(parents=True)
    core = ["--core", "--configdir", work, "--cachedir", work, "--library", work / "library.db", "--disable-opencl"]
    _run("darktable-cli", folder, work / "out" / "$(FILE_NAME).jpg", *core)
    exports = sorted((work / "out").glob("*.jpg"))
    return {path.stem: tags for path, tags in zip(exports, read_tags(exports, "-xmp:all"), strict=True)}
