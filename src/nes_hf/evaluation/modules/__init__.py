"""The metrics as `evaluate` modules: `evaluate.load(module_path("cider"))`. They return fractions."""

from pathlib import Path

from nes_hf.modeling.errors import NesError

NAMES = ("bleu", "rouge_l", "cider", "meteor", "spice", "chair", "clip_score")


def module_path(name: str) -> str:
    """Return the path by which `evaluate.load` finds a metric."""
    if name not in NAMES:
        raise NesError(f"There is no metric {name!r}. Choose from: {', '.join(NAMES)}.")
    return str(Path(__file__).with_name(f"{name}.py"))
