"""Lists of names as people keep them give clean names under the right parents, or a refusal that names the cause."""

import csv
import io
import json
import random
import unicodedata

import openpyxl
import pytest
import yaml

import nes_hf
from nes_hf.data.name_lists import parse_names, read_names
from nes_hf.modeling.taught_names import Name


@pytest.mark.parametrize(
    "saved",
    [
        "beagle,dog\nCrème brûlée\n",
        "\ufeffbeagle;dog\r\n\r\nCre\u0300me  bru\u0302le\u0301e;\r\n",
        "My list\n\nID\tPARENT\tName\n1\tdog\tbeagle\n2\t\tCrème brûlée\n",
        'sep=,\n"beagle", dog\nCrème brûlée\nBEAGLE\n',
    ],
)
def test_a_list_reads_the_same_however_it_was_saved(tmp_path, saved):
    (tmp_path / "names.csv").write_bytes(saved.encode())
    assert read_names(tmp_path / "names.csv") == [Name("beagle", "dog"), Name("Crème brûlée")]


def test_a_list_in_a_spreadsheet(tmp_path):
    book = openpyxl.Workbook()
    for row in (["Our parts"], [], [None, "Name", "Description"], [None, "XK-1", "a brass hinge, with holes"]):
        book.active.append(row)
    book.save(tmp_path / "names.xlsx")
    assert read_names(tmp_path / "names.xlsx") == [Name("XK-1", "", "a brass hinge, with holes")]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (" \n\n", "holds no names"),
        ("pug,dog\n\nPug,cat", "line 3: 'Pug' is on line 1"),
        ("pug\n---", "line 2 has no name"),
        ("pug\n" + "long " * 30, "line 2 is too long"),
        ("pug,12", "line 1: '12' is no parent"),
    ],
)
def test_a_bad_list_is_refused_by_its_line(text, message):
    with pytest.raises(nes_hf.NesError, match=message):
        parse_names(text)


INATURALIST = """id,observed_on,description,scientific_name,common_name,iconic_taxon_name
7,2024-03-01,"By the shed,
""very"" close",Parus major,Great Tit,Aves
8,2024-03-02,Again,Parus major,Great Tit,Aves
9,2024-03-02,,Bombus,,Insecta
10,2024-03-03,No idea,,,
"""
EBIRD = """Submission ID,Category,Common Name,Scientific Name
S1,issf,Dark-eyed Junco (Oregon),Junco hyemalis
S1,spuh,gull sp.,Larinae sp.
S2,species,Mallard,Anas platyrhynchos
"""
GBIF = """gbifID\tkingdom\tclass\tspecies\tscientificName\tlocality
1\tAnimalia\tAves\tParus major\tParus major Linnaeus, 1758\t"Old mill
2\tPlantae\tMagnoliopsida\t\tQuercus L.\tPark
"""
UUID = "12345678-aaaa-4bbb-8ccc-1234567890a"
LAYOUTS = {
    INATURALIST: "Great Tit<bird, Bombus<insect",
    EBIRD: "Dark-eyed Junco<bird, Mallard<bird",
    GBIF: "Parus major<bird, Quercus<plant",
    f"{UUID}1;aves;passeriformes;paridae;parus;major;great tit\n{UUID}2;;;;;;blank": "great tit<bird",
    "Parus major_Great Tit\nSitta europaea_Eurasian Nuthatch\nSiren_Siren": "Great Tit, Eurasian Nuthatch, Siren",
    "[Pets]\n\tdog\n\t\tcollie\n\t\t\t{Lassie}\n\tManx\nsunset": "collie<dog, Manx<Pets, sunset",
    "Dogs:\n  - collie\n  - boxer\nCats:\n  - Manx": "collie<Dogs, boxer<Dogs, Manx<Cats",
    "pets|dog\npets|dog|collie\npets|cat|Manx\nsunset": "collie<dog, Manx<cat, sunset",
    "collie|dog\nManx|cat": "collie<dog, Manx<cat",
    "Pets/Dogs/collie\nPets/Manx": "collie<Dogs, Manx<Pets",
    "Tools > Saws\nTools > Saws > hacksaw": "hacksaw<Saws",
    "B7-220/9\nB7-220/10\nAC/DC adapter": "B7-220/9, B7-220/10, AC/DC adapter",
    "n00000001 collie\nn00000002 Manx, Manx cat\nn00000003 sofa, couch, lounge": "collie, Manx, sofa",
    "n00000001\tsofa, couch\nn00000002\tcollie": "sofa, collie",
    "n00000001-Border_collie\nn00000002-boxer": "Border collie, boxer",
    "Manx, Manx cat\nwren, Troglodytes troglodytes\nsofa, couch": "Manx, wren, sofa",
    "1) collie\n2) boxer": "collie, boxer",
    "0 collie\n1 boxer": "collie, boxer",
    "1 001.Great_Tit\n2 002.Wren": "Great Tit, Wren",
    "10 mm socket\n12 mm spanner\nXK_4471\n3.5 inch disk": "10 mm socket, 12 mm spanner, XK_4471, 3.5 inch disk",
    "/m/01,Collie\n/m/02,Great tit": "Collie, Great tit",
    "LabelName,DisplayName\n/m/01,Collie": "Collie",
    "Our classes\n/m/01,Collie\n/m/02,Wren": "Collie, Wren",
    "Lfd.,Tier\n1,Hund\n2,Katze": "Hund, Katze",
    "Collie,/m/01\nWren,/m/02": "Collie, Wren",
    "glider\n737,airplane\n747,airplane": "glider, 737<airplane, 747<airplane",
    "dog|animal\ncat|animal": "dog<animal, cat<animal",
    "0,collie,dog\n1,Manx,cat": "collie<dog, Manx<cat",
    "737,airplane\n747,airplane": "737<airplane, 747<airplane",
    "collie, boxer, Manx, great tit": "collie, boxer, Manx, great tit",
    "Rex,bus,dog": "Rex<bus<dog",
    "# Our pets, by name\nRex;dog;collie;;": "Rex<dog<collie",
    "collie,boxer,Manx,wren": "collie, boxer, Manx, wren",
    "beagle, pug, golden retriever, tabby, blue jay": "beagle, pug, golden retriever, tabby, blue jay",
    "dog, cat, bird": "dog, cat, bird",
    "XK-1,valve,a brass valve, with a red handle": "XK-1<valve<a brass valve, with a red handle",
    "tape\nlabel\nstamp": "tape, label, stamp",
    "label,part\ntape,part": "label<part, tape<part",
    "Cat breed,Home\nManx,Isle of Man": "Manx",
    "# Our cats\nManx\n#10 envelope": "Manx, #10 envelope",
    '["collie", "no"]': "collie, no",
    '{"0": ["n00000001", "Border_collie"], "1": ["n00000002", "Manx"]}': "Border collie, Manx",
    "{0: 'sofa, couch',\n 1: 'collie'}": "sofa, collie",
    '{"model_type": "vit", "id2label": {"0": "collie"}}': "collie",
    '{"collie": 0, "Manx": 1}': "collie, Manx",
    '{"dog": ["collie", "boxer"], "cat": ["Manx"]}': "collie<dog, boxer<dog, Manx<cat",
    '{"images": [], "categories": [{"id": 1, "name": "collie", "supercategory": "dog"}]}': "collie<dog",
    "path: ../pets\nnames:\n  0: collie\n  1: Manx": "collie, Manx",
}


@pytest.mark.parametrize(("text", "expected"), LAYOUTS.items(), ids=LAYOUTS.values())
def test_each_layout_gives_its_names(text, expected):
    assert ", ".join("<".join(filter(None, name)) for name in parse_names(text)) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('collie\n"Manx\nboxer', "line 2: a quotation mark is not closed"),
        ('collie\n"Manx\nboxer"\nwren', "line 2: a quotation mark is not closed"),
        ("hound|beagle\nfinch|siskin", "either 'hound' or 'beagle' could be the name"),
        ("id,English,German\n1,wren,Zaunkönig", "'English', 'German'. Choose one with --column"),
        ("collie,boxer,pug,husky\nManx,wren,tit,jay", "line 1 has 4 cells"),
        ('{"path": "../pets", "nc": 3}', "'path' holds no list of names"),
        ('["collie", "Manx"', "Cannot load"),
        ("pug\n" * 500_001, "over 500,000 lines"),
    ],
    ids=range(8),
)
def test_an_ambiguous_list_is_refused_with_its_cause(text, message):
    with pytest.raises(nes_hf.NesError, match=message):
        parse_names(text)


def test_a_column_is_chosen_by_its_label_number_or_key(tmp_path):
    def names(file, text, column):
        (tmp_path / file).write_text(text, encoding="utf-8")
        return [name.name for name in read_names(tmp_path / file, column=column)]

    assert names("a.csv", INATURALIST, "Scientific name") == ["Parus major", "Bombus"]
    assert names("a.csv", "English;German\nwren;Zaunkönig", "german") == ["Zaunkönig"]
    assert names("a.csv", "x1,wren\nx2,jay", "2") == ["wren", "jay"]
    assert names("a.json", '{"birds": ["wren"], "version": "a"}', "birds") == ["wren"]
    with pytest.raises(nes_hf.NesError, match="no single column is named 'title'"):
        names("a.csv", INATURALIST, "title")


def test_every_line_that_gives_no_name_is_reported(caplog):
    parse_names("My list\n\nlabel\n# checked\n[Pets]\ncollie\n{Lassie}\nCollie")
    assert all(f"(line {line})" in caplog.text for line in (1, 3, 4, 5, 7, 8)) and "(line 6)" not in caplog.text


KNOWN = {
    "dog": ["Border collie", "Shih Tzu", "Löwchen", "Boston terrier", "terrier"],
    "bird": ["Cooper's Hawk", "Black-capped Chickadee", "wren"],
    "gadget": ['12" ruler', "label", "10 mm socket", "tape"],
}


def save_table(names, draw, folder):
    order = draw.sample(range(2), 2) if (has_header := draw.random() < 0.6) else [0, 1]
    rows = [[name[place] for place in order] for name in names]
    if is_numbered := draw.random() < 0.3:
        rows = [[number, *row] for number, row in enumerate(rows, 1)]
    if has_header:
        labels = [draw.choice(["name", "Name", "COMMON_NAME"]), draw.choice(["parent", "Category"])]
        rows = [["Our list"], []] * draw.randrange(2) + [["ID"] * is_numbered + [labels[at] for at in order], *rows]
    rows.insert(draw.randrange(len(rows)), [])
    if draw.random() < 0.15:
        book = openpyxl.Workbook()
        for row in rows:
            book.active.append([None, *row])
        book.save(folder / "names.xlsx")
        return folder / "names.xlsx"
    quoting = draw.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
    csv.writer(text := io.StringIO(), delimiter=draw.choice(",;\t"), quoting=quoting).writerows(rows)
    return save_text(text.getvalue().splitlines(), draw, folder / "names.csv")


def save_text(lines, draw, path):
    text = draw.choice(["\n", "\r\n", "\r"]).join([*lines, *[""] * draw.randrange(3)])
    path.write_bytes(
        unicodedata.normalize(draw.choice(["NFC", "NFD"]), text).encode(draw.choice(["utf-8", "utf-8-sig"]))
    )
    return path


def save_hierarchy(names, draw, folder):
    tree = {parent: [name.name for name in names if name.parent == parent] for _, parent, _ in names}
    mark = draw.choice(["|", "/", " > "])
    file, lines = draw.choice(
        [
            ("paths.txt", [mark.join(["All", name.parent, name.name]) for name in names]),
            ("outline.txt", [line for parent in tree for line in (parent, *(f"\t{name}" for name in tree[parent]))]),
            ("tree.json", json.dumps(tree, indent=draw.choice([None, "\t"])).splitlines()),
            ("tree.yaml", yaml.safe_dump(tree, sort_keys=False).splitlines()),
            ("records.jsonl", [json.dumps({"name": name.name, "parent": name.parent}) for name in names]),
        ]
    )
    return save_text(lines, draw, folder / file)


def save_labels(names, draw, folder):
    form = draw.choice(["{1}", "{0}. {1}", "{0} {1}", "{0}\t{1}", "n{0:08} {1}", "- {1}", "{0} {0:03}.{1}", " {1} "])
    labels = [name.name.replace(" ", draw.choice(" _")) for name in names]
    return save_text([form.format(*pair) for pair in enumerate(labels)], draw, folder / "labels.txt")


@pytest.mark.parametrize("save", [save_table, save_hierarchy, save_labels])
def test_any_list_reads_the_same_however_it_is_saved(tmp_path, save):
    for seed in range(200):
        draw = random.Random(seed)
        names = [
            Name(name, parent) for parent, known in KNOWN.items() for name in draw.sample(known, draw.randint(2, 3))
        ]
        path = save(names, draw, tmp_path)
        expected = [Name(name.name) for name in names] if save is save_labels else names
        assert read_names(path) == expected, (seed, path.read_bytes())
