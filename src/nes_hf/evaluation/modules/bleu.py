"""The `evaluate` module `bleu`."""

from nes_hf.evaluation.caption_metrics import bleu, bleu_counts
from nes_hf.evaluation.modules.base import CaptionMetric


class CocoBleu(CaptionMetric):
    """BLEU-1 to 4, as the COCO scorers give them."""

    def _compute(self, predictions: list[str], references: list[list[str]]) -> dict[str, float]:
        sums = bleu_counts(*self.tokens(predictions, references)).sum(0)
        return {f"bleu{order}": float(bleu(sums, order)) for order in range(1, 5)}
