"""The `evaluate` module `spice`."""

from nes_hf.evaluation.java_metrics import java_metric
from nes_hf.evaluation.modules.base import CaptionMetric


class CocoSpice(CaptionMetric):
    """SPICE, through pycocoevalcap and Java."""

    def _compute(self, predictions: list[str], references: list[list[str]]) -> dict[str, float]:
        return {"spice": java_metric("spice", *self.tokens(predictions, references)) / 100}
