"""The `evaluate` module `meteor`."""

from nes_hf.evaluation.java_metrics import java_metric
from nes_hf.evaluation.modules.base import CaptionMetric


class CocoMeteor(CaptionMetric):
    """METEOR, through pycocoevalcap and Java."""

    def _compute(self, predictions: list[str], references: list[list[str]]) -> dict[str, float]:
        return {"meteor": java_metric("meteor", *self.tokens(predictions, references)) / 100}
