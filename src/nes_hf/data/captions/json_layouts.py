"""Records from JSON Lines, and from the JSON layouts of COCO, nocaps, VizWiz, Karpathy, RSICD and TextCaps."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from nes_hf.data.captions.records import Source
from nes_hf.data.photo_keys import image_key
from nes_hf.data.tables import Record, column_key
from nes_hf.data.text_files import parse_json, read_json_file
from nes_hf.modeling.errors import NesError, loading

_INSTEAD = 'Give a .jsonl file with a line such as {"file_name": "a.jpg", "caption": "A dog."} for each caption'


def _as_record(value: object, where: str) -> dict[str, Any]:
    if not isinstance(value, dict | str):
        raise NesError(f"{where}: expected an object with a caption, found {str(value)[:40]}.")
    if isinstance(value, str):
        return {"caption": value}
    if isinstance(value.get("conversations"), list) and "caption" not in value:
        raise NesError(f"{where}: these are LLaVA conversations, whose answers need not be captions. {_INSTEAD}.")
    if isinstance(value.get("data"), dict) and value.keys() & {"annotations", "predictions", "completions"}:
        raise NesError(f"{where}: this is a Label Studio export. Export the project as CSV or JSON-MIN instead.")
    return value


def read_json_lines(source: Source) -> Iterator[Record]:
    """Yield the records of a JSON Lines file."""
    for number, line in enumerate(source.texts(), 1):
        if line.strip():
            where = f"{source.path}, line {number}"
            yield f"line {number}", _as_record(parse_json(line, f"{where},"), where)


def _karpathy(images: list[dict[str, Any]]) -> Iterator[Record]:
    for image in images:
        file_name = "/".join(filter(None, [image.get("filepath"), image["filename"]]))
        captions = [sentence["raw"] for sentence in image["sentences"]]
        record = {"caption": captions, "image_id": image.get("cocoid"), "file_name": file_name}
        # Karpathy's imgid only counts the images, so it is a second name for them and not their id.
        record["image_number"] = image.get("imgid")
        yield file_name, record | ({"split": image["split"]} if "split" in image else {})


def _entries(entries: list[Any], images: list[dict[str, Any]], path: Path) -> Iterator[Record]:
    by_id = {image_key(image["id"]): image for image in images}
    for number, value in enumerate(entries, 1):
        record = _as_record(value, f"{path}, entry {number}")
        image = by_id.get(image_key(record.get("image_id")), {}) if by_id else {}
        yield f"entry {number}", {key: image[key] for key in ("file_name", "domain", "split") if key in image} | record


def read_json_layout(source: Source) -> tuple[list[Record], bool]:
    """Return the records of a JSON file, and whether it is Karpathy's, whose splits are never meant together."""
    path, names = source.path, source.columns
    content = read_json_file(path, source.encoding)
    with loading(f"{path} as COCO, nocaps or Karpathy JSON"):
        if not isinstance(content, dict):
            return list(_entries(content, [], path)), False
        if "annotations" not in content and "sentences" in next(iter(content.get("images", [])), {}):
            return list(_karpathy(content["images"])), True
        keys = [key for wanted in (("annotations", *names), ("data",)) for key in content if column_key(key) in wanted]
        if keys and isinstance(content[keys[0]], list):
            return list(_entries(content[keys[0]], content.get("images", []), path)), False
        if any(isinstance(value, dict) and value.keys() & {"caption", "tags"} for value in content.values()):
            raise NesError(f"{path} is kohya metadata. {_INSTEAD}, or the folder of photos with their .txt files.")
        raise NesError(f"{path} has no list of captions. Its keys are: {', '.join(islice(content, 9))}.")
