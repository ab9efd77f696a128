"""The `evaluate` module `clip_score`."""

from nes_hf.evaluation.clip_score import clip_scores
from nes_hf.evaluation.modules.base import CaptionMetric


class ClipScore(CaptionMetric):
    """CLIPScore. In place of references, each caption gets a list with the path of its photo."""

    def _compute(
        self, predictions: list[str], references: list[list[str]], encoder: str = "ViT-B-32"
    ) -> dict[str, float]:
        return {
            "clip_score": sum(clip_scores(predictions, [path for (path,) in references], encoder)) / len(predictions)
        }
