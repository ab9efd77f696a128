"""Models that are trained in German and in Chinese, on the toy world, and all that then runs in their language."""

import json
import random
import subprocess
import sys

import pytest
import tiny
import torch
import transformers as tf

import nes_hf
from nes_hf import NesError
from nes_hf.evaluation.benchmark import Benchmark
from nes_hf.evaluation.calibration import calibrate
from nes_hf.modeling.constraints import holds
from nes_hf.modeling.language import Language
from nes_hf.modeling.terms import TermList, text_of, word_spans, words_of
from nes_hf.parsing.reading import read_for
from nes_hf.parsing.word_corrections import read_word_correction
from nes_hf.preparation.entities import find_entities
from nes_hf.training.arguments import merge_settings
from nes_hf.training.assembly import learn_tokenizer

THINGS = {"de": ["Ein Hund", "Eine Katze", "Ein Pferd", "Ein Bus"], "zh": ["小狗", "猫咪", "斑马", "汽车"]}
PLACES = {"de": ["auf der Wiese", "auf der Straße", "an einem Strand"], "zh": ["草地", "街道", "沙滩"]}
FORMS = {
    "de": ["{} steht {}.", "{} ist {} zu sehen.", "{} wartet ruhig {}."],
    "zh": ["{}站在{}上。", "{}在{}上等待。", "{}在{}上休息。"],
}
PIPELINES = {"de": "de_core_news_sm", "zh": "zh_core_web_sm"}


def scenes(tag):
    return [(thing, place) for thing in THINGS[tag] for place in PLACES[tag]]


def noun(phrase):
    return phrase.split()[-1]


def captions(tag):
    return [form.format(*scene) for scene in scenes(tag) for form in FORMS[tag]]


def rows_of(output):
    return [json.loads(line) for line in output.splitlines()]


@pytest.fixture(scope="module")
def abroad(world, tmp_path_factory):
    """Captions of the toy photos in both languages, and an encoder that is aligned on them."""
    folder = tmp_path_factory.mktemp("abroad")
    for tag in THINGS:
        rows = [
            {"file_name": f"{number}.png", "caption": form.format(*scene)}
            for number, scene in enumerate(scenes(tag) * 3, 1)
            for form in FORMS[tag]
        ]
        (folder / f"{tag}.jsonl").write_text("\n".join(map(json.dumps, rows)))
        (folder / f"{tag}.txt").write_text("\n".join(captions(tag)), "utf-8")
    words = sorted({word for tag in THINGS for caption in captions(tag) for word in words_of(caption)})
    names = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *words]
    torch.manual_seed(0)
    text = tf.BertModel(tf.BertConfig(vocab_size=len(names), **tiny.SMALL))
    torch.nn.init.normal_(text.embeddings.word_embeddings.weight)
    tiny.save(folder / "text", text, tf.BertTokenizer(vocab={name: row for row, name in enumerate(names)}))
    sets = [(folder / f"{tag}.jsonl", world / "images") for tag in THINGS]
    towers = {"vision": str(world / "vision"), "text": str(folder / "text"), "precision": "float32"}
    nes_hf.align(sets, folder / "encoder", size=16, hidden=64, epochs=250, folds=3, **towers)
    return folder


def settings(abroad, tag):
    sizes = tiny.MODEL | {"decoder_width": 32, "decoder_layers": 1, "entity_votes": 2, "retrieved_captions": 3}
    run = {"per_device_train_batch_size": 12, "learning_rate": 1e-2, "max_steps": 200, "disable_tqdm": True}
    few = {"consensus_captions": 3, "projected_captions": 3, "precision": "float32", "encoder_precision": "float32"}
    return sizes | run | few | {"encoder": abroad / "encoder", "captions": abroad / f"{tag}.txt", "language": tag}


@pytest.fixture(scope="module", params=list(THINGS))
def trained(request, abroad):
    pytest.importorskip(PIPELINES[tag := request.param])
    # The Chinese tagger joins 站 to each of these few subjects, so that model gets its nouns from a list.
    (terms := abroad / "terms.txt").write_text("\n".join(THINGS["zh"] + PLACES["zh"]), "utf-8")
    return tag, nes_hf.train(
        **settings(abroad, tag), terms=terms if tag == "zh" else None, output_dir=abroad / f"model-{tag}"
    )


def test_it_writes_its_language_with_entities_and_tags_in_that(trained, folder, cli):
    tag, model = trained
    status, output, _ = cli("caption", folder, "--model", model, "--tags", 3, "--language", tag)
    rows = {row["file_name"]: row for row in rows_of(output)}
    assert "\\u" not in output and not output.isascii()
    assert status == 0 and {row["language"] for row in rows.values()} == {tag}
    found = [(rows[f"{number}.png"], noun(thing)) for number, (thing, _) in enumerate(scenes(tag), 1)]
    assert all(set(words_of(row["caption"])) <= set(words_of(" ".join(captions(tag)))) for row, _ in found)
    assert all(row["caption"][-1] == FORMS[tag][0][-1] and "caption_en" not in row for row, _ in found)
    for key in ("caption", "entities", "tags"):  # chance is 3 of the 12
        assert sum(name in row[key] for row, name in found) >= 9


@pytest.mark.parametrize("trained", ["zh"], indirect=True)
def test_the_checkpoint_runs_without_the_package_or_spacy(trained, photos):
    tag, model = trained
    code = "import sys; sys.modules.update(nes_hf=None, spacy=None); from transformers import pipeline; "
    code += "print(ascii(pipeline('image-to-text', model=sys.argv[1], trust_remote_code=True)(sys.argv[2])))"
    done = subprocess.run([sys.executable, "-c", code, model, photos[0]], capture_output=True, text=True)
    assert ascii(nes_hf.load_model(model).caption(photos[0])[0].caption) in done.stdout, done.stderr[-2000:]
    assert f"language: {tag}" in (model / "README.md").read_text("utf-8")


def test_words_can_be_forbidden_and_required(trained, photos):
    tag, folder = trained
    model, dog, horse = nes_hf.load_model(folder), noun(THINGS[tag][0]), noun(THINGS[tag][2])
    assert dog in model.caption(photos[0])[0].caption and dog not in model.caption(photos[0], forbid=dog)[0].caption
    assert horse in model.caption(photos[0], require=horse)[0].caption
    with pytest.raises(NesError, match="labels are English"):
        model.caption(photos[0], verify=True)


def test_check_doubts_a_wrong_noun_and_leaves_english_unread(trained, world, tmp_path, cli):
    tag, model = trained
    true, false = (FORMS[tag][0].format(THINGS[tag][0], PLACES[tag][row]) for row in (0, 2))
    texts = [true, false, f"{true} {false}", "A brown dog is running through the grass with a ball."]
    (tmp_path / "c.jsonl").write_text("\n".join(json.dumps({"file_name": "1.png", "caption": one}) for one in texts))
    status, output, messages = cli(
        "check", "--captions", tmp_path / "c.jsonl", "--images", world / "images", "--model", model, "--mend"
    )
    right, wrong, both, english = rows_of(output)
    assert status == 0 and right["doubtful"] == [] and wrong["doubtful"] == [noun(PLACES[tag][2])]
    assert right["confidence"] > wrong["confidence"] and both["mended"] == true
    assert (english["unread"], english["confidence"], english["mended"]) == ([texts[3]], 0, texts[3])
    assert "not in the model's language" in messages


def test_search_takes_a_query_in_the_language(trained, folder):
    tag, model = trained
    found = nes_hf.search_photos(folder, FORMS[tag][0].format(*scenes(tag)[4]), model, top=1)
    assert found.rows[0]["file_name"] == "5.png"


def test_evaluate_goes_by_the_language_and_refuses_english_metrics(trained, abroad, world, checkpoint, cli):
    tag, model = trained
    command = ["evaluate", "--references", abroad / f"{tag}.jsonl", "--images", world / "images", "--allow-overlap"]
    scores = json.loads(cli(*command, "--model", model)[1])
    assert (scores["language"], scores["tokens"]) == (tag, {"de": "words", "zh": "characters"}[tag])
    assert scores["cider"] > 100 and not {"chair_s", "recall", "chair_truth"} & scores.keys()
    for flags, message in (
        (["--model", model, "--meteor"], "METEOR is for English alone"),
        (["--model", model, "--clip-score"], "CLIPScore with CLIP is for English alone"),
        (["--model", model, "--instances", world / "instances.json"], "CHAIR's objects are English"),
        (["--model", model, "--language", "ru"], "should be in Russian"),
        (["--model", checkpoint], "The model writes English"),
    ):
        status, _, messages = cli(*command, *flags)
        assert status and message in messages


def test_calibration_gives_it_a_confidence(trained, abroad, world, photos):
    tag, folder = trained
    model = nes_hf.load_model(folder)
    calibrate(model, Benchmark.load(abroad / f"{tag}.jsonl"), world / "images")
    best = model.caption(photos[0])[0]
    said = {name for name in map(noun, scenes(tag)[0]) if name in best.caption}
    assert 0 < best.confidence <= 1 and said and set(best.noun_confidence) == said
    (whole,) = model.caption(photos[0], require=noun(THINGS[tag][0]))
    assert 0 < whole.confidence <= 1 and set(whole.noun_confidence) == set(map(noun, scenes(tag)[0]))


def test_a_correction_teaches_a_name_that_the_next_photo_gets(trained, folder, world, tmp_path):
    tag, model = trained
    name, output = {"de": "Krümel", "zh": "旺财"}[tag], tmp_path / "out.jsonl"
    nes_hf.caption_photos(folder / "1.png", model, output)
    row = json.loads(output.read_text("utf-8"))
    output.write_text(json.dumps(row | {"caption": row["caption"].replace(THINGS[tag][0], name)}) + "\n")
    taught = nes_hf.teach(tmp_path / "taught", model, corrections=output)
    assert [one[:2] for one in taught.names] == [(name, noun(THINGS[tag][0]))]
    same, other = nes_hf.load_model(tmp_path / "taught").caption([world / "images" / "13.png", folder / "11.png"])
    assert same.caption.startswith(name) and same.caption.endswith(FORMS[tag][0][-1]) and name not in other.caption


def test_teach_refuses_sentences_in_another_language(trained, world, tmp_path):
    (tmp_path / "english.txt").write_text("A woman is reading a book.\nTwo dogs are running through the snow.\n")
    with pytest.raises(NesError, match="mostly English"):
        nes_hf.teach(tmp_path / "taught", trained[1], captions=tmp_path / "english.txt")


def test_a_model_keeps_its_language_in_further_training(trained, abroad, checkpoint, tmp_path):
    tag, model = trained
    flags = {"captions": abroad / f"{tag}.txt", "max_steps": 1, "disable_tqdm": True}
    again = nes_hf.load_model(nes_hf.train(model=model, output_dir=tmp_path / "again", **flags))
    assert again.memory.language.forms == nes_hf.load_model(model).memory.language.forms != {}
    with pytest.raises(NesError, match="language is fixed by the checkpoint"):
        nes_hf.train(model=checkpoint, language=tag, output_dir=tmp_path / "other", **flags)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"language": "zh"}, "should be in Chinese, but .* mostly German.*--language de"),
        ({"language": "Germish!"}, "is no language"),
        ({"spacy_model": "en_core_web_sm"}, "is for English, and not for German"),
        ({"encoder": "google/siglip-base-patch16-224"}, "reads only English"),
    ],
)
def test_what_cannot_work_is_refused_before_anything_is_embedded(abroad, tmp_path, monkeypatch, changes, message):
    if pipeline := changes.get("spacy_model"):
        pytest.importorskip(pipeline)
    monkeypatch.setattr(nes_hf.modeling.encoders.Encoder, "embed_texts", None)
    with pytest.raises(NesError, match=message):
        nes_hf.train(**settings(abroad, "de") | changes, output_dir=tmp_path / "model")


@pytest.mark.parametrize("recipe", [None, "cpu", "paper"])
@pytest.mark.parametrize("typed", ["de", "DE", "deu", "German"])
def test_every_recipe_gets_an_encoder_that_knows_the_language(recipe, typed):
    merged = merge_settings(recipe, {"language": typed})
    assert merged["language"] == "de" and "siglip2" in merged["encoder"] and not merged["retrieval_encoder"]


def test_a_language_without_a_pipeline_says_what_is_lost_or_is_refused(caplog, monkeypatch):
    monkeypatch.setattr("spacy.util.get_installed_models", list)
    language, terms = find_entities(["Bir köpek ve bir kedi parkta koşuyor.", "Bir köpek uyuyor."], "tr")
    assert "No spaCy pipeline tags Turkish" in caplog.text and "ve" in language.words_without_detail
    assert terms.find("Köpek ve kedi") == ["köpek", "kedi"]
    with pytest.raises(NesError, match="spacy download fr_core_news_sm"):
        find_entities(["Un chien court."], "fr")
    with pytest.raises(NesError, match="no words can be found in Thai"):
        find_entities(["สุนัขวิ่งบนหญ้า"], "th")


def test_where_any_word_is_an_entity_each_one_costs_less(abroad, tmp_path):
    def weight(name, **changes):
        run = settings(abroad, "de") | {"spacy_model": "none", "max_steps": 1, "evidence_weight": 5.0} | changes
        return nes_hf.load_model(nes_hf.train(**run, output_dir=tmp_path / name)).config.evidence_weight

    (tmp_path / "nouns.txt").write_text("\n".join(map(noun, THINGS["de"])), "utf-8")
    assert (weight("words"), weight("nouns", terms=tmp_path / "nouns.txt")) == (2, 5)


def test_german_forms_and_articles_come_from_the_tagger(tmp_path):
    pytest.importorskip(PIPELINES["de"])
    texts = ["Ein Hund läuft.", "Zwei Hunde laufen.", "Eine Frau mit einem Hund.", "Ein Mann steht neben Männern."]
    language, terms = find_entities(texts, "de")
    assert terms.find("Den Männern folgen HUNDE") == ["Mann", "Hund"] and language.inflections("Hunde") == {
        "hund",
        "hunde",
    }
    phrases = [language.phrase_of(name) for name in ("Frau", "Schäferhund", "Beagle")]
    assert phrases == ["eine Frau", "ein Schäferhund", "Beagle"] and language.tidy("ein Hund .") == "Ein Hund."
    language.save(tmp_path)
    assert vars(Language.load(tmp_path)).items() <= vars(language).items()


def test_chinese_nouns_come_from_the_tagger_without_their_particles():
    pytest.importorskip(PIPELINES["zh"])
    language, terms = find_entities(["一个穿着泳装的女人躺在海水里。", "两只黑色的小狗在草地上奔跑。"], "zh")
    assert (
        terms.find("女人和小狗在草地上奔跑") == ["女人", "小狗", "草地"] and language.tidy("小狗在跑") == "小狗在跑。"
    )


def test_a_word_that_the_corpus_lacked_is_a_claim_too(trained):
    tag, model = trained
    rare = {"de": "Elefant", "zh": "大象"}[tag]
    ((reading,),) = read_for(nes_hf.load_model(model).memory, [[captions(tag)[0].replace(noun(THINGS[tag][0]), rare)]])
    assert [claim[3:5] for claim in reading.claims] == [("rare_noun", rare), ("noun", noun(PLACES[tag][0]))]


def test_an_edit_that_swaps_a_known_noun_denies_the_old_one(trained):
    tag, model = trained
    old, new = (FORMS[tag][0].format(THINGS[tag][row], PLACES[tag][0]) for row in (0, 1))
    found = read_word_correction(old, new, nes_hf.load_model(model).memory)
    assert (found.name, found.denied) == (noun(THINGS[tag][1]), (noun(THINGS[tag][0]),))


def test_terms_are_found_without_spaces_and_the_longest_wins():
    terms = TermList({word: [word] for word in ("狗", "热狗", "T恤", "ケーキ", "สุนัข")})
    assert terms.find("穿T恤的狗吃热狗、ケーキ。มีสุนัขวิ่ง") == ["T恤", "狗", "热狗", "ケーキ", "สุนัข"]
    assert holds("一只狗在跑。", "狗在") and not holds("一只狗在跑。", "狗跑")


@pytest.mark.parametrize("seed", range(20))
def test_any_text_survives_its_words_and_a_learned_tokenizer(seed):
    draw = random.Random(seed)
    text = "".join(draw.choices(["狗", "在", "ー", "ที่", "Hund", "é", "कुत्ता", " ", "。", "_", "3", "🐕"], k=20))
    assert [text[start:end].lower() for start, end in word_spans(text)] == words_of(text)
    assert words_of(text_of(words_of(text))) == words_of(text)
    tokenizer = learn_tokenizer(captions("zh"), 400)
    assert tokenizer.decode(tokenizer.encode(text)) == text and len(tokenizer.encode("小狗站在")) == 4
