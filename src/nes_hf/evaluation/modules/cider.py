"""The `evaluate` module `cider`."""

from nes_hf.evaluation.caption_metrics import cider
from nes_hf.evaluation.modules.base import CaptionMetric


class Cider(CaptionMetric):
    """CIDEr-D, as the COCO scorers give it."""

    def _compute(self, predictions: list[str], references: list[list[str]]) -> dict[str, float]:
        return {"cider": sum(cider(*self.tokens(predictions, references))) / len(predictions)}
