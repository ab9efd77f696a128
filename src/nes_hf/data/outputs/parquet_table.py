"""Rows as a Parquet table, whose columns have the same types in every file."""

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from nes_hf.data.outputs.base import Output, Row, encode_text, keyed
from nes_hf.modeling.errors import NesError, loading
from nes_hf.modeling.storage import replacing


def _column_types() -> dict[str, Any]:
    import pyarrow as pa

    text, number = pa.string(), pa.float64()
    types = dict.fromkeys(("file_name", "caption"), text) | {"confidence": number}
    types |= dict.fromkeys(("entities", "rejected_entities", "retrieved_captions", "tags", "doubtful"), pa.list_(text))
    types |= dict.fromkeys(("entity_scores", "noun_confidence", "attribute_confidence"), pa.map_(text, number))
    types["verified"] = pa.list_(pa.struct({"noun": text, "score": number, "boxes": pa.list_(pa.list_(number))}))
    types["taught_names"] = pa.list_(pa.struct({"name": text, "parent": text, "confidence": number}))
    return types | dict.fromkeys(("truncated", "review"), pa.bool_())


def write_parquet(path: Path, rows: Sequence[Row]) -> None:
    """Write rows, whole or not at all."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    names = dict.fromkeys(["file_name", "caption", *(name for row in rows for name in row)])
    names, types = names | dict.fromkeys(["truncated"] * ("entities" in names)), _column_types()
    rows = [row | {"file_name": encode_text(row["file_name"]).decode()} for row in rows]
    columns = {name: pa.array([row.get(name) for row in rows], types.get(name)) for name in names}
    with replacing(path) as draft:
        pq.write_table(pa.table(columns), draft)


def read_parquet(path: Path) -> list[Row]:
    """Return a table's rows, without their empty cells."""
    import pyarrow.parquet as pq

    with loading(str(path)):
        rows = pq.read_table(path).to_pylist(maps_as_pydicts="lossy")
    return [{name: value for name, value in row.items() if value is not None} for row in rows]


class Parquet(Output):
    """One Parquet file."""

    endings = (".parquet",)
    written_whole = True

    def _load(self) -> list[Row]:
        if not self.path.exists():
            return []
        if not self.hidden_file("settings").exists():
            raise self._unreadable("nothing notes how it was made")
        try:
            return read_parquet(self.path)
        except NesError as error:
            raise self._unreadable(str(error)) from None

    def key(self, file_name: str) -> str:
        """Return a file name as valid Unicode."""
        return encode_text(file_name).decode()

    def as_stored(self, row: Row) -> Row:
        """Return a row as `read` gives it back."""
        return row | {"file_name": self.key(row["file_name"])}

    def read(self, file_names: Collection[str] = ()) -> dict[str, Row]:
        """Return the rows by key."""
        return keyed((row.get("file_name"), row) for row in self._load())

    def add(self, rows: Sequence[Row]) -> None:
        """Write the table again, with these rows at its end."""
        write_parquet(self.path, [*self._load(), *rows])

    def remove(self, keys: Collection[str]) -> None:
        """Write the table again, without these photos' rows."""
        write_parquet(self.path, [row for row in self._load() if row.get("file_name") not in keys])
