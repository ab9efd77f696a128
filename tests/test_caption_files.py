import csv
import gzip
import io
import json
import random

import datasets
import openpyxl
import pytest

from nes_hf import NesError
from nes_hf.data.captions import Source, load_captions, read_captions
from nes_hf.data.photo_keys import image_key

ROWS = [("1.jpg", "A café, at night; empty."), ("2.jpg", 'A "stop" sign | red.'), ("2.jpg", "=Two dogs")]
EXPECTED = [(text, name[0]) for name, text in ROWS]
RECORDS = [{"file_name": name, "caption": text} for name, text in ROWS]


def read(path, **options):
    return [(caption.text, caption.image) for caption in read_captions(Source(str(path), **options))]


@pytest.mark.parametrize("seed", range(40))
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, seed):
    draw = random.Random(seed)
    rows = [
        [draw.choice(["file_name", "File Name", "IMAGE"]), draw.choice(["caption", "Caption ", "SENTENCE"])],
        *map(list, ROWS),
    ]
    rows = [row[::-1] for row in rows] if draw.random() < 0.5 else rows
    rows.insert(draw.randrange(5), draw.choice([[], ["", ""]]))
    rows = draw.choice([[], [["Captions"]], [["My photos, 2024"], []]]) + rows
    if seed % 4 == 0:
        book = openpyxl.Workbook()
        for row in rows:
            book.active.append(row)
        for cell in (cell for row in book.active for cell in row if cell.value):
            cell.data_type = "s"
        book.save(path := tmp_path / "table.XLSX")
    else:
        text = io.StringIO()
        csv.writer(text, delimiter=draw.choice(",;\t|"), lineterminator=draw.choice(["\n", "\r\n", "\r"])).writerows(
            rows
        )
        (path := tmp_path / draw.choice(["table.csv", "table.TSV", "table.txt"])).write_bytes(
            text.getvalue().encode(draw.choice(["utf-8", "utf-8-sig"]))
        )
    assert read(path) == EXPECTED


def test_every_format_gives_the_same_rows(tmp_path):
    images = [{"id": number, "file_name": f"{number}.jpg"} for number in (1, 2)]
    karpathy = [
        {"filename": name, "split": split, "sentences": [{"raw": text}]}
        for (name, text), split in zip([*ROWS, ROWS[0]], ["train", "restval", "train", "test"], strict=True)
    ]
    files = {
        "a.jsonl": "\n\n".join(map(json.dumps, RECORDS)),
        "coco.json": json.dumps(
            {"images": images, "annotations": [{"image_id": int(name[0]), "caption": text} for name, text in ROWS]}
        ),
        "karpathy.json": json.dumps({"images": karpathy}),
        "flickr.token.txt": "".join(f"{name}#0\t{text}\n" for name, text in ROWS),
    }
    for name, content in files.items():
        (tmp_path / name).write_text(content, encoding="utf-8-sig")
    (tmp_path / "a.jsonl.gz").write_bytes(gzip.compress(files["a.jsonl"].encode()))
    datasets.Dataset.from_list(RECORDS).to_parquet(tmp_path / "a.parquet")
    assert {path.name: read(path) for path in tmp_path.iterdir()} == dict.fromkeys(
        [*files, "a.jsonl.gz", "a.parquet"], EXPECTED
    )
    assert read(tmp_path / "karpathy.json", split="test") == EXPECTED[:1]
    assert list(load_captions(tmp_path / "a.jsonl", streaming=True)) == load_captions(tmp_path / "a.jsonl").to_list()


@pytest.mark.parametrize("name", ["sentences.txt", "sentences.csv"])
@pytest.mark.parametrize("header", ["", "Caption\n"])
def test_a_lone_column_needs_no_header_or_quotes(tmp_path, name, header):
    lines = ["A dog runs.", "A cat, a mouse, and cheese.", "A red bus."]
    (tmp_path / name).write_text(header + "\n".join(lines))
    assert [text for text, _ in read(tmp_path / name)] == lines


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", b"caption,description\nA dog.,A cat.\n", "several columns.*'caption', 'description'.*--column"),
        ("a.csv", b"en;de\nA dog.;Ein Hund.\n", "'en', 'de'.*--column"),
        ("a.csv", b'caption,id\n"A dog,1\nA cat,2\n', "quotation mark"),
        ("a.csv", b"caption,id\nA dog, barking,1\n", "line 2: 3 cells"),
        ("a.txt", "A café.".encode("cp1252"), "--encoding"),
        ("a.txt", "A dog.".encode("utf-16"), "--encoding"),
        ("a.jsonl", b'{"caption": "A dog."}\n{"caption": ', "line 2"),
        ("a.jsonl", b'{"caption": 7}', "not text"),
        ("a.jsonl.gz", gzip.compress(b'{"caption": "A dog."}\n' * 99, mtime=0)[:-9], "Cannot read"),
        ("a.xlsx", b"no workbook", "Cannot load"),
        ("a.pkl", b"", "not read"),
    ],
)
def test_what_cannot_be_read_is_named(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(NesError, match=message):
        read(tmp_path / name)


def test_the_named_flags_settle_it(tmp_path):
    (tmp_path / "a.csv").write_bytes("en;fr\nA cafe.;Un café.\n".encode("cp1252"))
    assert read(tmp_path / "a.csv", column="FR", encoding="cp1252") == [("Un café.", None)]


def test_image_keys():
    assert {
        image_key(name) for name in (42, "42", 42.0, "000000000042.JPG", "val2014/COCO_val2014_000000000042.jpg")
    } == {"42"}


def test_real_annotation_files(real_data):
    for path in (real_data / "formats").rglob("*"):
        if path.suffix in (".txt", ".csv", ".json"):
            text, image = read(path)[0]
            assert image is not None and text.startswith(("A ", "Two ")) and not set("[|#") & set(text), path
