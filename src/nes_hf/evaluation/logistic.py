"""Logistic regression, for the few weights that turn evidence into a chance."""

from collections.abc import Sequence

import torch

from nes_hf.modeling.evidence import Signals, Weights

Sample = tuple[list[float], bool]


def fit_logistic(samples: Sequence[Sample], penalty: float = 1.0, prior: Sequence[float] = ()) -> list[float]:
    """Return weights and a bias, by Newton's method on standardised signals. The penalty draws them to `prior`."""
    signals = torch.tensor([values for values, _ in samples], dtype=torch.float64)
    labels = torch.tensor([label for _, label in samples], dtype=torch.float64)
    mean, deviation = signals.mean(0), signals.std(0, correction=0).clamp(min=1e-6)
    inputs = torch.cat([(signals - mean) / deviation, torch.ones_like(signals[:, :1])], 1)
    ridge = torch.tensor([penalty] * len(mean) + [0.01]).double()
    weights, start = torch.zeros_like(ridge), torch.tensor(list(prior) or [0.0] * len(ridge), dtype=torch.float64)
    offsets = signals @ start[:-1] + start[-1]
    for _ in range(50):
        chances = (inputs @ weights + offsets).sigmoid()
        curvature = (inputs.T * chances * (1 - chances)) @ inputs + ridge.diag()
        step = torch.linalg.solve(curvature, inputs.T @ (chances - labels) + ridge * weights)
        weights -= 0.5 * step / step.abs().max().div(4).clamp(min=1)  # far from the optimum, a whole step overshoots
    slopes = weights[:-1] / deviation
    return [round(value, 5) for value in (start + torch.cat([slopes, weights[-1:] - slopes @ mean])).tolist()]


def fit_named(weights: Weights, name: str, samples: Sequence[tuple[Signals, bool]], penalty: float = 1.0) -> None:
    """Fit the model `name` to named signals, from any weights that it has for them, and put it among the weights."""
    known, names = weights.get("signals", {}), list(samples[0][0])
    prior = weights[name] if known.get(name) == names else ()
    weights[name] = fit_logistic([(list(signals.values()), label) for signals, label in samples], penalty, prior)
    weights["signals"] = known | {name: names}
