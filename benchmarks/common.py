"""Inputs, clocks, and models of the paper's sizes that need no download."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from itertools import cycle, islice
from pathlib import Path
from typing import Any, NamedTuple

import psutil
import torch
from safetensors.torch import save_file

from nes_hf import NesConfig, NesModel, load_model
from nes_hf.data.captions import read_captions
from nes_hf.data.folders import photos_under
from nes_hf.modeling.clip_encoder import CONFIG, ClipEncoder
from nes_hf.modeling.datastore import Datastore, Entry, build_index
from nes_hf.modeling.memory import Memory
from nes_hf.modeling.parts import Parts
from nes_hf.modeling.terms import Vocabulary
from nes_hf.preparation.non_photos import draw_non_photos


def timed(work: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    result = work()
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.perf_counter() - start, result


def resident_gb() -> float:
    return psutil.Process().memory_info().rss / 1e9


class Run(NamedTuple):
    seconds: float
    peak_gb: float


def run_python(*arguments: Any, **variables: str) -> Run:
    """Peak memory is sampled: the system's own figure for a child starts from its parent's."""
    start, peak = time.perf_counter(), 0
    process = psutil.Popen(
        [sys.executable, *map(str, arguments)], stdout=subprocess.DEVNULL, env=os.environ | variables
    )
    while process.poll() is None:
        with suppress(psutil.NoSuchProcess):
            peak = max(peak, process.memory_info().rss)
        time.sleep(0.05)
    if process.returncode:
        raise RuntimeError(f"{arguments} failed")
    return Run(time.perf_counter() - start, peak / 1e9)


class Inputs:
    def __init__(self, photos: Path | None, captions: str | None, references: str | None = None) -> None:
        self.references = references
        self._photos, self.source, self._scratch = photos, captions, tempfile.TemporaryDirectory()
        self.scratch = Path(self._scratch.name)

    def photos(self, count: int) -> list[Path]:
        if self._photos is None:
            self._photos = self.scratch / "drawn"
            self._photos.mkdir()
            for number, (image, _) in enumerate(draw_non_photos(100, seed=2)):
                image.resize((512, 384)).save(self._photos / f"{number}.jpg")
        return list(islice(cycle(photos_under(self._photos)), count))

    def new_cache(self) -> dict[str, str]:
        """The variables for an empty cache."""
        return {"NES_HF_CACHE": tempfile.mkdtemp(dir=self.scratch), "NES_HF_CACHE_GB": ""}

    def folder(self, count: int) -> Path:
        """Each file ends in its number, so that the cache takes none for a copy."""
        folder = Path(tempfile.mkdtemp(dir=self.scratch))
        for number, path in enumerate(self.photos(count)):
            (folder / f"{number}{path.suffix}").write_bytes(path.read_bytes() + str(number).encode())
        return folder

    def five_captions(self, count: int) -> list[list[str]]:
        """For each photo its references or, without any, captions of other photos, which are mostly false."""
        if not self.references:
            texts = cycle(self.captions)
            return [list(islice(texts, 5)) for _ in range(count)]
        own: dict[str | None, list[str]] = {}
        for caption in read_captions(self.references):
            own.setdefault(caption.file_name, []).append(caption.text)
        return [own[path.name][:5] for path in self.photos(count)]

    @cached_property
    def captions(self) -> list[str]:
        if self.source:
            return [caption.text for caption in read_captions(self.source)]
        return [entry.caption for entry in load_model().datastore.entries()]

    def random_clip(self, architecture: str) -> ClipEncoder:
        import open_clip

        if not (folder := self.scratch / architecture).exists():
            folder.mkdir()
            (folder / CONFIG).write_text(json.dumps({"model_cfg": open_clip.get_model_config(architecture)}))
            save_file(open_clip.create_model(architecture).state_dict(), folder / "open_clip_model.safetensors")
        return ClipEncoder(f"local-dir:{folder}")

    def paper_model(self) -> NesModel:
        """GPT-2 base, the 8-layer mapper, RN50 and ViT-B/32, with the starter's tokenizer and terms."""
        torch.manual_seed(0)
        starter, captions = load_model(), self.captions[:20_000]
        end, terms = starter.tokenizer.eos_token_id, starter.memory.vocabulary.terms

        def vectors(count: int, width: int) -> torch.Tensor:
            return torch.nn.functional.normalize(torch.randn(count, width))

        config = NesConfig(
            decoder_config={"bos_token_id": end, "eos_token_id": end}, entity_source="votes", entity_votes=2
        )
        model = NesModel(config).eval()
        encoders = [self.random_clip(f"{name}-quickgelu") for name in ("ViT-B-32", "RN50")]
        vocabulary = Vocabulary(terms, config.entity_templates, starter.encoder.embed_texts, vectors(len(terms), 512))
        model.parts = Parts(*encoders, starter.tokenizer, Memory(config, encoders[0], vocabulary))
        lines = b"".join(Entry(text, terms.find(text)).to_line() for text in captions)
        index, features = build_index(vectors(len(captions), 1024)), vectors(len(captions), 512)
        model.use_datastore(Datastore(lines, index, features, terms, model.parts.encoder_record))
        return model
