"""What the modules share."""

from abc import ABC, abstractmethod
from typing import Any

from nes_hf.evaluation.tokenizer import tokenize
from nes_hf.modeling.errors import require

evaluate: Any = require("evaluate", "evaluate")
Tokens = list[str]


class CaptionMetric(evaluate.Metric, ABC):
    """`predictions` are captions, and `references` a list of strings for each."""

    def _info(self) -> Any:
        from datasets import Features, List, Value

        features = Features(predictions=Value("string"), references=List(Value("string")))
        return evaluate.MetricInfo(
            self.__doc__, citation="", features=features, inputs_description=CaptionMetric.__doc__
        )

    @staticmethod
    def tokens(predictions: list[str], references: list[list[str]]) -> tuple[list[Tokens], list[list[Tokens]]]:
        """Return the predictions and references as the scorers' tokens."""
        return list(map(tokenize, predictions)), [list(map(tokenize, group)) for group in references]

    @abstractmethod
    def _compute(self, predictions: list[str], references: list[list[str]]) -> dict[str, float]: ...
