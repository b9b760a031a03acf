"""Draw error against dimension for projected and entropic subgradient descent.

Usage: python examples/dimension.py [picture.png]

The function is f(x) = E ⟨g, x⟩ on the simplex. Each entry of the random subgradient g is ±1, and
only the first leans, towards −1. So ‖g‖∞ is 1 while ‖g‖₂ is √p, which is what sets the two bounds
apart: √(2 log p / T) for the entropic step, and √(p / T) for the projected one. Each method takes
the fixed step that its bound calls for, and answers with its average iterate.
"""

import sys

import matplotlib.pyplot as plt
import numpy as np

import dualflat as dfl

STEPS, LEAN = 2000, 0.5
DIMENSIONS = np.array([10, 30, 100, 300, 1000, 3000, 10_000, 30_000, 100_000])


class Projected:
    """Euclidean steps, projected onto the simplex. A geometry needs no more than these two."""

    def step(self, x, gradient, step_size):
        z = x - step_size * gradient
        ordered = np.sort(z)[::-1]
        level = np.max((np.cumsum(ordered) - 1) / np.arange(1, len(z) + 1))
        return np.maximum(z - level, 0)

    def divergence(self, x, reference):
        return 0.5 * np.sum((x - reference) ** 2)


def error(geometry, p, step_size):
    rng = np.random.default_rng(p)
    learner = dfl.OnlineLearner(geometry, np.full(p, 1 / p), step_size=step_size)
    first = 0.0
    for _ in range(STEPS):
        first += learner.x[0] / STEPS
        gradient = 2.0 * rng.integers(2, size=p, dtype=np.int8) - 1
        gradient[0] = -1 if rng.random() < (1 + LEAN) / 2 else 1
        learner.update(gradient)
    return LEAN * (1 - first)


figure, axes = plt.subplots(figsize=(6.5, 4.2), layout="constrained")
for name, geometry, bound, step_size in (
    ("projected", Projected(), np.sqrt(DIMENSIONS / STEPS), 1 / np.sqrt(DIMENSIONS * STEPS)),
    ("entropic", dfl.geometry.Simplex(), *[np.sqrt(2 * np.log(DIMENSIONS) / STEPS)] * 2),
):
    errors = [error(geometry, p, size) for p, size in zip(DIMENSIONS, step_size, strict=True)]
    (line,) = axes.loglog(DIMENSIONS, errors, "o-", label=name)
    axes.loglog(DIMENSIONS, bound, ":", color=line.get_color(), label=f"{name}: bound")
    print(name, np.round(errors, 3))
axes.axhline(LEAN, color="0.7", linewidth=0.8, label="the worst point")
axes.set(xlabel="dimension p", ylabel="f(average) − min f", ylim=(0.01, 2))
axes.set_title(f"Error on the simplex after {STEPS:,} subgradient steps")
axes.legend()
figure.savefig(sys.argv[1] if len(sys.argv) > 1 else "dimension.png", dpi=110)
