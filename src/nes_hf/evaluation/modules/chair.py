"""The `evaluate` module `chair`."""

from nes_hf.evaluation.chair import add_chair, object_list, true_objects
from nes_hf.evaluation.modules.base import CaptionMetric
from nes_hf.evaluation.tally import Tally


class Chair(CaptionMetric):
    """CHAIR_s, CHAIR_i and recall. Without `instances`, the class names in each image, it goes by references alone."""

    def _compute(
        self,
        predictions: list[str],
        references: list[list[str]],
        instances: list[list[str]] | None = None,
        synonyms: str | None = None,
    ) -> dict[str, float]:
        objects, tally = object_list(synonyms), Tally()
        known = zip(references, instances or [[]] * len(references), strict=True)
        add_chair(tally, predictions, [true_objects(texts, names, objects) for texts, names in known], objects)
        return {name: score / 100 for name, score in tally.scores().items()}
