"""`caption --language`: with t5-small for real, with the other families' tokenizers, and into XMP."""

import json
import shutil

import pytest
import tiny
import transformers as tf
from conftest import ROOT

import nes_hf
from nes_hf import NesError
from nes_hf.data.xmp import Sidecar
from nes_hf.data.xmp.sidecar import ALT_TEXT, DESCRIPTION
from nes_hf.modeling.judge import Description
from nes_hf.modeling.lessons import Lesson
from nes_hf.modeling.taught_names import Name
from nes_hf.parsing.language_tags import strangers_among
from nes_hf.parsing.reading import read_for
from nes_hf.teaching.adding import add_lessons
from nes_hf.writers import translating
from nes_hf.writers.nes import NesCaptioner
from nes_hf.writers.translating import Translation
from nes_hf.writers.translator import PROBE, Translator, default_translator, language_token

T5, CAT = "google-t5/t5-small", ROOT / "tests" / "pictures" / "cat.jpg"


@pytest.fixture(scope="module")
def german():
    try:
        return Translator(T5, "en", "de")
    except NesError as error:
        pytest.skip(f"{T5} cannot be downloaded: {error}")


@pytest.fixture
def marking(monkeypatch, quick_load):
    monkeypatch.setattr(translating, "Translator", tiny.MarkingTranslator)


def test_the_row_has_the_translation_and_the_english_beside_it(german, checkpoint, photos, cli):
    plain = json.loads(cli("caption", photos[0], "--model", checkpoint, "--require", "dog")[1])
    flags = ["--require", "dog", "--language", "German", "--translator", T5, "--prefix", "a sks"]
    row = json.loads(cli("caption", photos[0], "--model", checkpoint, *flags)[1])
    assert row["caption"].startswith("a sks ") and "Hund" in row["caption"] and "dog" not in row["caption"]
    assert (row["language"], row["caption_en"], row["entities"]) == ("de", plain["caption"], plain["entities"])


def test_tags_and_every_sentence_are_translated_and_taught_names_stay(german, model, photos):
    model.remember(lessons=add_lessons(model, [Lesson("list", [Name("golden Biscuit", "dog")])]))
    described = Description("A golden biscuit in the street. The sky is blue.", tags=["golden Biscuit", "street"])
    (row,) = Translation(NesCaptioner(model), german)([described], photos[:1])
    assert "golden Biscuit" in row["caption"] and "Straße" in row["caption"] and "Himmel" in row["caption"]
    assert (row["tags"], row["tags_en"]) == (["golden Biscuit", "Straße"], described.tags)


def test_a_translation_that_the_photo_does_not_bear_out_gives_way_to_a_broader_one(german, starter):
    def mistaken(texts):
        return [["Ein Flugzeug."] if "tabby" in text else german([text])[0] for text in texts]

    mistaken.source = "en"
    (row,) = Translation(NesCaptioner(starter), mistaken)([Description("A tabby cat.", tags=["tabby", "cat"])], [CAT])
    assert (row["caption"], row["caption_en"], row["tags"]) == ("Eine Katze.", "A tabby cat.", ["Katze"])


def test_a_translator_is_refused_for_a_language_that_it_does_not_write(german, world):
    with pytest.raises(NesError, match="when it was asked for Spanish"):
        Translator(T5, "en", "es")
    with pytest.raises(NesError, match="does not translate"):
        Translator(str(world / "gpt2"), "en", "de")


def test_defaults_and_the_flag_to_give_without_one(checkpoint, photos, cli):
    assert default_translator("en", "pt-BR").endswith("en-pt")
    for flags, message in ((["--language", "haw"], "--translator"), (["--translator", T5], "needs --language")):
        status, output, messages = cli("caption", photos[0], "--model", checkpoint, *flags)
        assert status and not output and message in messages
    assert "language" not in json.loads(cli("caption", photos[0], "--model", checkpoint, "--language", "en-GB")[1])


@pytest.mark.parametrize(
    ("tag", "tokens", "wanted"),
    [
        ("de", ["eng_Latn", "deu_Latn", "<s>"], "deu_Latn"),
        ("zh-TW", ["zho_Hans", "zho_Hant"], "zho_Hant"),
        ("zh", [">>cmn_Hant<<", ">>cmn_Hans<<", ">>yue<<"], ">>cmn_Hans<<"),
        ("ar", ["arb_Arab", "ary_Arab"], "arb_Arab"),
        ("en", ["de_DE", "en_XX"], "en_XX"),
        ("no", ["nno_Latn", "nob_Latn"], "nob_Latn"),
        ("ja", ["__ja__", "__jv__"], "__ja__"),
        ("pl", ["<2pl>", "<2pt>"], "<2pl>"),
        ("de", ["de", "<pad>", "__nl__"], None),
    ],
)
def test_each_familys_token_for_a_language(tag, tokens, wanted):
    assert language_token(tag, tokens) == wanted


def test_a_model_of_many_languages_is_made_to_open_with_the_targets_token(tmp_path, monkeypatch):
    names = ["<s>", "<pad>", "</s>", "<unk>", *"▁.abcdefghijklmnopqrstuvwxyz"]
    tokenizer = tf.NllbTokenizer(vocab={name: row for row, name in enumerate(names)}, merges=[])
    sizes = {
        f"{side}_{name}": 1 for side in ("encoder", "decoder") for name in ("layers", "attention_heads", "ffn_dim")
    }
    tiny.save(
        tmp_path,
        tf.M2M100ForConditionalGeneration(tf.M2M100Config(vocab_size=len(tokenizer), d_model=8, **sizes)),
        tokenizer,
    )
    translator, decoded = Translator(str(tmp_path), "fr", "de"), []
    monkeypatch.setattr(translator.tokenizer, "batch_decode", lambda ids, **_: decoded.append(ids) or [""] * len(ids))
    translator(["a cat"])
    assert translator.tokenizer.src_lang == "fra_Latn"
    assert set(tokenizer.convert_ids_to_tokens(decoded[0][:, 1].tolist())) == {"deu_Latn"}


@pytest.mark.parametrize("name", ["out.csv", "out.parquet", "out.jsonl"])
def test_an_output_is_continued_in_its_language_alone_and_can_be_read_back(marking, checkpoint, folder, tmp_path, name):
    flags = {"model": checkpoint, "output": tmp_path / name, "tags": 2}
    assert nes_hf.caption_photos(folder, language="de", **flags).captioned == 12
    assert nes_hf.caption_photos(folder, language="DE", **flags).already_done == 12
    read = list(nes_hf.data.captions.read_captions(tmp_path / name))
    assert len(read) == 12 and all(caption.text.startswith("de ") for caption in read)
    with pytest.raises(NesError, match="options"):
        nes_hf.caption_photos(folder, language="fr", **flags)


def test_an_edited_translation_is_not_read_as_english(marking, checkpoint, folder, tmp_path):
    nes_hf.caption_photos(folder / "1.png", checkpoint, output := tmp_path / "out.jsonl", language="de")
    output.write_text(json.dumps(json.loads(output.read_text()) | {"caption": "Ein Hund auf der Wiese."}) + "\n")
    with pytest.raises(NesError, match="are in German, and the model reads English"):
        nes_hf.teach(tmp_path / "taught", checkpoint, corrections=output)


@pytest.fixture
def photo(photos, tmp_path):
    (tmp_path / "album").mkdir()
    return shutil.copy(photos[0], tmp_path / "album" / "1.png")


def texts_of(photo, name=DESCRIPTION):
    packet = Sidecar.open(photo).packet
    return {"default": packet.values(name)[0]} | packet.in_languages(name)


def with_texts(photo, **texts):
    sidecar = Sidecar.open(photo)
    for language, text in texts.items():
        sidecar.packet.set_text(DESCRIPTION, text, language.replace("default", "x-default").replace("_", "-"))
    photo.with_name("1.png.xmp").write_bytes(sidecar.to_bytes())


@pytest.mark.parametrize("is_touched", [False, True])
def test_xmp_marks_each_language_and_a_later_one_hides_no_earlier(marking, checkpoint, photo, is_touched):
    nes_hf.caption_photos(photo, checkpoint, format="xmp")
    english = texts_of(photo)["default"]
    if is_touched:
        with_texts(photo, it="Un cane.")
    for tag in ("de", "fr", "de"):
        nes_hf.caption_photos(photo, checkpoint, format="xmp", language=tag, refresh=True)
        assert texts_of(photo)["default"] == texts_of(photo)[tag] == f"{tag} {english}"
    wanted = {"default": f"de {english}", "en": english, "de": f"de {english}", "fr": f"fr {english}"}
    assert texts_of(photo, ALT_TEXT) == wanted and texts_of(photo) == wanted | (
        {"it": "Un cane."} if is_touched else {}
    )
    nes_hf.caption_photos(photo, checkpoint, format="xmp", refresh=True)
    assert texts_of(photo).items() >= (wanted | {"default": english}).items()


ENGLISH_TEXT, GERMAN_TEXT = "The children are playing in our garden.", "Die Kinder spielen in unserem Garten."


@pytest.mark.parametrize(
    ("theirs", "existing", "wanted"),
    [
        ({"default": ENGLISH_TEXT}, None, {"default": ENGLISH_TEXT, "de": "OURS"}),
        ({"default": GERMAN_TEXT}, None, {"default": GERMAN_TEXT}),
        ({"default": "Anna in Paris"}, None, {"default": "Anna in Paris"}),
        ({"fr": "Rex"}, None, {"default": "Rex", "fr": "Rex", "de": "OURS"}),
        ({"default": ENGLISH_TEXT, "de_AT": "Oma"}, None, {"default": ENGLISH_TEXT, "de-AT": "Oma"}),
        ({"default": "Rex", "en": "Rex"}, "replace", {"default": "OURS", "en": "Rex", "de": "OURS"}),
        ({"default": "Rex", "de": "Oma"}, "replace", {"default": "OURS", "de": "OURS"}),
        ({"default": GERMAN_TEXT}, "append", dict.fromkeys(("default", "de"), f"{GERMAN_TEXT} OURS")),
    ],
)
def test_xmp_hides_none_of_the_users_captions(marking, checkpoint, model, photo, theirs, existing, wanted):
    with_texts(photo, **theirs)
    ours = f"de {model.caption(photo)[0].caption}"
    for refresh in (False, True):
        nes_hf.caption_photos(photo, checkpoint, format="xmp", language="de", existing=existing, refresh=refresh)
        assert texts_of(photo) == {tag: text.replace("OURS", ours) for tag, text in wanted.items()}
    kept = "".join(path.read_text() for path in photo.parent.iterdir() if "jsonl" in path.name)
    assert all(text in kept + str(texts_of(photo)) for text in theirs.values())


@pytest.mark.parametrize(("theirs", "language"), [("de", None), ("zh-TW", "zh"), ("pt-PT", "pt-BR")])
def test_replacing_a_caption_leaves_its_version_in_another_language(marking, checkpoint, photo, theirs, language):
    with_texts(photo, **{"default": "Rex", theirs: "Rex"})
    nes_hf.caption_photos(photo, checkpoint, format="xmp", language=language, existing="replace")
    assert texts_of(photo)[theirs] == "Rex" != texts_of(photo)["default"] == texts_of(photo)[language or "en"]


def test_short_english_captions_are_in_no_other_language_and_long_ones_are_not_welsh():
    assert strangers_among(["A zebra.", "A pizza.", "A cat.", "Lasagna.", "Risotto."], "en").share == 0
    assert all(strangers_among(PROBE, tag).language == "en" for tag in ("cy", "ga", "de", "zh"))


def test_an_edit_in_one_language_outlasts_a_refresh(marking, checkpoint, photo):
    nes_hf.caption_photos(photo, checkpoint, format="xmp", language="de")
    with_texts(photo, de="Unser Rex.")
    nes_hf.caption_photos(photo, checkpoint, format="xmp", language="de", refresh=True, prefix="neu")
    assert texts_of(photo)["de"] == "Unser Rex."


@pytest.mark.parametrize(
    ("text", "unread"),
    [
        ("Eine Katze liegt auf dem Sofa.", ["Eine Katze liegt auf dem Sofa."]),
        ("A cat. Un chat dort sur une table.", ["Un chat dort sur une table."]),
        ("一只猫。", ["一只猫。"]),
        ("Un chat.", ["Un chat."]),
        ("Ein Hund.", ["Ein Hund."]),
        ("A cat. 狗。", ["狗。"]),
        ("cat, kodak portra 400", []),
        ("A cat. Felis catus.", []),
        ("a woman, studio ghibli, makoto shinkai", []),
        ("A pangolin.", []),
        ("A salami pizza.", []),
        ("1girl, solo, long hair, kemonomimi", []),
    ],
)
def test_the_starter_reads_english_alone(starter, text, unread):
    ((reading,),) = read_for(starter.memory, [[text]])
    assert [text[slice(*span)] for span in reading.unread] == unread
    assert all(claim.sentence not in reading.unread for claim in reading.claims)
