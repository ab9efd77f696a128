"""Where captions are written: one class for each format, in one table."""

from pathlib import Path

from nes_hf.data.outputs.base import Output, Row
from nes_hf.data.outputs.coco import CocoResults
from nes_hf.data.outputs.csv_table import Csv, as_text
from nes_hf.data.outputs.json_lines import JsonLines, Metadata
from nes_hf.data.outputs.parquet_table import Parquet
from nes_hf.data.outputs.sidecars import Sidecars
from nes_hf.data.outputs.text_sidecars import TextSidecars
from nes_hf.data.outputs.xmp_sidecars import XmpSidecars
from nes_hf.modeling.errors import NesError

__all__ = [
    "OUTPUTS",
    "CocoResults",
    "Csv",
    "JsonLines",
    "Output",
    "Row",
    "Sidecars",
    "TextSidecars",
    "XmpSidecars",
    "as_text",
]

OUTPUTS: dict[str, type[Output]] = {
    "jsonl": JsonLines,
    "csv": Csv,
    "coco": CocoResults,
    "metadata": Metadata,
    "txt": TextSidecars,
    "xmp": XmpSidecars,
    "parquet": Parquet,
}


def choose_format(output: Path | None, name: str | None) -> str:
    """Return the format that was named, or else the one that the output's name or ending stands for."""
    if name is None and output is not None:
        by_ending = {ending: name for name, kind in OUTPUTS.items() for ending in kind.endings}
        if (name := by_ending.get(output.name) or by_ending.get(output.suffix.lower())) is None:
            raise NesError(f"The ending of {output} names no format. Use {', '.join(by_ending)}, or give --format.")
    if name not in (None, *OUTPUTS):
        raise NesError(f"Unknown format {name!r}. Choose from: {', '.join(OUTPUTS)}.")
    return name or "jsonl"
