"""Sentences of captions and descriptions, as a spaCy pipeline parses them."""

import json
import random
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from tqdm import tqdm

from nes_hf.data.captions import read_captions
from nes_hf.modeling.english import ENGLISH
from nes_hf.parsing.parser import LONGEST, tokenize

# How many sentences of each file are parsed.
SOURCES = {
    "coco/train_captions.jsonl.gz": 9000,
    "open_text/nocaps_val.jsonl.gz": 6000,
    "open_text/docci_test.jsonl.gz": 7000,
    "open_text/imageinwords.jsonl.gz": 4000,
    "open_text/conceptual_captions_val.jsonl.gz": 3000,
    "open_text/xm3600_en.jsonl.gz": 1500,
}
BLOCK = 4096


class Parsed(NamedTuple):
    """A sentence's words, and for each its tag, the place of its head and its role."""

    words: list[str]
    tags: list[str]
    heads: list[int]
    roles: list[str]


def _sentences(texts: list[str]) -> list[str]:
    found = (text[start:end] for text in texts for start, end in ENGLISH.sentence_spans(text))
    return list(dict.fromkeys(found))


def choose_sentences(data: Path, own_texts: list[str]) -> list[list[str]]:
    """Return the words of a sample of the sentences in `data`, and of all those of `own_texts`."""
    draw, chosen = random.Random(0), _sentences(own_texts)
    for name, count in SOURCES.items():
        sentences = _sentences([caption.text for caption in read_captions(data / name)])
        chosen += draw.sample(sentences, min(count, len(sentences)))
    draw.shuffle(chosen)
    words = ([text[token.start : token.end] for token in tokenize(text)] for text in chosen)
    fitting = [own for own in words if len(own) <= LONGEST]
    # Sentences of like length side by side spare the teacher its padding.
    return [own for start in range(0, len(fitting), BLOCK) for own in sorted(fitting[start : start + BLOCK], key=len)]


def parse_with(pipeline: str, sentences: list[list[str]], path: Path) -> Iterator[Parsed]:
    """Yield the sentences as the pipeline parses them. They are kept in a file, where a stopped run continues."""
    import spacy
    from spacy.tokens import Doc

    lines = path.read_text("utf-8").split("\n")[:-1] if path.exists() else []
    path.write_text("".join(f"{line}\n" for line in lines), "utf-8")
    yield from (Parsed(*json.loads(line)) for line in lines)
    if not (rest := sentences[len(lines) :]):
        return
    teacher = spacy.load(pipeline, exclude=["ner", "lemmatizer"])
    texts = (Doc(teacher.vocab, words, sent_starts=[not at for at in range(len(words))]) for words in rest)
    with path.open("a", encoding="utf-8") as file:
        for text in tqdm(teacher.pipe(texts, batch_size=64), "Parsing", len(rest), mininterval=10):
            rows = ((word.text, word.tag_, word.head.i, word.dep_) for word in text)
            parsed = Parsed(*map(list, zip(*rows, strict=True)))
            file.write(json.dumps(parsed) + "\n")
            yield parsed
