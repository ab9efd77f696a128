"""An image captioner that is trained from text alone and checks what it names."""

from importlib import import_module
from typing import Any

__version__ = "0.2.0"

# Names are imported on first use, so that `nes-hf --help` does not wait for torch.
_HOMES = {
    "NesConfig": "modeling.configuration_nes",
    "NesError": "modeling.errors",
    "NesModel": "modeling.modeling_nes",
    "NesPipeline": "modeling.pipeline_nes",
    "NesProcessor": "modeling.processing_nes",
    "align": "preparation.alignment",
    "build_counterfactuals": "counterfactual.building",
    "calibrate_on_labels": "evaluation.labelled",
    "caption_photos": "captioning.run",
    "check_captions": "captioning.checks",
    "evaluate_predictions": "evaluation.evaluating",
    "explain": "research.attribution",
    "export": "hub.publishing",
    "fit_encoder": "preparation.fitting",
    "index": "preparation.indexing",
    "load_captioner": "writers.kinds",
    "load_model": "hub.loading",
    "push": "hub.publishing",
    "read_labels": "evaluation.labelled",
    "search_photos": "captioning.search",
    "synthesize": "preparation.synthesis",
    "teach": "teaching.run",
    "train": "training.run",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
