"""Files in the shapes that users' tools save: each gives the right value, or a message that names the cause."""

import json
from unicodedata import normalize

import datasets
import openpyxl
import pytest
from PIL import Image

import nes_hf
from nes_hf.data.captions import Source, read_captions
from nes_hf.data.instances import read_instances
from nes_hf.data.pairs import read_pairs
from nes_hf.evaluation.benchmark import Benchmark
from nes_hf.training.arguments import merge_settings

TEXTS = ["A goat climbs a grey rock.", "Two swans drift on a pond.", "A tram, wet with rain, stops."]
NAMES = ["a.jpg", "b.jpg", "c.jpg"]
PAIRS = list(zip(NAMES, TEXTS, strict=True))


def texts(path, **options):
    return [caption.text for caption in read_captions(Source(str(path), **options))]


@pytest.fixture
def write(tmp_path):
    def write(name, content):
        (path := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        if not isinstance(content, str):
            content = "\n".join(map(json.dumps, content)) if name.endswith(".jsonl") else json.dumps(content)
        path.write_text(content, encoding="utf-8")
        return path

    return write


def lines(template):
    return "".join(template.format(name=name, text=text) + "\n" for name, text in PAIRS)


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("a.tsv", 'caption\tid\n" open\t1\nplain\t2\n12 inches "\t3\n', ['" open', "plain", '12 inches "']),
        ("a.tsv", 'id\tcaption\n1\t"Stop" sign\n2\tA bus\n', ['"Stop" sign', "A bus"]),
        ("a.tsv", lines("{text}\thttps://example.com/{name}?size=2"), TEXTS),
        ("a.csv", lines("{name},{text}"), TEXTS),
        ("a.txt", lines("{name}\t{text}"), TEXTS),
        ("a.csv", "a.jpg,A goat.\nb.jpg,Text\nc.jpg,A tram.\n", ["A goat.", "Text", "A tram."]),
        ("a.csv", "A goat.\nDescription\nA tram.\n", ["A goat.", "Description", "A tram."]),
        ("a.csv", "caption\nText\nA tram.\n", ["Text", "A tram."]),
        ("a.txt", "A goat.\nText\nA tram.\n", ["A goat.", "Text", "A tram."]),
        ("a.txt", "caption\tsource\n" + lines("{text}\tweb"), TEXTS),
        ("a.txt", "Prompt\n" + lines("{text}"), TEXTS),
        ("a.txt", "My photos\n\nCaptions\n" + lines("{text}"), TEXTS),
        ("a.csv", f'id,captions\n1,"{TEXTS}"\n', TEXTS),
        ("a.csv", 'id,captions\n1,"[\'A goat.\'\n ""A swan\'s nest.""]"\n', ["A goat.", "A swan's nest."]),
        (
            "a.json",
            {"data": [{"image_id": "ff", "caption_str": text, "reference_strs": TEXTS} for text in TEXTS]},
            TEXTS,
        ),
        (
            "a.jsonl",
            [{"caption": "Blurred.", "is_precanned": True}, {"caption": "A goat.", "is_rejected": False}],
            ["A goat."],
        ),
    ],
)
def test_the_right_captions(write, name, content, expected):
    assert texts(write(name, content)) == expected


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.txt", "{\\rtf1\\ansi A goat.}", "rich text"),
        ("a.txt", "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "Git LFS pointer"),
        ("a.parquet", "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "Git LFS pointer"),
        ("a.txt", "My photos\nText\nA goat.\n", "line 2: 'Text' could be a header or a caption"),
        ("a.json", [{"image": "a.jpg", "conversations": [{"from": "gpt", "value": "A goat."}]}], "LLaVA"),
        ("a.json", {"a.jpg": {"caption": "A goat."}}, "kohya"),
        ("a.json", [{"data": {"image": "a.jpg"}, "annotations": []}], "Label Studio"),
        pytest.param("a.txt", "goat " * 2_000_000, "line 1, has 10,000,000 characters.*100,000", id="long line"),
        pytest.param("a.csv", "caption\n" + "goat " * 2_000_000, "line 2.*limit of 100,000", id="long cell"),
    ],
)
def test_the_cause_is_named(write, name, content, message):
    with pytest.raises(nes_hf.NesError, match=message):
        texts(write(name, content))


def test_the_processor_refuses_a_huge_caption(model):
    with pytest.raises(nes_hf.NesError, match="limit"):
        model.processor(text="goat " * 30_000)


@pytest.mark.parametrize("name", ["a.csv", "a.jsonl", "a.json", "a.parquet", "shards"])
def test_a_split_is_chosen_in_any_table(write, tmp_path, name):
    rows = [{"Split": split, "caption": text} for split, text in zip(["train", "Val", "test"], TEXTS, strict=True)]
    if name == "shards":
        for row in rows:
            shard = tmp_path / name / f"{row['Split'].lower()}-00000-of-00001.parquet"
            datasets.Dataset.from_list([{"caption": row["caption"]}]).to_parquet(shard)
    elif name == "a.parquet":
        datasets.Dataset.from_list(rows).to_parquet(tmp_path / name)
    else:
        write(
            name,
            "Split,caption\n" + "".join(f'{row["Split"]},"{row["caption"]}"\n' for row in rows)
            if name == "a.csv"
            else rows,
        )
    assert texts(tmp_path / name, split="validation") == TEXTS[1:2] and texts(tmp_path / name, split="all") != TEXTS[:1]
    with pytest.raises(nes_hf.NesError, match=r"no split 'other'.*test"):
        texts(tmp_path / name, split="other")
    with pytest.raises(nes_hf.NesError, match="no column named split"):
        texts(write("plain.csv", "caption\nA goat.\n"), split="test")


def test_no_sheet_is_chosen_silently(tmp_path, caplog):
    book, path = openpyxl.Workbook(), tmp_path / "a.xlsx"
    for title, text in zip(["Old", "Train", "Test"], TEXTS, strict=True):
        (sheet := book.create_sheet(title)).append(["caption"])
        sheet.append([text])
    book["Old"].sheet_state = "hidden"
    book.save(path)
    with pytest.raises(nes_hf.NesError, match=r"Old \(hidden\), Train, Test.*--split"):
        texts(path)
    assert texts(path, split="test") == TEXTS[2:] and texts(path, split="all") == TEXTS[1:]
    del book["Test"]
    book.save(path)
    assert texts(path) == TEXTS[1:2] and "sheet Train, and not Old (hidden)" in caplog.text


def test_a_folder_of_sidecars_is_a_source(write, tmp_path, caplog):
    for name in NAMES:
        write(f"set/{name}", "")
    write("set/a.txt", TEXTS[0])
    write("set/b.caption", TEXTS[1])
    assert texts(tmp_path / "set") == TEXTS[:2] and "1 photos have no caption file" in caplog.text
    predictions = write("p.jsonl", [{"file_name": name, "caption": text} for name, text in PAIRS[:2]])
    assert nes_hf.evaluate_predictions(predictions, tmp_path / "set")["rouge_l"] == 100


@pytest.mark.parametrize("names", [["cats/1.jpg", "dogs/1.jpg"], ["1.jpg", "1.png"], ["7.jpg", "007.jpg"]], ids=str)
def test_photos_with_like_names_stay_apart(write, tmp_path, names):
    rows = [{"file_name": name, "caption": text} for name, text in zip(names, TEXTS, strict=False)]
    references, photos = write("r.jsonl", rows), [write(f"photos/{name}", "") for name in names]
    predictions = write("p.jsonl", [row | {"file_name": f"photos/{row['file_name']}"} for row in rows[::-1]])
    scores = nes_hf.evaluate_predictions(predictions, references)
    assert (scores["images"], scores["rouge_l"]) == (2, 100)
    assert [pair.path for pair in read_pairs(references, tmp_path / "photos")] == photos
    photos[0].unlink()
    with pytest.raises(nes_hf.NesError, match=names[0]):
        read_pairs(references, tmp_path / "photos")


def test_karpathy_images_are_matched_by_imgid_or_by_file(write):
    images = [
        {"filename": f"{n + 1}.tif", "imgid": n, "split": "test", "sentences": [{"raw": text}]}
        for n, text in enumerate(TEXTS)
    ]
    for first in (0, 1):
        predictions = write("p.json", [{"image_id": n, "caption": text} for n, text in enumerate(TEXTS, first)])
        assert nes_hf.evaluate_predictions(predictions, write("r.json", {"images": images}))["rouge_l"] == 100


def test_rejected_references_do_not_count(write):
    clean = [{"image_id": n, "caption": text} for n, text in enumerate(TEXTS)]
    marked = [{"image_id": n, "caption": "A goat on a pond.", "is_rejected": True} for n in range(4)]
    said = [{"image_id": n, "caption": "A goat on a pond."} for n in range(4)]
    assert nes_hf.evaluate_predictions(
        write("p.json", said), write("r.json", {"annotations": clean + marked})
    ) == nes_hf.evaluate_predictions(write("q.json", said[:3]), write("s.json", clean))


def pair_of(write, said, references):
    rows = ([{"image_id": n, "caption": text} for n, text in enumerate(side)] for side in (said, references))
    return ["evaluate", "--predictions", write("p.jsonl", next(rows)), "--references", write("r.jsonl", next(rows))]


def test_words_with_vowel_signs_stay_whole(cli, write):
    scores = json.loads(cli(*pair_of(write, ["नीली नाव", "ऊँचा पेड़"], ["नानी नील", "पीला ऊँट"]))[1])
    assert [scores["bleu1"], scores["cider"]] == pytest.approx([0, 0], abs=1e-6)


def test_unsegmented_text_is_scored_by_character_with_or_without_the_flag(cli, write):
    command = pair_of(write, ["山羊站在岩石上。", "天鹅在湖里游泳。"], ["山羊站在草地上。", "鸭子在湖里游泳。"])
    for flags in ([], ["--by-character"]):
        assert json.loads(cli(*command, *flags)[1])["bleu1"] == pytest.approx(100 * 10 / 14)


def test_one_image_is_too_few_for_cider(cli, write):
    assert "with one it is always 0" in cli(*pair_of(write, TEXTS[:1], TEXTS[:1]))[2]


def test_numbers_in_quotation_marks_are_numbers(write):
    images, categories = [{"id": 1, "width": "48", "height": "40"}], [{"id": 5, "name": "dog"}]
    boxes = [{"image_id": 1, "category_id": 5, "bbox": ["8", "8", "24", "20"]}]
    found = read_instances(write("i.json", {"images": images, "categories": categories, "annotations": boxes}))
    assert found == {"1": ((48, 40), [("dog", [8, 8, 32, 28])])}
    settings = merge_settings(write("r.yaml", 'max_steps: "10"\nlearning_rate: "2e-5"\nrun_name: "7"'), {})
    assert settings == {"max_steps": 10, "learning_rate": 2e-5, "run_name": "7"}


def photo_folder(folder, files):
    for name, content in files.items():
        (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        Image.new("RGB", (8, 8)).save(path.with_name(path.name.partition(".")[0] + ".jpg"))
    return folder


@pytest.mark.parametrize(("on_disk", "in_file"), [("NFD", "NFC"), ("NFC", "NFD")])
def test_names_match_with_their_accents_joined_or_apart(write, tmp_path, on_disk, in_file):
    stems = [normalize(on_disk, stem) for stem in ("café", "été/ねこだ")]
    folder = photo_folder(tmp_path / "photos", {f"{stem}.jpg": "" for stem in stems})
    table = write("a.csv", normalize(in_file, "file_name,légende\ncafé.jpg,A cup.\nねこだ.jpg,A crêpe.\n"))
    source = Source(str(table), normalize(on_disk, "légende"))
    assert [pair.path for pair in read_pairs(source, folder)] == [folder / f"{stem}.jpg" for stem in stems]
    write(f"photos/{normalize(in_file, 'café.txt')}", "A cup.")
    assert texts(folder) == ["A cup."]
    instances = {
        "categories": [{"id": 1, "name": normalize(on_disk, "éclair")}],
        "annotations": [{"image_id": stems[0], "category_id": 1}],
        "images": [{"id": stem} for stem in stems],
    }
    objects = write("objects.txt", normalize(in_file, "éclair\ncrêpe\n"))
    benchmark = Benchmark.load(source, write("instances.json", instances), objects)
    assert [item.truth for item in benchmark.items] == [{"éclair"}, {"crêpe"}]
    predictions = write("said.jsonl", [{"file_name": f"{stem}.jpg", "caption": "A cat."} for stem in stems])
    assert list(benchmark.read_predictions(predictions)) == [0, 1]


@pytest.mark.parametrize(("encoding", "skipped", "cause"), [("utf-8", "a", "not utf-8"), ("cp1252", "b", "UTF-8 text")])
def test_a_sidecar_in_another_encoding_costs_only_itself(tmp_path, caplog, encoding, skipped, cause):
    photo_folder(tmp_path, {"a.txt": "A café.".encode("cp1252"), "b.txt": "A café.", "c.txt": "A cat."})
    failed = {}
    read = read_captions(Source(str(tmp_path), encoding=encoding), fail=failed.__setitem__)
    assert [caption.text for caption in read] == ["A café.", "A cat."] and not caplog.text
    assert list(failed) == [f"{skipped}.jpg"] and f"{skipped}.txt is {cause}" in failed[f"{skipped}.jpg"]
    assert texts(tmp_path, encoding=encoding) == ["A café.", "A cat."] and f"Skipped {skipped}.jpg" in caplog.text


def test_a_utf8_table_is_not_read_as_cp1252(write):
    with pytest.raises(nes_hf.NesError, match="is UTF-8 text, not cp1252"):
        texts(write("a.csv", "caption\n" + "A goat.\n" * 99 + "A café.\n"), encoding="cp1252")


def test_xmp_sidecars_hold_captions_unless_a_text_file_does(tmp_path, caplog):
    xmp = (
        '<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">'
        '<rdf:Description xmlns:dc="http://purl.org/dc/elements/1.1/"><dc:description><rdf:Alt>'
        '<rdf:li xml:lang="x-default">{}</rdf:li></rdf:Alt></dc:description></rdf:Description></rdf:RDF></x:xmpmeta>'
    ).format
    files = {"a.jpg.xmp": xmp("A goat.\nIt climbs."), "b.xmp": xmp("A swan."), "c.jpg.xmp": xmp("Old.")}
    photo_folder(tmp_path, files | {"c.txt": "A tram.", "d.jpg.xmp": "<broken"})
    assert texts(tmp_path) == ["A goat. It climbs.", "A swan.", "A tram."] and "Skipped d.jpg" in caplog.text


def test_a_folder_with_no_captions_says_so(tmp_path):
    with pytest.raises(nes_hf.NesError, match=r"holds no captions.*beside it\.$"):
        texts(photo_folder(tmp_path, {"a.jpg": ""}))
    with pytest.raises(nes_hf.NesError, match=r"name that file: list\.csv"):
        texts(photo_folder(tmp_path, {"list.csv": "file_name,caption\na.jpg,A goat.\n"}))


def test_a_split_of_photo_folders_or_caption_tables_is_chosen_by_name(tmp_path):
    folder = photo_folder(tmp_path / "splits", {"train/a.txt": "A goat.", "test/b.txt": "A tram."})
    assert texts(folder, split="train") == ["A goat."] and texts(folder, split="test") == ["A tram."]
    folder = photo_folder(tmp_path / "classes", {"bus/a.txt": "A bus.", "train/b.txt": "A train."})
    assert texts(folder, split="train") == ["A bus.", "A train."]
    for split in ("train", "test"):
        datasets.Dataset.from_list([{"caption": split}]).to_parquet(tmp_path / "tables" / f"{split}_0.parquet")
    assert texts(tmp_path / "tables", split="train") == ["train"]
    lone = tmp_path / "tables/test_0.parquet"
    assert texts(lone) == texts(lone, split="test") == ["test"]
    for path, split in ((folder, "test"), (lone, "train"), (lone.parent, "val")):
        with pytest.raises(nes_hf.NesError, match="no split"):
            texts(path, split=split)


def test_an_images_key_holds_no_login_or_signature(write):
    rows = "".join(f"https://me:s3cret@host/photo?id={number}&sig=s3cret,A cat.\n" for number in (1, 2))
    first, second = (caption.image for caption in read_captions(write("a.csv", "image,caption\n" + rows)))
    assert first != second and "s3cret" not in first and "host/photo" in first
