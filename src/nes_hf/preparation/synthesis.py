"""A synthetic image of each caption, embedded and scored, in shards that are safe to leave running."""

import io
import logging
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from tqdm import tqdm

from nes_hf.data.captions import Caption, Source, read_captions
from nes_hf.data.digests import input_digests
from nes_hf.data.pairs import PhotoFolder
from nes_hf.data.prepared import PreparedData
from nes_hf.features.cache import photo_file
from nes_hf.features.embedding import embed_captions
from nes_hf.features.photos import CachedEncoding
from nes_hf.features.processes import Processes
from nes_hf.hub.loading import load_model, open_encoders
from nes_hf.modeling.encoders import Encoder
from nes_hf.modeling.errors import NesError
from nes_hf.modeling.features import queries_of, vectors_of
from nes_hf.modeling.hardware import choose_device
from nes_hf.modeling.parts import encoder_record
from nes_hf.modeling.photos import PhotoSource, load_photo
from nes_hf.modeling.storage import digest, folder_digest
from nes_hf.preparation.diffusion import Diffuser
from nes_hf.preparation.synthesis_summary import SHOWN, write_summary

logger = logging.getLogger(__name__)

KIND = "synthetic images"
GENERATOR = "stable-diffusion-v1-5/stable-diffusion-v1-5"


def clip_score(images: torch.Tensor, texts: torch.Tensor, scale: float) -> torch.Tensor:
    """Return equation 1 on the encoder's scale: both (pairs, width) -> (pairs,) in [0, 1]."""
    return (scale * torch.cosine_similarity(images.float(), texts.float(), dim=-1)).clamp(0, 1)


def _features(keep_images: bool) -> Any:
    from datasets import Features, Image, List, Value

    columns = {"index": Value("int64"), "caption": Value("string"), "image_id": Value("string"), "seed": Value("int64")}
    columns |= {"features": List(Value("float16")), "query": List(Value("float16")), "clip_score": Value("float32")}
    return Features(
        columns | {"blanked": Value("bool"), "thumbnail": Image()} | ({"image": Image()} if keep_images else {})
    )


def _jpeg(photo: PhotoSource, side: int | None = None) -> dict[str, Any]:
    image, buffer = load_photo(photo, side), io.BytesIO()
    image.thumbnail((side, side) if side else image.size)
    image.save(buffer, "JPEG", quality=75 if side else 95)
    return {"bytes": buffer.getvalue(), "path": None}


def stored_images(folder: str | Path) -> Iterator[tuple[str, str, Path]]:
    """Yield the caption, image id and image file of each usable row."""
    shards = PreparedData.open(folder, KIND)
    if not shards.settings["keep_images"]:
        raise NesError(f"{folder} holds no images. Synthesize with --keep-images, or pass --text-only.")
    for table in shards.tables(["index", "caption", "image_id", "blanked", "image"]):
        for row in (row for row in table.to_pylist() if not row["blanked"]):
            yield row["caption"], row["image_id"] or f"row {row['index']}", photo_file(row["image"]["bytes"])


def _own_image(folder: PhotoFolder, caption: Caption) -> tuple[PhotoSource, bool]:
    try:
        if (path := folder.find(caption)) is None:
            raise NesError(f"{caption.file_name or caption.image} is not in {folder.folder}.")
        load_photo(path, 64)
    except NesError as error:
        logger.warning("Recorded as blanked: %s", error)
        return Image.new("RGB", (64, 64)), True
    return path, False


def _rows(
    captions: Sequence[Caption], drawn: Sequence[tuple[PhotoSource, bool]], embed: CachedEncoding, keep_images: bool
) -> list[dict[str, Any]]:
    photos = embed([image for image, _ in drawn], [caption.image or caption.text for caption in captions])
    features, queries = vectors_of(photos), queries_of(photos)
    texts = embed_captions(embed.encoder, [caption.text for caption in captions], exact=True)
    scores = clip_score(features, texts, embed.encoder.calibration.score_scale)
    rows = []
    for number, (caption, (image, blanked)) in enumerate(zip(captions, drawn, strict=True)):
        blanked = blanked or load_photo(image, 64).getbbox() is None  # all black, as a safety checker leaves it
        row: dict[str, Any] = {
            "caption": caption.text,
            "image_id": caption.image,
            "blanked": blanked,
            "clip_score": float(scores[number]),
        }
        row |= {"features": features[number].half().numpy(), "query": queries[number].half().numpy()}
        rows.append(row | ({"image": _jpeg(image)} if keep_images else {}))
    # The run's best and worst are among their own shards' best and worst, so only those need a thumbnail.
    order = [number for number in torch.argsort(scores).tolist() if not rows[number]["blanked"]]
    for number in {*order[:SHOWN], *order[-SHOWN:]}:
        rows[number]["thumbnail"] = _jpeg(drawn[number][0], 160)
    return rows


def _encoders(
    model: str | Path | None, encoder: str | None, retrieval: str | None, device: str
) -> tuple[Encoder, Encoder]:
    if model:
        parts = load_model(model, device=device).parts
        return parts.encoder, parts.retrieval_encoder
    return open_encoders(encoder or "ViT-B-32", retrieval or encoder or "RN50", choose_device(device), "auto")


def synthesize(
    captions: Source | str | Path | None,
    output: str | Path,
    generator: str = GENERATOR,
    *,
    images: str | Path | None = None,
    model: str | Path | None = None,
    encoder: str | None = None,
    retrieval_encoder: str | None = None,
    held_out_heads: str | Path | None = None,
    size: int = 512,
    steps: int = 20,
    guidance: float | None = None,
    seed: int = 0,
    keep_images: bool = False,
    shard_size: int = 256,
    max_shards: int | None = None,
    batch_size: int = 8,
    device: str = "auto",
    precision: str = "auto",
) -> dict[str, Any]:
    """Draw and embed what `output` still lacks; with `images`, embed those in place of drawing. Returns the summary."""
    folder, processes = PhotoFolder(images) if images else None, Processes()
    if captions is None and (captions := next(Path(images).glob("metadata.*"), None) if images else None) is None:
        raise NesError("Give --captions, or --images with a metadata.jsonl or metadata.csv among them.")
    corpus = list(read_captions(captions))
    if folder and not any(map(folder.find, corpus)):
        raise NesError(f"None of the captions' images is in {images}. Each caption needs a file_name.")
    embed = CachedEncoding(*_encoders(model, encoder, retrieval_encoder, device), held_out_heads)
    drawing: dict[str, Any] = {"size": size, "steps": steps, "guidance": guidance, "seed": seed}
    diffuser = (
        None if folder else Diffuser(generator, batch_size=batch_size, device=device, precision=precision, **drawing)
    )
    settings: dict[str, Any] = {
        "captions": digest([caption[:3] for caption in corpus]),
        "shard_size": shard_size,
        "keep_images": keep_images,
    }
    settings |= {"encoders": encoder_record(embed.encoder, embed.retrieval_encoder), "held_out": bool(held_out_heads)}
    if diffuser:
        settings |= drawing | {"generator": folder_digest(Path(generator)) if Path(generator).is_dir() else generator}
    inputs = input_digests({"images": images, "held-out heads": held_out_heads}, Path(output))
    with processes.first_on_each_machine():
        shards = PreparedData.create(output, KIND, -(-len(corpus) // shard_size), settings, inputs)

    todo = [number for number in shards.missing() if processes.owns(number)][:max_shards]
    total = sum(len(corpus[number * shard_size : (number + 1) * shard_size]) for number in todo)
    with tqdm(total=total, desc="Images", disable=not processes.is_main, smoothing=0.02) as progress:
        for number in todo:
            first, drawn = number * shard_size, list[tuple[PhotoSource, bool]]()
            shard_captions = corpus[first : first + shard_size]
            seeds = [diffuser.seed_of(caption.text) if diffuser else 0 for caption in shard_captions]
            for start in range(0, len(shard_captions), batch_size):
                batch = shard_captions[start : start + batch_size]
                if diffuser:
                    drawn += diffuser.draw([caption.text for caption in batch], seeds[start : start + batch_size])
                elif folder:
                    drawn += [_own_image(folder, caption) for caption in batch]
                progress.update(len(batch))
            rows = _rows(shard_captions, drawn, embed, keep_images)
            rows = [row | {"index": first + place, "seed": seeds[place]} for place, row in enumerate(rows)]
            shards.write(number, rows, _features(keep_images))
    processes.wait()
    return write_summary(shards) if processes.is_main else {}
