"""COCO's results format."""

import json
from collections.abc import Collection, Mapping, Sequence

from nes_hf.data.outputs.base import Output, Row, keyed, spliced
from nes_hf.data.photo_keys import DistinctNames, image_key
from nes_hf.modeling.storage import replacing


def _image_id(file_name: str, names: DistinctNames) -> int | str:
    key = image_key(names.clash(file_name) or file_name)
    return int(key) if key.isdecimal() else key


class CocoResults(Output):
    """One JSON list of `image_id`, `caption` and `file_name`."""

    endings = (".json",)
    _by_id: Mapping[str, str] = {}  # the photos that it was last read for

    def _load(self) -> list[Row]:
        try:
            rows = json.loads(self._content() or "[]")
        except (ValueError, RecursionError) as error:
            raise self._unreadable(f"it is not valid JSON: {error}") from None
        if not isinstance(rows, list) or not all(isinstance(row, dict) for row in rows):
            raise self._unreadable("it is not a list of objects")
        ours = any(list(row) == ["image_id", "caption", "file_name"] for row in rows)
        if rows and not ours and not self.is_ours:
            raise self._unreadable("its rows have other keys")
        return rows

    def as_stored(self, row: Row) -> Row:
        """Return the row's caption, and any tags and marks."""
        return {name: row[name] for name in ("caption", "tags", "truncated", "review") if name in row}

    def _key(self, row: Row) -> str:
        """A row that has only an id is of the photo with that id."""
        image = str(row.get("image_id"))
        return str(row.get("file_name") or self._by_id.get(image) or self._by_id.get(image_key(image), image))

    def read(self, file_names: Collection[str] = ()) -> dict[str, Row]:
        """Return each row without its names."""
        names = DistinctNames()
        self._by_id = {str(_image_id(name, names)): name for name in file_names}
        return keyed(
            (self._key(row), {name: value for name, value in row.items() if name not in ("image_id", "file_name")})
            for row in self._load()
        )

    def replace(self, rows: Mapping[str, Sequence[Row]]) -> None:
        """Write the list again. A photo keeps the id that it has."""
        results, names = [(self._key(row), row) for row in self._load()], DistinctNames()
        ids = {key: row.get("image_id") for key, row in results}
        for name in ids:
            names.clash(name)

        def result(row: Row) -> Row:
            image = ids.get(name := row["file_name"], _image_id(name, names))
            return {"image_id": image, "caption": row["caption"], "file_name": name} | self.as_stored(row)

        new = {key: list(map(result, own)) for key, own in rows.items()}
        with replacing(self.path) as draft:
            draft.write_text(json.dumps(spliced(results, new)), "utf-8")
