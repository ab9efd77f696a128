"""COCO's results format."""

import json
from collections.abc import Collection, Mapping, Sequence

from nes_hf.data.outputs.base import Output, Row, spliced
from nes_hf.data.photo_keys import DistinctNames, image_key
from nes_hf.modeling.storage import replacing


class CocoResults(Output):
    """One JSON list of `image_id`, `caption` and `file_name`."""

    endings = (".json",)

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

    def read(self, file_names: Collection[str] = ()) -> dict[str, Row]:
        """Return each row without its names. One that has only an id is of the photo with that id."""
        rows: dict[str, Row] = {}
        by_id = {image_key(name): name for name in file_names}
        for row in self._load():
            key = str(row.get("file_name") or by_id.get(image_key(row.get("image_id")), row.get("image_id")))
            values = {name: value for name, value in row.items() if name not in ("image_id", "file_name")}
            rows[key] = {"rows": [rows[key], values]} if key in rows else values
        return rows

    def replace(self, rows: Mapping[str, Sequence[Row]]) -> None:
        """Write the list again. A photo keeps the id that it has."""
        results, names = self._load(), DistinctNames()
        ids = {row.get("file_name"): row.get("image_id") for row in results}
        for name in ids:
            names.clash(str(name))

        def result(row: Row) -> Row:
            key = image_key(names.clash(name := row["file_name"]) or name)
            image = ids.get(name, int(key) if key.isdecimal() else key)
            return {"image_id": image, "caption": row["caption"], "file_name": name} | self.as_stored(row)

        new = {key: list(map(result, own)) for key, own in rows.items()}
        with replacing(self.path) as draft:
            draft.write_text(json.dumps(spliced(((row.get("file_name"), row) for row in results), new)), "utf-8")
