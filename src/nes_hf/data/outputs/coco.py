"""COCO's results format."""

import json
from collections.abc import Collection, Sequence

from nes_hf.data.names import DistinctNames, image_key
from nes_hf.data.outputs.base import Output, Row
from nes_hf.modeling.storage import replacing


class CocoResults(Output):
    """One JSON list of `image_id`, `caption` and `file_name`."""

    endings = (".json",)
    written_whole = True

    def _load(self) -> list[Row]:
        try:
            rows = json.loads(self._content() or "[]")
        except (ValueError, RecursionError) as error:
            raise self._unreadable(f"it is not valid JSON: {error}") from None
        if not isinstance(rows, list) or not all(isinstance(row, dict) for row in rows):
            raise self._unreadable("it is not a list of objects")
        ours = any(list(row) == ["image_id", "caption", "file_name"] for row in rows)
        if rows and not ours and not self.hidden_file("settings").exists():
            raise self._unreadable("its rows have other keys")
        return rows

    def _save(self, rows: list[Row]) -> None:
        with replacing(self.path) as draft:
            draft.write_text(json.dumps(rows), encoding="utf-8")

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

    def add(self, rows: Sequence[Row]) -> None:
        """Write the list again, with these rows at its end."""
        results, names = self._load(), DistinctNames()
        for row in results:
            names.clash(str(row.get("file_name")))
        for row in rows:
            key = image_key(names.clash(row["file_name"]) or row["file_name"])
            image = int(key) if key.isdecimal() else key
            results.append(
                {"image_id": image, "caption": row["caption"], "file_name": row["file_name"]} | self.as_stored(row)
            )
        self._save(results)

    def remove(self, keys: Collection[str]) -> None:
        """Write the list again, without these photos' rows."""
        self._save([row for row in self._load() if row.get("file_name") not in keys])
