"""An XMP sidecar beside each photo, for photo libraries. The photo itself is never written to."""

import re
import textwrap
import zlib
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from nes_hf.data.outputs.base import Row
from nes_hf.data.outputs.sidecars import NOTE, Sidecars, note_before
from nes_hf.data.xmp import Sidecar, sidecar_path
from nes_hf.data.xmp.alternatives import Alternatives, Versions
from nes_hf.data.xmp.sidecar import ALT_TEXT, DESCRIPTION
from nes_hf.modeling.errors import NesError
from nes_hf.modeling.storage import checksum
from nes_hf.parsing.language_tags import is_english, is_same_language

LONGEST_ALT_TEXT = 250  # characters, by IPTC's standard


def alt_text_of(row: Row) -> str:
    """Return a row's caption, as short as alt text has to be."""
    by_words = textwrap.shorten(row["caption"], LONGEST_ALT_TEXT, placeholder="…")
    return row["caption"][: LONGEST_ALT_TEXT - 1] + "…" if by_words == "…" else by_words


def _tag_key(tag: str) -> str:
    return re.sub(r"\W", "", tag.casefold())


def _alternatives(sidecar: Sidecar, row: Row, earlier: Row | None, is_new: bool) -> dict[str, Alternatives]:
    """The fields' versions, with our earlier texts in other languages. Captions in English alone need none."""
    before, tag = earlier[NOTE] if earlier else {}, row.get("language", "en")
    marked = (other for name in (DESCRIPTION, ALT_TEXT) for other in sidecar.packet.in_languages(name))
    if "language" not in row and "versions" not in before and all(map(is_english, marked)):
        return {}
    fields, was = {}, (earlier or {}).get("language", "en")
    for name, ours in {
        DESCRIPTION: not before.get("own") and before.get("text"),
        ALT_TEXT: before.get("alt_text"),
    }.items():
        written = before.get("versions", {}).get(name, {})
        fields[name] = field = Alternatives(sidecar.packet, name, written)
        stays = (written if is_new else {}) | ({was: ours} if ours and (is_new or ours == field.default) else {})
        for other in (other for other in stays if not is_same_language(other, tag)):
            field.keep(other, stays[other])
    return fields


class XmpSidecars(Sidecars):
    """`photo.jpg.xmp`, with the caption, alt text and tags beside all that it or its photo held.

    A row's note also has the `alt_text` and `tags` that it added, and the tags that the user ever `removed`. If it
    made the file, it has that file's `crc`, and that of any `photo.xmp` which it `copied`. Once a sidecar has
    another language than English, the note has the `versions` that it wrote of each field, by their language.
    """

    adds_to_users_text = True  # since alt text and tags go beside it
    usual_tags = 5

    def hidden_file(self, ending: str) -> Path:
        """Return a path inside the folder."""
        return self.path / f".sidecars.xmp.{ending}"

    def target(self, file_name: str) -> Path:
        """Return the path of a photo's sidecar."""
        return sidecar_path(self.path / file_name)

    def read(self, file_names: Collection[str] = ()) -> dict[str, Row]:
        """Return what the sidecars of these photos say, where they have a caption."""
        rows = {}
        for name in file_names:
            with suppress(NesError):  # `mend` names it
                if self.target(name).exists() and (sidecar := Sidecar.open(self.path / name)).caption:
                    rows[name] = {"caption": sidecar.caption, "alt_text": sidecar.alt_text, "tags": sidecar.tags}
        return rows

    def is_as_written(self, present: Row | None, row: Row) -> bool:
        """Return whether the sidecar has the text that the row left there, and the alt text and tags that it added."""
        if not super().is_as_written(present, row):
            return False
        note, found = row[NOTE], present or {"alt_text": "", "tags": ()}
        return note.get("alt_text") in (None, found["alt_text"]) and set(note.get("tags", ())) <= set(found["tags"])

    def given_up(self, present: Row, row: Row) -> Row:
        """Give up the description. Alt text and tags that the user edited stay theirs."""
        note = super().given_up(present, row)[NOTE]
        alt_text = present["alt_text"] if present["alt_text"] == note.get("alt_text") else None
        tags = [tag for tag in note.get("tags", ()) if tag in present["tags"]]
        return row | {NOTE: note | {"alt_text": alt_text, "tags": tags}}

    def _is_untouched(self, file_name: str, row: Row | None) -> bool:
        """Whether nes-hf made the sidecar, and nothing has written to it since."""
        crc = row and row[NOTE].get("crc")
        return crc is not None and self.target(file_name).is_file() and crc == checksum(self.target(file_name))

    def _copied(self, file_name: str) -> list[int]:
        others = ((self.path / file_name).with_suffix(ending) for ending in (".xmp", ".XMP"))
        return [checksum(path) for path in others if path.is_file()]

    def _settle(self, fields: dict[str, Alternatives], row: Row, note: Row, sidecar: Sidecar) -> dict[str, Versions]:
        """Give the caption and the alt text their language."""
        tag, replaces, is_held_back = row.get("language", "en"), self.existing == "replace", row.get("review")
        for text in fields[DESCRIPTION].theirs(tag).values() if replaces and not is_held_back else ():
            self.keep_replaced(row["file_name"], text)
        caption, alt_text = ("", "") if is_held_back else (row["caption"], alt_text_of(row))
        return {
            DESCRIPTION: fields[DESCRIPTION].settle(tag, caption, note["own"], replaces),
            ALT_TEXT: fields[ALT_TEXT].settle(tag, alt_text, "" if "alt_text" in note else sidecar.alt_text),
        }

    def compose(self, row: Row, earlier: Row | None, takes_back: bool) -> Row:
        """Put the row's caption, alt text and tags in place of the earlier row's. Anyone else's always stay."""
        name, before = row["file_name"], earlier[NOTE] if earlier else {}
        exists = self.target(name).exists()
        # A sidecar that is ours alone starts again from the photo, whose own metadata may have changed.
        is_new = not exists or (takes_back and self._is_untouched(name, earlier))
        sidecar = (Sidecar.new if is_new else Sidecar.open)(self.path / name)
        needs_held = takes_back and (is_new or before.get("gives_way") or row.get("review"))
        held = (sidecar if is_new else Sidecar.new(self.path / name)).caption if needs_held else ""
        note = self._note(row, note_before(sidecar.caption, earlier, takes_back), held, is_new and takes_back)
        had = earlier.get("tags", ()) if earlier and not (is_new or earlier.get("review")) else ()
        note["removed"] = sorted({*before.get("removed", ()), *map(_tag_key, had)} - set(map(_tag_key, sidecar.tags)))
        if row.get("review") and is_new:
            self._composed[name] = None
            return row | {NOTE: note | {"text": ""}}
        fields = _alternatives(sidecar, row, earlier, is_new)
        if note["text"] != sidecar.caption:
            sidecar.set_caption(note["text"])
        if not is_new:
            sidecar.remove_tags(before.get("tags", ()))
        if sidecar.alt_text in ("", None if is_new else before.get("alt_text")):
            sidecar.set_alt_text("" if row.get("review") else alt_text_of(row))
            note["alt_text"] = sidecar.alt_text
        note |= {"versions": self._settle(fields, row, note, sidecar)} if fields else {}
        tags = () if row.get("review") else row.get("tags", ())
        note["tags"] = sidecar.add_tags(tag for tag in tags if _tag_key(tag) not in note["removed"])
        if earlier or not row.get("review"):
            self._composed[name] = content = sidecar.to_bytes()
            note |= {"crc": zlib.crc32(content), "copied": self._copied(name)} if is_new else {}
        return row | {NOTE: note | {"text": sidecar.caption}}

    def mend(self, file_name: str, row: Row | None) -> tuple[Row | None, bool]:
        """Give a sidecar of version 0.2.0 what it hides, and notice a `photo.xmp` that has changed."""
        photo, target = self.path / file_name, self.target(file_name)
        if not target.exists():
            return row, False
        if self._is_untouched(file_name, row):
            return row, row is not None and row[NOTE]["copied"] != self._copied(file_name)
        sidecar, note = Sidecar.open(photo), dict(row[NOTE]) if row else {}
        is_bare = sidecar.is_bare
        if not (note.pop("may_hide", False) or is_bare):
            return row, False
        hidden = Sidecar.new(photo)
        # One that an application began from the photo shares something with it, and lacks what the user took out.
        shares = {sidecar.caption, *sidecar.tags} & {hidden.caption, *hidden.tags} - {"", *note.get("old_tags", ())}
        may_hide = is_bare or not shares
        is_ours = sidecar.caption == note.get("text", sidecar.alt_text) and not note.get("own")
        added = note.get("alt_text"), set(note.get("old_tags", ()))
        is_ours_alone = is_bare and is_ours and added == (sidecar.alt_text, set(sidecar.tags))
        restores = may_hide and is_ours and note.get("how") != "replace" and hidden.caption not in ("", sidecar.caption)
        if restores:
            sidecar.set_caption(hidden.caption)
            note |= {"text": sidecar.caption, "own": sidecar.caption}
        if may_hide and (sidecar.fill_in(hidden) or restores):
            self._save(file_name, sidecar.to_bytes())
        if is_bare and "old_tags" in note:
            note["tags"] = [tag for tag in note["old_tags"] if tag not in hidden.tags]
        if is_ours_alone:
            note |= {"crc": checksum(target), "copied": self._copied(file_name)}
            note |= {"replaced": hidden.caption} if note["how"] == "replace" else {}
        return row and row | {NOTE: note}, restores and self.existing != "skip"
