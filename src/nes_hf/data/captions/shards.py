"""The captions that shards hold for their photos."""

from collections.abc import Iterator
from typing import Any

from nes_hf.data.captions.records import Fail, Source, captions_of, has_captions
from nes_hf.data.photo_shards import ShardRow, find_shards
from nes_hf.data.tables import Record
from nes_hf.data.text_files import decode, parse_json
from nes_hf.modeling.errors import NesError


def _member_columns(members: dict[str, bytes], source: Source, photo: str) -> dict[str, Any]:
    """A tar's .txt member is its column `caption`, and its .json member holds the others."""
    content = members.get(".txt", b"") if {"caption", "txt"} & set(source.columns) else b""
    if text := decode(content, source.encoding, f"The .txt member of {photo}").strip():
        return {source.caption_column: text}
    where = f"The .json member of {photo}"
    columns = parse_json(decode(members.get(".json", b""), source.encoding, where) or "{}", where)
    if not isinstance(columns, dict):
        raise NesError(f"{where} is not a JSON object.")
    return columns


def shard_captions(row: ShardRow, source: Source) -> tuple[str, ...]:
    """Return the captions that a shard holds for one of its photos, which may be none, or refuse unusable ones."""

    def captions_in(members: dict[str, bytes]) -> tuple[str, ...]:
        columns = _member_columns(members, source, row.file_name) if members else row.columns
        if not has_captions(columns, source):
            return ()
        return tuple(caption.text for caption in captions_of(columns, source, row.file_name) if caption.text)

    # A plain `tar cf` packs files in no order, so a photo's caption need not lie next to it.
    return captions_in(row.members) or captions_in(row.find_members())


def shard_records(source: Source, usual: str, fail: Fail) -> Iterator[Record]:
    """Yield a record for each photo. A bad member costs only itself, and a damaged shard only the rest of itself."""
    for shard in find_shards(source.name, source.split, usual):
        try:
            for row in shard.rows(with_photos=False):
                try:
                    texts = list(shard_captions(row, source)) or ""
                except NesError as error:
                    fail(row.file_name, str(error))
                else:
                    yield row.file_name, {"file_name": row.file_name, source.caption_column: texts}
        except NesError as error:
            fail(shard.name, str(error))
