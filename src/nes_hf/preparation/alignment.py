"""Fitting an aligned encoder on photos with captions."""

import random
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

import torch
from huggingface_hub import hf_hub_download
from huggingface_hub.errors import EntryNotFoundError
from PIL import Image, ImageOps
from torch.nn.functional import cross_entropy, normalize
from tqdm import tqdm

from nes_hf.data.captions import Source
from nes_hf.data.destinations import check_new_folder
from nes_hf.data.pairs import Pair, read_pairs
from nes_hf.features.embedding import embed_captions
from nes_hf.features.folds import FoldHeads, folds_of
from nes_hf.features.tower_outputs import cached_tower_outputs
from nes_hf.modeling.aligned_encoder import SETTINGS, AlignedEncoder, Head
from nes_hf.modeling.encoders import TRUE_PAIR_SCORE, Calibration
from nes_hf.modeling.errors import NesError, loading
from nes_hf.modeling.hardware import choose_device, choose_dtype
from nes_hf.modeling.hub import split_revision
from nes_hf.modeling.photos import View
from nes_hf.modeling.storage import read_json, saving_into
from nes_hf.modeling.terms import words_of
from nes_hf.preparation.non_photos import draw_non_photos

BATCH = 256


def _optional_json(name: str, file_name: str) -> dict:
    repository, hub = split_revision(name, {})
    with loading(f"the model {name}"), suppress(EntryNotFoundError):
        path = Path(name, file_name) if Path(name).is_dir() else Path(hf_hub_download(repository, file_name, **hub))
        return read_json(path) if path.exists() else {}
    return {}


def _unfitted(vision: str, text: str, size: int) -> AlignedEncoder:
    preprocess = _optional_json(vision, "preprocessor_config.json")
    view = View(size, preprocess.get("image_mean", [0.5] * 3), preprocess.get("image_std", [0.5] * 3))
    pooling = "first" if _optional_json(text, "1_Pooling/config.json").get("pooling_mode_cls_token") else "mean"
    encoder = AlignedEncoder({"photo": vision, "text": text}, view, pooling, width=0)
    encoder.check_reachable()
    return encoder


def _crop_and_mirror(photo: Image.Image, seed: str) -> Image.Image:
    draw = random.Random(seed)
    width, height = (side * draw.uniform(0.65, 0.95) for side in photo.size)
    left, top = draw.uniform(0, photo.width - width), draw.uniform(0, photo.height - height)
    return ImageOps.mirror(photo.crop((left, top, left + width + 1, top + height + 1)))


def fit_head(tower_outputs: torch.Tensor, targets: torch.Tensor, hidden: int, epochs: int) -> Head:
    """Return a head fitted by a cosine loss plus a tenth of a contrastive one.

    tower_outputs (photos, views, features), targets (photos, width).
    """
    head = Head(tower_outputs.shape[-1], hidden, targets.shape[-1], dropout=0.3)
    head.mean.copy_(tower_outputs.mean((0, 1)))
    head.deviation.copy_(tower_outputs.std((0, 1)).clamp(min=1e-3))
    steps = epochs * max(4, len(tower_outputs) // BATCH)
    optimizer = torch.optim.AdamW(head.parameters(), weight_decay=0.3, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 2e-3, total_steps=steps)
    for _ in range(steps):
        rows = torch.randperm(len(tower_outputs))[:BATCH]
        with torch.autocast("cpu", enabled=choose_dtype(torch.device("cpu")) == torch.bfloat16):
            embedded = head(tower_outputs[rows, torch.randint(tower_outputs.shape[1], rows.shape)])
        cosines = embedded @ targets[rows].T
        loss = (1 - cosines.diagonal()).mean() + 0.1 * cross_entropy(cosines / 0.07, torch.arange(len(rows)))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
    return Head.from_weights({name: value.half() for name, value in head.state_dict().items()})


def _calibrate(encoder: AlignedEncoder, pairs: list[Pair], photos: torch.Tensor, texts: torch.Tensor) -> Calibration:
    """From held-out photo embeddings and those of one caption each, both (pairs, width)."""
    cosine = float((photos * texts).sum(-1).mean().clamp(0.05, 0.999))
    noise = ((cosine**-2 - 1) / encoder.width) ** 0.5  # takes a caption as far from itself as its photo is
    cosines = photos[:2000] @ texts[:2000].T
    temperatures = torch.logspace(-2.3, 0, 24).tolist()
    temperature = min(temperatures, key=lambda value: float(cross_entropy(cosines / value, torch.arange(len(cosines)))))

    words = [set(words_of(" ".join(pair.captions))) for pair in pairs]
    counts = Counter(word for photo_words in words for word in sorted(photo_words))
    vocabulary = {word: row for row, (word, _) in enumerate(counts.most_common(3000))}
    entities = embed_captions(encoder, [f"A photo of {word}" for word in vocabulary]).float()
    rows = [[vocabulary[word] for word in photo_words if word in vocabulary] for photo_words in words]
    best = torch.stack(
        [(entities[word_rows] @ photo).max() for word_rows, photo in zip(rows, photos, strict=True) if word_rows]
    )
    between = (entities @ entities.T).fill_diagonal_(-1)
    return Calibration(
        score_scale=TRUE_PAIR_SCORE / cosine,
        entity_threshold=float(best.median()),  # what a typical photo's best word reaches
        synonym_threshold=float(between.amax(1).quantile(0.25)),  # three words in four have a neighbour this near
        temperature=temperature,
        input_noise=noise,
        query_noise=noise,
    )


def align(
    sets: Sequence[tuple[Source | str | Path, str | Path]],
    output: str | Path,
    *,
    vision: str = "facebook/dinov2-small",
    text: str = "sentence-transformers/all-MiniLM-L6-v2",
    size: int = 224,
    augment: int = 0,
    non_photos: int = 0,
    hidden: int = 768,
    epochs: int = 40,
    folds: int = 5,
    seed: int = 0,
    device: str = "auto",
    precision: str = "auto",
    overwrite: bool = False,
) -> dict[str, float]:
    """Fit an encoder on `sets` of (captions, folder of photos) and save it. Returns its held-out figures."""
    check_new_folder(Path(output), SETTINGS, overwrite, [Source.of(captions).name for captions, _ in sets])
    pairs = [pair for captions, images in sets for pair in read_pairs(captions, images)]
    fold = folds_of([pair.image for pair in pairs], max(folds, 1))
    if len(fold.unique()) < 2 or len(pairs) < 4:
        raise NesError(f"Aligning needs two folds or more, with photos in them; there are {len(pairs)} photos.")
    encoder = _unfitted(vision, text, size)
    encoder.place(choose_device(device), precision)
    encoder.width = encoder.tower("text").config.hidden_size

    drawn = draw_non_photos(non_photos, seed)
    photos = [pair.path for pair in pairs] + [image for image, _ in drawn]
    groups = [pair.captions for pair in pairs] + [[description] for _, description in drawn]
    with loading(f"{vision} as a vision backbone"):
        views = [cached_tower_outputs(encoder, photos)]
    views += [cached_tower_outputs(encoder, photos, _crop_and_mirror, f"crop {view}") for view in range(augment)]
    tower_outputs = torch.stack(views, dim=1)
    texts = embed_captions(encoder, [text for group in groups for text in group]).float().split(list(map(len, groups)))
    targets = normalize(torch.stack([vectors.mean(0) for vectors in texts]), dim=-1)

    torch.manual_seed(seed)
    fold = torch.cat([fold, torch.full([len(drawn)], -1)])
    subsets = tqdm([fold != left_out for left_out in range(folds + 1)], desc="Fitting heads")
    *others, head = [fit_head(tower_outputs[rows], targets[rows], hidden, epochs) for rows in subsets]
    held_out = FoldHeads(others).project(tower_outputs[: len(pairs), 0], [pair.image for pair in pairs])
    encoder.finish(
        head, _calibrate(encoder, pairs, held_out, torch.stack([vectors[0] for vectors in texts[: len(pairs)]]))
    )
    with saving_into(Path(output)) as draft:
        encoder.save(draft, "")
        FoldHeads(others).save(draft)
    cosine = float((held_out * targets[: len(pairs)]).sum(-1).mean())
    return {"pairs": len(pairs), "held_out_cosine": cosine, **asdict(encoder.calibration)}
