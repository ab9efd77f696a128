"""Loading a checkpoint or its encoders by name, ready to run."""

from pathlib import Path
from typing import Any

import torch
from huggingface_hub import try_to_load_from_cache

from nes_hf.data.digests import content_digest
from nes_hf.modeling.configuration_nes import NesConfig
from nes_hf.modeling.datastore import Datastore
from nes_hf.modeling.encoders import Encoder
from nes_hf.modeling.hardware import choose_device, choose_dtype
from nes_hf.modeling.hub import split_revision
from nes_hf.modeling.modeling_nes import NesModel
from nes_hf.modeling.parts import ALIGNED_STARTER, load_encoder, load_encoders
from nes_hf.modeling.storage import MANIFEST, checksum, read_json, write_json

STARTER = "starter"
_PACKAGED = {STARTER: "starter", ALIGNED_STARTER: "starter_aligned"}


def decoder_dtype(device: torch.device, precision: str, trainable: bool) -> torch.dtype:
    """Return float32 for training, and for `auto` on a CPU, where rounding changes which beam wins."""
    whole = trainable or (precision == "auto" and device.type == "cpu")
    return torch.float32 if whole else choose_dtype(device, precision)


def locate(model: str | Path) -> str:
    """Return the package's folder for `starter` or `starter-aligned`, and any other name as it is."""
    return str(Path(__file__).parents[1] / _PACKAGED[model] if isinstance(model, str) and model in _PACKAGED else model)


def identity_of(name: str | Path) -> int | str:
    """Return the checksum of a local checkpoint's or datastore's manifest, and otherwise its name."""
    manifest = Path(locate(name), MANIFEST)
    return checksum(manifest) if manifest.is_file() else str(name)


def model_digest(model: str | Path) -> str | None:
    """Return a digest of a checkpoint's content, edited settings included. One on the Hub must be downloaded."""
    name, hub = split_revision(locate(model), {})
    if not Path(name).is_dir():
        manifest = try_to_load_from_cache(name, MANIFEST, revision=hub.get("revision"))
        return content_digest(Path(manifest).parent) if isinstance(manifest, str) else None
    return content_digest(name)


def load_model(
    model: str | Path = STARTER,
    datastore: Datastore | str | Path | None = None,
    device: str = "auto",
    precision: str = "auto",
    settings: dict[str, Any] | None = None,
    trainable: bool = False,
    **hub: Any,
) -> NesModel:
    """Return an NES model ready to run. `settings` changes its config, and `hub` goes to `from_pretrained`."""
    place, (name, hub) = choose_device(device), split_revision(locate(model), hub)
    loaded = NesModel.from_pretrained(name, dtype=decoder_dtype(place, precision, trainable), **hub).to(place)
    asked = dict.fromkeys(() if precision == "auto" else ("encoder_precision", "writer_precision"), precision)
    loaded.config.change(**asked | (settings or {}))
    loaded.freeze()
    for encoder in (loaded.parts.encoder, loaded.parts.retrieval_encoder):
        encoder.place(loaded.device, loaded.config.encoder_precision).text_tower = loaded.config.text_tower
    if datastore is not None:
        loaded.use_datastore(datastore)
    return loaded


def as_checker(model: NesModel) -> NesModel:
    """Return a model that from now on only judges, and so retrieves widely and keeps each photo's regions."""
    model.config.change(caption_from="candidates")
    return model


def _open_encoder(name: str) -> Encoder:
    """A checkpoint's folder stands for its feature encoder."""
    folder = Path(locate(name))
    if not (folder / MANIFEST).is_file():
        return load_encoder(locate(name))
    return load_encoders(folder, NesConfig(**read_json(folder / "config.json")), {})[0]


def open_encoders(name: str, retrieval: str | None, device: torch.device, precision: str) -> tuple[Encoder, Encoder]:
    """Return the feature and the retrieval encoder, known to be reachable."""
    opened = {each: _open_encoder(each).place(device, precision) for each in dict.fromkeys([name, retrieval or name])}
    for encoder in opened.values():
        encoder.check_reachable()
    return opened[name], opened[retrieval or name]


def store_settings(folder: str | Path, settings: dict[str, Any]) -> None:
    """Change a local checkpoint's inference settings in place."""
    stored = read_json(path := Path(folder, "config.json"))
    NesConfig(**stored).change(**settings)
    write_json(path, stored | settings)
