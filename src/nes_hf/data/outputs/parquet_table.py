"""Rows as a Parquet table, whose columns have the same types in every file."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from nes_hf.data.outputs.base import Output, Row, columns_of, encode_text, filled, keyed, spliced
from nes_hf.modeling.errors import NesError, loading
from nes_hf.modeling.storage import replacing


def column_types() -> dict[str, Any]:
    """Return the Arrow type of each key that a row may have."""
    import pyarrow as pa

    text, number = pa.string(), pa.float64()
    types = dict.fromkeys(("file_name", "caption", "mended", "caption_en"), text) | {"confidence": number}
    types |= dict.fromkeys(("entities", "rejected_entities", "retrieved_captions", "tags", "doubtful"), pa.list_(text))
    types |= dict.fromkeys(("tags_en", "unread"), pa.list_(text))
    types |= dict.fromkeys(("entity_scores", "noun_confidence", "attribute_confidence"), pa.map_(text, number))
    types["verified"] = pa.list_(pa.struct({"noun": text, "score": number, "boxes": pa.list_(pa.list_(number))}))
    types["taught_names"] = pa.list_(pa.struct({"name": text, "parent": text, "confidence": number}))
    types["sentences"] = pa.list_(pa.struct({"text": text, "confidence": number, "doubtful": pa.list_(text)}))
    return types | dict.fromkeys(("truncated", "review"), pa.bool_())


def is_our_column(name: str, kind: Any) -> bool:
    """Return whether a column has one of our names, and holds text only if ours does."""
    ours = column_types().get(name)
    return ours is not None and str(kind).endswith("string") == (str(ours) == "string")


def write_parquet(path: Path, rows: Sequence[Row], columns: Sequence[str] = (), types: Row | None = None) -> None:
    """Write rows, whole or not at all, with at least these columns. `types` are those of the user's own columns."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    types, arrays = column_types() | (types or {}), {}
    for name in dict.fromkeys([*columns, *columns_of(rows)]):
        values, kind = [row.get(name) for row in rows], types.get(name)
        try:
            if kind and pa.types.is_list(kind) and any(isinstance(value, str) for value in values):
                raise TypeError("Arrow would make a text a list of its letters")
            arrays[name] = pa.array(values, kind)
        except (TypeError, ValueError) as error:
            raise NesError(
                f"The column {name!r} of {path} holds values of another type than nes-hf writes there. "
                "Rename that column, and run the command again."
            ) from error
    with replacing(path) as draft:
        pq.write_table(pa.table(arrays), draft)


def read_types(path: Path) -> Row:
    """Return the type of each of a table's columns, without the row numbers that pandas adds."""
    import pyarrow.parquet as pq

    with loading(str(path)):
        return {field.name: field.type for field in pq.read_schema(path) if not field.name.startswith("__index_level")}


def read_parquet(path: Path) -> list[Row]:
    """Return a table's rows, without their empty cells."""
    import pyarrow.parquet as pq

    with loading(str(path)):
        rows = pq.read_table(path, columns=list(read_types(path))).to_pylist(maps_as_pydicts="lossy")
    return list(map(filled, rows))


class Parquet(Output):
    """One Parquet file."""

    endings = (".parquet",)

    def _load(self) -> list[Row]:
        if not self.path.exists():
            return []
        if not self.is_ours:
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

    def replace(self, rows: Mapping[str, Sequence[Row]]) -> None:
        """Write the table again, with these rows where their photos' rows stood."""
        new = {key: list(map(self.as_stored, own)) for key, own in rows.items()}
        whole = spliced(((row.get("file_name"), row) for row in self._load()), new)
        types = read_types(self.path) if self.path.exists() else {}
        ours = {*self.columns, *columns_of(row for own in new.values() for row in own)}
        theirs = {name: kind for name, kind in types.items() if name not in ours}
        write_parquet(self.path, whole, [*self.columns, *types], theirs)

    def add_columns(self, names: Sequence[str]) -> None:
        """Write the table again if it lacks one of these columns."""
        if self.path.exists() and not read_types(self.path).keys() >= set(names):
            self.replace({})
