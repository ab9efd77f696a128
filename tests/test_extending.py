"""An encoder, an output and a captioner each take one class and one line in a table."""

import json

import tiny

import nes_hf
from nes_hf.data.outputs import OUTPUTS
from nes_hf.data.outputs.base import LineOutput
from nes_hf.modeling.aligned_encoder import AlignedEncoder
from nes_hf.modeling.parts import ENCODERS
from nes_hf.writers.base import Captioner
from nes_hf.writers.kinds import CAPTIONERS


def test_a_new_output_is_written_and_resumed(cli, checkpoint, photos, tmp_path, monkeypatch):
    class Lines(LineOutput):
        endings = (".lines",)

        def _parse(self, content):
            return [(line, line.decode().split("\t")[0], {}) for line in content.splitlines(keepends=True)]

        def _render(self, rows, opening):
            return "".join(f"{row['file_name']}\t{row['caption']}\n" for row in rows).encode()

    monkeypatch.setitem(OUTPUTS, "lines", Lines)
    command = ["--model", checkpoint, "--output", tmp_path / "out.lines"]
    cli("caption", photos[0], *command)
    assert "1 captioned, 1 already done" in cli("caption", *photos[:2], *command, "--format", "lines")[2]
    assert [line.split("\t")[0] for line in (tmp_path / "out.lines").read_text().splitlines()] == list(
        map(str, photos[:2])
    )


def test_a_new_encoder_is_found_again_by_its_stored_kind(world, flags, tmp_path, monkeypatch):
    class Toy(AlignedEncoder):
        kind = "toy"

        @classmethod
        def recognises(cls, name, hub, checkpoint):
            return name == "toy"

        @classmethod
        def open(cls, name, hub, checkpoint):
            return cls.load(world / "encoder")

    monkeypatch.setattr("nes_hf.modeling.parts.ENCODERS", {"toy": Toy} | ENCODERS)
    nes_hf.train(**flags | {"encoder": "toy", "max_steps": 1, "output_dir": tmp_path})
    assert json.loads((tmp_path / "config.json").read_text())["encoder_kinds"] == {"encoder": "toy"}
    assert type(nes_hf.load_model(tmp_path).encoder) is Toy


def test_a_new_captioner_captions_and_is_scored(cli, world, photos, tmp_path, monkeypatch):
    class Constant(Captioner):
        logits = save_pretrained = None

        @classmethod
        def load(cls, name, held_out_heads, peft_rank, **options):
            return cls()

        def encode_photos(self, photos, images):
            return list(photos)

        def captions(self, encodings, **generation):
            return [[tiny.CAPTIONS[0]] for _ in encodings]

    monkeypatch.setitem(CAPTIONERS, "constant", Constant)
    (tmp_path / "config.json").write_text('{"model_type": "constant"}')
    nes_hf.caption_photos(photos[0], tmp_path, tmp_path / "out.jsonl")
    assert json.loads((tmp_path / "out.jsonl").read_text())["caption"] == tiny.CAPTIONS[0]
    benchmark = ["--references", world / "captions.json", "--images", world / "images"]
    assert json.loads(cli("evaluate", "--model", tmp_path, *benchmark)[1])["chair_s"] == 75
    assert "needs an NES model" in cli("caption", photos[0], "--model", tmp_path, "--verify")[2]
