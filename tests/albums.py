"""A folder of photos and an output of their captions, handled as a user would."""

import csv
import io
import json
import random
import shutil

from PIL import Image

import nes_hf
from nes_hf.captioning.jobs import CaptionJob
from nes_hf.data.outputs.parquet_table import read_parquet, read_types, write_parquet
from nes_hf.data.xmp import Packet

FORMATS = {"jsonl": "out.jsonl", "csv": "out.csv", "coco": "out.json", "metadata": "in/metadata.jsonl", "txt": None}
FORMATS |= {"xmp": None, "parquet": "out.parquet", "parts": "out"}


def padded_photo(padding):
    Image.new("RGB", (4, 4)).save(buffer := io.BytesIO(), "PNG")
    return buffer.getvalue() + bytes(padding)


def caption_by_size(monkeypatch):
    """Caption each photo with its size in bytes, by no model."""

    def batches(job, photos, fail, batch_size):
        for photo in photos:
            content = photo.photo if isinstance(photo.photo, bytes) else photo.photo.read_bytes()
            row = {"file_name": photo.file_name, "caption": f"Photo {len(content)}."}
            row |= {"entities": [], "rejected_entities": []} | ({"confidence": 0.5} if job.min_confidence else {})
            yield [job._finished(row | ({"tags": [f"tag {job.prefix}"]} if job.options.get("tags") else {}))]

    monkeypatch.setattr(CaptionJob, "batches", batches)
    monkeypatch.setattr(CaptionJob, "identity", lambda job: {"set of options": json.dumps(job.choices)})


class Album:
    """A folder of photos and one output of their captions, as its user handles them."""

    def __init__(self, root, format, checkpoint, photos, count=5):
        self.folder, self.format, self.checkpoint, self.photos = root / "in", format, checkpoint, photos
        self.path = FORMATS[format] and root / FORMATS[format]
        self.folder.mkdir()
        for number in range(count):
            self.put(f"{number}.png", number)

    def put(self, name, number):
        shutil.copy(self.photos[number], self.folder / name)

    def caption(self, **options):
        format = None if self.format == "parts" else self.format
        return nes_hf.caption_photos(
            self.folder, self.checkpoint, self.path, format=format, batch_size=2, num_beams=1, **options
        )

    def rows(self):
        if self.format == "txt":
            return [
                {"file_name": f"{path.stem}.png", "caption": path.read_text().strip()}
                for path in sorted(self.folder.glob("*.txt"))
            ]
        if self.format == "xmp":
            found = ((path.stem, Packet(path).values("dc:description")) for path in sorted(self.folder.glob("*.xmp")))
            return [{"file_name": name, "caption": texts[0]} for name, texts in found if texts]
        if self.format == "parquet":
            return read_parquet(self.path) if self.path.exists() else []
        if self.format == "parts":
            return [row for part in sorted(self.path.glob("*.parquet")) for row in read_parquet(part)]
        text = self.path.read_text("utf-8-sig") if self.path.exists() else ""
        if self.format == "csv":
            separator = next(mark for mark in ",;\t" if mark in text[:25] or not text)
            return list(csv.DictReader(io.StringIO(text), delimiter=separator))
        return (
            json.loads(text or "[]")
            if self.format == "coco"
            else [json.loads(line) for line in text.split("\n") if line]
        )

    def captions(self):
        rows = self.rows()
        assert len({row["file_name"] for row in rows}) == len(rows), "a row is doubled"
        return {row["file_name"]: row["caption"] for row in rows}

    def save(self, rows, draw):
        """As some editor would: its own line ends, byte-order mark, separator and order of columns."""
        end = draw.choice(["\n", "\r\n"])
        if self.format == "txt":
            for name in self.captions().keys() - {row["file_name"] for row in rows}:
                (self.folder / name).with_suffix(".txt").unlink()
            for row in rows:
                if self.captions().get(row["file_name"]) != row["caption"]:
                    (self.folder / row["file_name"]).with_suffix(".txt").write_text(row["caption"])
            return
        if self.format == "xmp":
            wanted = dict.fromkeys(self.captions(), "") | {row["file_name"]: row["caption"] for row in rows}
            for name, caption in wanted.items():
                (packet := Packet(self.folder / f"{name}.xmp")).set_text("dc:description", caption)
                (self.folder / f"{name}.xmp").write_bytes(packet.to_bytes())
            return
        if self.format == "parquet":
            return write_parquet(self.path, rows)
        if self.format == "parts":
            for part in self.path.glob("*.parquet"):
                names = {row["file_name"] for row in read_parquet(part)}
                write_parquet(part, [row for row in rows if row["file_name"] in names], list(read_types(part)))
            return
        if self.format == "csv":
            columns, separator = list(dict.fromkeys(name for row in rows for name in row)), draw.choice(",,;\t")
            writer = csv.DictWriter(
                buffer := io.StringIO(),
                draw.choice([columns, columns[::-1]]),
                delimiter=separator,
                lineterminator=end,
            )
            writer.writeheader()
            writer.writerows(rows)
            text = buffer.getvalue()
        elif self.format == "coco":
            text = json.dumps(rows, indent=1) + end
        else:
            text = "".join(json.dumps(row, sort_keys=draw.random() < 0.5) + end for row in rows)
        self.path.write_bytes(draw.choice([text, text.removesuffix(end)]).encode(draw.choice(["utf-8", "utf-8-sig"])))

    def edit(self, name, caption, draw=None):
        others = [row for row in self.rows() if row["file_name"] != name]
        row = next((row for row in self.rows() if row["file_name"] == name), {"file_name": name})
        self.save([*others, row | {"caption": caption}], draw or random.Random(0))
