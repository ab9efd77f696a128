"""Many photos in shards, in one process and on Ray."""

import io
import tarfile
import tempfile
from pathlib import Path
from typing import Any

from common import Inputs, run_python

from nes_hf.data.outputs.parquet_table import read_parquet
from nes_hf.modeling.photos import load_photo

TINY_MODEL = Path(__file__).parents[1] / "tests" / "stored" / "v1" / "checkpoint"


def write_shards(inputs: Inputs, shards: int, each: int, side: int) -> Path:
    folder, photos = Path(tempfile.mkdtemp(dir=inputs.scratch)), []
    for path in inputs.photos(min(each, 100)):
        load_photo(path).resize((side, side)).save(content := io.BytesIO(), "JPEG")
        photos.append(content.getvalue())
    for shard in range(shards):
        with tarfile.open(folder / f"{shard:05d}.tar", "w") as archive:
            for number in range(each):
                member, content = tarfile.TarInfo(f"{number}.jpg"), photos[number % len(photos)]
                member.size = len(content)
                archive.addfile(member, io.BytesIO(content))
    return folder


def seconds_per_part(folder: Path, together: int = 1) -> float:
    """From the parts' times, after each worker's first, so that start-up is left out."""
    times = sorted(path.stat().st_mtime for path in folder.glob("*.parquet"))
    return (times[-1] - times[together - 1]) / (len(times) - together)


def growth(inputs: Inputs) -> dict[str, Any]:
    """5,000 and 50,000 photos. The model is tiny, so whatever grows stands out."""
    figures = {}
    for count in (5000, 50_000):
        folder, output = write_shards(inputs, count // 500, 500, 32), inputs.scratch / f"parts{count}"
        options = ("--model", TINY_MODEL, "--output", output, "--num-beams=1", "--max-new-tokens=2")
        run = run_python("-m", "nes_hf", "caption", folder, *options)
        figures[str(count)] = run._asdict() | {"ms_per_photo": 1000 * seconds_per_part(output) / 500}
    return figures


def ray_workers(inputs: Inputs) -> dict[str, Any]:
    """The starter on one worker and on two, each with one thread."""
    rates, rows = {}, []
    for workers in (1, 2):
        folder, output = write_shards(inputs, 4 * workers, 32, 256), inputs.scratch / f"ray{workers}"
        code = f"import os, sys, nes_hf.cli; os.sched_setaffinity(0, range({workers})); sys.exit(nes_hf.cli.main())"
        run_python("-c", code, "caption", folder, "--output", output, "--ray=local", f"--workers={workers}")
        rates[str(workers)] = 32 / seconds_per_part(output, workers)
        rows.append(read_parquet(output / "00000.tar.parquet"))
    return {"photos_per_second": rates, "times_one_worker": rates["2"] / rates["1"], "same_rows": rows[0] == rows[1]}
