"""The `evaluate` module `rouge_l`."""

from nes_hf.evaluation.caption_metrics import rouge_l
from nes_hf.evaluation.modules.base import CaptionMetric


class CocoRouge(CaptionMetric):
    """ROUGE-L, as the COCO scorers give it."""

    def _compute(self, predictions: list[str], references: list[list[str]]) -> dict[str, float]:
        return {"rouge_l": sum(rouge_l(*self.tokens(predictions, references))) / len(predictions)}
