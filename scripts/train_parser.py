"""Train the English parser and its plurals from a spaCy pipeline. docs/checking.md says how to get that."""

import json
from argparse import ArgumentParser
from pathlib import Path

from nes_hf.data.captions import read_captions
from nes_hf.research.parser.corpus import choose_sentences, parse_with
from nes_hf.research.parser.plurals import plurals_module, singulars_in
from nes_hf.research.parser.training import train_parser
from nes_hf.research.starter.writer_text import model_written

HELD_OUT = 40  # one sentence in so many

if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--work", type=Path, required=True, help="for the parsed sentences; a rerun continues there")
    parser.add_argument("--pipeline", default="en_core_web_trf")
    flags, text = parser.parse_args(), Path("recipes/starter")
    flags.work.mkdir(parents=True, exist_ok=True)
    described = (caption.text for caption in read_captions("recipes/checking/paragraphs_tune.jsonl"))
    sentences = choose_sentences(flags.data, [*model_written(text)[::2], *described])
    parsed = list(parse_with(flags.pipeline, sentences, flags.work / "parsed.jsonl"))
    Path("modeling/plurals.py").write_text(plurals_module(parsed, singulars_in(flags.data, flags.pipeline)))
    trained, agreement = train_parser([one for at, one in enumerate(parsed) if at % HELD_OUT], parsed[::HELD_OUT])
    trained.save(Path("src/nes_hf/parsing/english.safetensors"))
    print(json.dumps(agreement))
