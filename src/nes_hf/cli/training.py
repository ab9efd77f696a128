"""The commands that train a model, and prepare its encoders and its data."""

import json
from argparse import SUPPRESS, ArgumentParser, Namespace
from typing import Any

from nes_hf.cli import flags as shared
from nes_hf.modeling.errors import NesError, printable


def add_train_flags(parser: ArgumentParser) -> None:
    """Add the flags of `nes-hf train`."""
    parser.add_argument("--model")  # read here so that --revision can join it; the rest need transformers


def _train_parser() -> ArgumentParser:
    from transformers import HfArgumentParser
    from transformers.hf_argparser import string_to_bool

    from nes_hf.data.recipes import read_yaml
    from nes_hf.modeling.configuration_nes import SETTING_GROUPS
    from nes_hf.training.arguments import NesArguments

    parser = HfArgumentParser(NesArguments, prog="nes-hf train", description=train_command.__doc__, allow_abbrev=False)
    parser.usage = "nes-hf train [--recipe Y] [--model M] --captions SRC --output-dir D [--max-steps N] ..."
    parser.add_argument("--recipe", help="a YAML file, or a shipped recipe such as cpu; flags override it")
    for settings in SETTING_GROUPS:
        group = parser.add_argument_group(str(settings.__doc__).partition(".")[0])
        for name, kind in settings.__annotations__.items():
            reading: dict[str, Any] = {"type": str if kind in (str, str | None) else read_yaml}
            if kind is bool:
                reading = {"type": string_to_bool, "nargs": "?", "const": True}
            group.add_argument(*dict.fromkeys([f"--{name.replace('_', '-')}", f"--{name}"]), dest=name, **reading)
    return parser


def train_command(rest: list[str], **flags: Any) -> None:
    """Train from captions, or run stage two on counterfactuals."""
    parser = _train_parser()
    # argparse leaves a name that the namespace has, so only the flags that were given override the recipe.
    unset = dict.fromkeys(vars(parser.parse_args([])), SUPPRESS)
    known, unknown = parser.parse_known_args(rest, Namespace(**unset))
    if unknown:
        parser.error(printable(f"unrecognized arguments: {' '.join(unknown)}"))
    flags |= {name: value for name, value in vars(known).items() if value is not SUPPRESS}

    from nes_hf.training.run import train

    print(f"The checkpoint is in {printable(train(**flags))}.")


def add_align_flags(parser: ArgumentParser) -> None:
    """Add the flags of `nes-hf align`."""
    parser.add_argument("--captions", required=True, nargs="+", action="extend", help="one file for each set of pairs")
    parser.add_argument("--images", required=True, nargs="+", action="extend", help="one folder for each set")
    parser.add_argument("--output", required=True)
    parser.add_argument("--vision", help="a transformers vision backbone (default: facebook/dinov2-small)")
    parser.add_argument("--text", help="a sentence encoder (default: sentence-transformers/all-MiniLM-L6-v2)")
    parser.add_argument("--size", type=shared.positive, help="the side to which photos are resized (default: 224)")
    parser.add_argument("--augment", type=int, help="cropped and mirrored views to add for each photo")
    parser.add_argument("--non-photos", type=int, help="blank, noise and drawn images to add, so that they score low")
    for name in ("--hidden", "--epochs", "--folds"):
        parser.add_argument(name, type=shared.positive)
    parser.add_argument("--seed", type=int)
    shared.add_reading(parser)
    shared.add_hardware(parser)
    shared.add_overwrite(parser)


def align_command(captions: list[str], images: list[str], **flags: Any) -> None:
    """Fit an aligned encoder on photos with captions."""
    if len(captions) != len(images):
        raise NesError(f"Give one --images for each --captions, not {len(images)} for {len(captions)}.")

    from nes_hf.data.captions import Source
    from nes_hf.preparation.alignment import align

    reading = shared.take(flags, "column", "encoding", "split")
    sets = [(Source(name, **reading), folder) for name, folder in zip(captions, images, strict=True)]
    print(json.dumps(align(sets, **flags), indent=1))


def add_fit_encoder_flags(parser: ArgumentParser) -> None:
    """Add the flags of `nes-hf fit-encoder`."""
    parser.add_argument("--encoder", required=True, help="a transformers dual encoder's id, or an open_clip name")
    parser.add_argument("--captions", required=True, help="a caption file or a Hub dataset id")
    parser.add_argument("--output", required=True, help="a folder, which then serves as --encoder")
    parser.add_argument("--photos", help="a folder of unlabelled photos, which refine the thresholds")
    parser.add_argument("--sentence-encoder", help="(default: sentence-transformers/all-MiniLM-L6-v2)")
    parser.add_argument("--sample", type=shared.positive, help="captions for the true text tower (default: 4000)")
    shared.add_reading(parser)
    shared.add_hardware(parser)
    shared.add_overwrite(parser)


def fit_encoder_command(**flags: Any) -> None:
    """Fit a pretrained encoder's calibration and quick text tower, from captions alone."""
    from nes_hf.preparation.fitting import fit_encoder

    print(json.dumps(fit_encoder(captions=shared.take_source(flags), **flags), indent=1))


def add_synthesize_flags(parser: ArgumentParser) -> None:
    """Add the flags of `nes-hf synthesize`."""
    parser.add_argument("--captions", help="a caption file or a Hub dataset id")
    parser.add_argument("--output", required=True, help="a folder of Parquet shards; a rerun does what is missing")
    parser.add_argument("--generator", help="a diffusers text-to-image pipeline (default: Stable Diffusion 1.5)")
    parser.add_argument("--images", help="embed this folder's images in place of drawing any")
    parser.add_argument("--model", help="use this checkpoint's encoders (default: the paper's)")
    parser.add_argument("--encoder")
    parser.add_argument("--retrieval-encoder")
    parser.add_argument("--held-out-heads", help="the aligned encoder's folder, if it was fitted on these images")
    for name in ("--size", "--steps", "--batch-size", "--shard-size"):
        parser.add_argument(name, type=shared.positive)
    parser.add_argument("--max-shards", type=shared.positive, help="stop after so many shards a process")
    parser.add_argument("--guidance", type=float, help="the guidance scale (default: the pipeline's own)")
    parser.add_argument("--seed", type=int)
    parser.add_argument("--keep-images", action="store_true", help="store the images beside their embeddings")
    shared.add_reading(parser)
    shared.add_hardware(parser)


def synthesize_command(**flags: Any) -> None:
    """Draw an image of each caption and embed it, or embed images made elsewhere."""
    from nes_hf.preparation.synthesis import synthesize

    if summary := synthesize(shared.take_source(flags) if "captions" in flags else None, **flags):
        print(json.dumps(summary, indent=1))


def add_counterfactuals_flags(parser: ArgumentParser) -> None:
    """Add the flags of `nes-hf counterfactuals`."""
    sources = "captions, JSON Lines with phrases, Flickr30k Entities' folder, ready-made pairs, or synthetic images"
    parser.add_argument("--captions", required=True, help=sources)
    parser.add_argument("--images", help="the folder of photos")
    parser.add_argument("--output", required=True, help="a folder of Parquet shards; a rerun does what is missing")
    parser.add_argument("--model", help="the stage-one captioner: NES, or any AutoModelForImageTextToText")
    parser.add_argument("--instruction", help="what a chat-style model is asked")
    parser.add_argument("--instances", nargs="+", help="take boxes from COCO instance annotations")
    parser.add_argument("--detector", help="take boxes from this model (default where there are none: DETR)")
    parser.add_argument("--text-only", action="store_true", help="use no photos: remove each phrase from its caption")
    parser.add_argument("--inpainter", help="fill the boxes with this diffusers pipeline, not with black")
    for name in ("--inpaint-size", "--inpaint-steps"):
        parser.add_argument(name, type=shared.positive)
    parser.add_argument("--boxes-on", choices=["auto", "upright", "stored"], help="after or before EXIF rotation")
    parser.add_argument("--limit", type=shared.positive, help="use only the first so many photos")
    parser.add_argument("--held-out-heads", help="the aligned encoder's folder, if it was fitted on these photos")
    parser.add_argument("--device")
    shared.add_reading(parser)


def counterfactuals_command(**flags: Any) -> None:
    """Build the masked photos and captions that stage two trains on."""
    from nes_hf.counterfactual.building import build_counterfactuals

    if summary := build_counterfactuals(shared.take_source(flags), **flags):
        print(json.dumps(summary, indent=1))
