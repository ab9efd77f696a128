"""Logistic regression, for the few weights that turn evidence into a chance."""

from collections.abc import Sequence

import torch

from nes_hf.modeling.evidence import Signals, Weights

Sample = tuple[list[float], bool]


def fit_logistic(samples: Sequence[Sample], penalty: float = 1.0) -> list[float]:
    """Return weights for `probability`, fitted by Newton's method on standardised signals."""
    signals = torch.tensor([values for values, _ in samples], dtype=torch.float64)
    labels = torch.tensor([label for _, label in samples], dtype=torch.float64)
    mean, deviation = signals.mean(0), signals.std(0, correction=0).clamp(min=1e-6)
    inputs = torch.cat([(signals - mean) / deviation, torch.ones_like(signals[:, :1])], 1)
    ridge = torch.tensor([penalty] * len(mean) + [0.01]).double()
    weights = torch.zeros_like(ridge)
    for _ in range(50):
        chances = (inputs @ weights).sigmoid()
        curvature = (inputs.T * chances * (1 - chances)) @ inputs + ridge.diag()
        weights -= 0.5 * torch.linalg.solve(curvature, inputs.T @ (chances - labels) + ridge * weights)
    slopes = weights[:-1] / deviation
    return [round(value, 5) for value in (*slopes.tolist(), float(weights[-1] - slopes @ mean))]


def fit_named(weights: Weights, name: str, samples: Sequence[tuple[Signals, bool]], penalty: float = 1.0) -> None:
    """Fit the model `name` to named signals, and put it among the weights."""
    weights[name] = fit_logistic([(list(signals.values()), label) for signals, label in samples], penalty)
    weights.setdefault("signals", {})[name] = list(samples[0][0])
