"""What is read of a source with splits when no split is named."""

import json
from unicodedata import normalize

import datasets
import openpyxl
import pandas as pd
import pytest
from test_shard_reading import write_shard, write_tar

from nes_hf import NesError
from nes_hf.counterfactual.grounding import read_subjects
from nes_hf.counterfactual.phrases import occurrences
from nes_hf.data.captions import Source, load_captions, read_captions

TABLES = ["csv", "jsonl", "json", "xlsx", "parquet", "tar"]
FOLDERS = ["shards", "tables", "photos", "dataset"]


def build(folder, kind, marks, column="split"):
    """A source with one caption for each mark, which is the mark."""
    path, rows = folder / f"source.{kind}", [{"caption": mark or "blank", column: mark} for mark in marks]
    if kind in FOLDERS:
        for mark in marks:
            table = pd.DataFrame({"caption": [mark]})
            (inner := path / {"tables": "", "dataset": "data"}.get(kind, mark)).mkdir(parents=True, exist_ok=True)
            if kind == "shards":
                write_shard(inner / "0.tar", mark)
            elif kind == "photos":
                (inner / "a.jpg").write_bytes(b"photo")
                (inner / "a.txt").write_text(mark)
            else:
                table.to_parquet(inner / f"{mark}-00000-of-00001.parquet")
    elif kind == "tar":
        members = [{f"{n}.jpg": "photo", f"{n}.json": json.dumps(row)} for n, row in enumerate(rows)]
        write_tar(path, {name: content for pair in members for name, content in pair.items()})
    elif kind in ("json", "jsonl"):
        pd.DataFrame(rows).to_json(path, orient="records", lines=kind == "jsonl")
    else:
        getattr(pd.DataFrame(rows), "to_" + kind.replace("xlsx", "excel"))(path, index=False)
    return str(path)


def texts(name, usual="train", split=None):
    return sorted(caption.text for caption in read_captions(Source(str(name), split=split), usual))


@pytest.mark.parametrize("kind", TABLES + FOLDERS)
def test_the_usual_split_is_read_alone(tmp_path, caplog, kind):
    source = build(tmp_path, kind, ["test", "train", "val"])
    assert texts(source, "all") == texts(source, split="all") == ["test", "train", "val"]
    assert "only its split" not in caplog.text
    assert texts(source) == ["train"] and caplog.text.count("only its split 'train' is read") == 1
    assert texts(source, "test") == ["test"]
    assert [row["caption"] for row in load_captions(source, streaming=True)] == ["train"]


@pytest.mark.parametrize("kind", TABLES + FOLDERS)
def test_several_splits_without_the_usual_one_are_refused_before_the_first_row(tmp_path, kind):
    with pytest.raises(NesError, match=r"no split 'train'.*test, val"):
        load_captions(build(tmp_path, kind, ["test", "val"]), streaming=True)


@pytest.mark.parametrize("kind", TABLES + FOLDERS)
def test_a_lone_split_is_read_whole(tmp_path, caplog, kind):
    source = build(tmp_path, kind, ["val"])
    assert texts(source) == texts(source, "test") == ["val"] and "only its split" not in caplog.text


@pytest.mark.parametrize("kind", ["csv", "tar"])
@pytest.mark.parametrize(
    ("marks", "read"),
    [
        (["garden", "kitchen"], ["garden", "kitchen"]),
        (["boat", "bus", "train"], ["boat", "bus", "train"]),
        (["holdout", "train"], ["train"]),
        (["Testing", "Training", ""], ["Training"]),
        (["val2014", "train2014"], ["train2014"]),
    ],
)
def test_a_set_column_is_a_split_only_if_it_names_splits(tmp_path, kind, marks, read):
    assert texts(build(tmp_path, kind, marks, "Set")) == read


def test_marks_in_later_rows_and_in_a_second_column_count(tmp_path):
    (path := tmp_path / "a.jsonl").write_text('{"caption": "a"}\n{"caption": "b", "split": "test"}\n')
    assert (texts(path), texts(path, "test")) == (["a"], ["b"])
    (path := tmp_path / "a.csv").write_text("caption,set,partition\na,kitchen,train\nb,garden,test\n")
    assert (texts(path), texts(path, "test")) == (["a"], ["b"])


def test_all_as_the_usual_split_reads_every_sheet_and_a_hub_datasets_train_split(tmp_path, monkeypatch):
    book, streams = openpyxl.Workbook(), datasets.IterableDatasetDict()
    for split in ("train", "test"):
        streams[split] = datasets.Dataset.from_list([{"caption": split}]).to_iterable_dataset()
        sheet = book.create_sheet(split)
        sheet["A1"], sheet["A2"] = "caption", split
    book.save(tmp_path / "a.xlsx")
    monkeypatch.setattr(datasets, "load_dataset", lambda name, streaming: streams)
    assert texts("someone/photos", "all") == ["train"]
    assert texts(tmp_path / "a.xlsx", "all") == texts("someone/photos", split="all") == ["test", "train"]


def test_a_decomposed_phrase_is_found_in_its_caption(tmp_path):
    row = {"caption": normalize("NFD", "A crêpe on a plate."), "phrases": [normalize("NFD", "crêpe")]}
    (tmp_path / "a.jsonl").write_text(json.dumps(row))
    (sentence,) = read_subjects(Source(str(tmp_path / "a.jsonl")), None)[0].sentences
    assert len(occurrences(sentence.caption, sentence.phrases[0].text)) == 1


def test_a_sources_repr_shows_no_login():
    shown = repr(Source("https://ann:hunter2@localhost/0.tar?key=hunter3", split="test"))
    assert shown == "Source('https://localhost/0.tar', column=None, encoding='utf-8', split='test')"
