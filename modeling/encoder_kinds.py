"""Loading and saving an encoder by its name, with all that was fitted for it."""

import os
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path

from safetensors.torch import load_file, save_file

from .aligned_encoder import AlignedEncoder
from .clip_encoder import ClipEncoder
from .dual_encoder import DualEncoder
from .encoders import Calibration, Encoder, Moments, QuickTextTower, SentenceEncoder
from .errors import NesError, loading
from .hub import Hub
from .saving import ATTRIBUTES, NO_CONVERSION
from .storage import FORMAT_VERSION, check_version, copy_files, read_json, write_json

SETTINGS = "fitted.json"
TENSORS = "fitted.safetensors"


def is_fitted_folder(folder: Path) -> bool:
    """Return whether `save_fitted` wrote this folder."""
    return os.path.isfile(folder / SETTINGS)


def save_fitted(encoder: Encoder, folder: Path) -> None:
    """Write an encoder's name, calibration, quick text tower and moments, with any local model that they need."""
    folder.mkdir(parents=True, exist_ok=True)
    settings: dict[str, object] = {
        "format_version": FORMAT_VERSION,
        "kind": encoder.kind,
        "encoder": encoder.save(folder, "model"),
    }
    settings |= {"calibration": asdict(encoder.calibration), "fitted_on": encoder.fitted_on}
    tensors = encoder.moments._asdict() if encoder.moments else {}
    if quick := encoder.quick_text_tower:
        if is_local := Path(name := quick.sentences.name).is_dir():
            copy_files(Path(name), folder / "sentences")
        settings["quick_text_tower"] = {
            "model": "./sentences" if is_local else name,
            "held_out_cosine": quick.held_out_cosine,
        }
        tensors["quick_text_map"] = quick.weights
    save_file({name: tensor.contiguous() for name, tensor in tensors.items()}, folder / TENSORS)
    write_json(folder / SETTINGS, settings)
    (folder / ATTRIBUTES).write_text(NO_CONVERSION)


def load_fitted(folder: Path, hub: Hub, load_base: Callable[[str, Hub, Path, str], Encoder]) -> Encoder:
    """Return the encoder that a folder names, with all that was fitted for it."""
    settings = read_json(folder / SETTINGS)
    check_version(settings.get("format_version"), folder)
    with loading(f"the encoder in {folder}"):
        encoder, tensors = load_base(settings["encoder"], hub, folder, settings["kind"]), load_file(folder / TENSORS)
        encoder.take_calibration(Calibration(**settings["calibration"]), settings["fitted_on"])
        if quick := settings.get("quick_text_tower"):
            name = str(folder / quick["model"]) if quick["model"].startswith("./") else quick["model"]
            weights = tensors.pop("quick_text_map")
            encoder.quick_text_tower = QuickTextTower(SentenceEncoder(name, hub), weights, quick["held_out_cosine"])
        encoder.moments = Moments(**tensors) if tensors else None
    return encoder


# A name with no stored kind is of the first that recognises it.
ENCODERS: dict[str | None, type[Encoder]] = {kind.kind: kind for kind in (AlignedEncoder, DualEncoder, ClipEncoder)}


def load_encoder(name: str, hub: Hub | None = None, checkpoint: Path = Path(), kind: str | None = None) -> Encoder:
    """Return an encoder without loading its towers. A folder's name is relative to `checkpoint`."""
    if is_fitted_folder(checkpoint / name):
        return load_fitted(checkpoint / name, hub or {}, load_encoder)
    kind = kind or next(
        kind for kind, candidate in ENCODERS.items() if candidate.recognises(name, hub or {}, checkpoint)
    )
    if kind not in ENCODERS:
        raise NesError(f"The encoder {name} is of the kind {kind!r}, which this nes-hf does not know. Upgrade it.")
    return ENCODERS[kind].open(name, hub or {}, checkpoint)


def save_encoder(encoder: Encoder, checkpoint: Path, folder: str) -> str:
    """Save what is local or fitted of an encoder into `checkpoint / folder`, and return the name that finds it."""
    if encoder.fitted_on is None:
        return encoder.save(checkpoint, folder)
    save_fitted(encoder, checkpoint / folder)
    return folder
