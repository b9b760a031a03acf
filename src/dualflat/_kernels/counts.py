"""The three sweeps of a mirror step on Poisson counts.

In NumPy they take forty passes over the image, and twice as long as its two convolutions.
"""

import numpy as np

from dualflat._kernels._compile import kernel
from dualflat._types import Floats

_SERIES = tuple(2 / n for n in range(19, 0, -2))  # Of log((1 + s)/(1 − s)), over s.


@kernel(fast=True)
def _log(x: float) -> float:
    """Return log x for a normal x > 0, in operations that vectorise."""
    bits = np.float64(x * 1.4142135623730951).view(np.int64) >> 52
    power = float(np.int32(bits - 1023))
    mantissa = x * float(np.int64((2046 - bits) << 52).view(np.float64))  # From 1/√2 to √2.
    s, total = (mantissa - 1) / (mantissa + 1), 0.0
    for coefficient in _SERIES:
        total = total * (s * s) + coefficient
    return power * 0.6931471805599453 + s * total


@kernel(fast=True)
def compare(signal: Floats, background: Floats, y: Floats, least: float, ratios: Floats) -> float:
    """Fill in y/m for m = signal + background, and return Σ y log(y/m) − y + m."""
    total = 0.0
    for i in range(len(y)):
        mean = max(signal[i] + background[i], least)
        ratios[i] = y[i] / mean
        total += y[i] * _log(max(ratios[i], 1e-300)) + (mean - y[i])
    return total


@kernel(fast=True)
def slopes(
    back: Floats, sums: Floats, x: Floats, gradient: Floats, relative: Floats
) -> tuple[float, float]:
    """Fill in sums − back, and that over the sums. Return Σ x · gradient, and Σ x · sums."""
    slope = sources = 0.0
    for j in range(len(x)):
        gradient[j] = sums[j] - back[j] if sums[j] > 0 else 0.0
        relative[j] = gradient[j] / sums[j] if sums[j] > 0 else 0.0
        slope += x[j] * gradient[j]
        sources += x[j] * sums[j]
    return slope, sources


@kernel(fast=True)
def advance(
    x: Floats,
    relative: Floats,
    reach: Floats,
    size: float,
    momentum: float,
    floor: Floats,
    velocity: Floats,
    moved: Floats,
) -> None:
    """Take a step with Nesterov's momentum on log x. (2 + z)/(2 − z) stands for eᶻ, both ways."""
    for j in range(len(x)):
        pull = size * reach[j] * 2 * relative[j] / (relative[j] - 2)
        velocity[j] = momentum * velocity[j] + pull
        z = min(max(momentum * velocity[j] + pull, -1.5), 1.5)
        moved[j] = max(x[j] * (2 + z) / (2 - z), floor[j])
