"""The terms of a logistic regression's rows, and their sums, in one sweep."""

import numpy as np

from dualflat._kernels._compile import kernel
from dualflat._types import Floats

_TINY = np.finfo(np.float64).tiny
_SIDE_BY_SIDE = 32
_RUN = 512 * _SIDE_BY_SIDE  # A product of 512 factors of at most 2 cannot overflow.


@kernel(fast=True)
def logistic_terms(
    y: Floats, eta: Floats, odds: Floats, scores: Floats, weights: Floats
) -> tuple[float, float, float]:
    """Fill in the scores and weights. Return the deviance, Pearson's statistic and Σ weights.

    y is 0 or 1, and `odds` is exp(−|η|).
    """
    loss = pearson = weight = 0.0
    for i in range(len(y)):
        near = 1 / (1 + odds[i])
        far, wrong = odds[i] * near, 1 - y[i] if eta[i] >= 0 else y[i]
        scores[i], weights[i] = far - wrong if eta[i] >= 0 else wrong - far, far * near
        loss += wrong * abs(eta[i])
        pearson += 1 / max(odds[i], _TINY) if wrong else odds[i]
        weight += weights[i]
    return 2 * (loss + _sum_log1p(odds)), pearson, weight


@kernel()
def _sum_log1p(x: Floats) -> float:
    """Take one logarithm for many factors. Their product is held less 1, to keep its digits."""
    total = 0.0
    for first in range(0, len(x), _RUN):
        products = np.zeros(_SIDE_BY_SIDE)
        for start in range(first, min(first + _RUN, len(x)), _SIDE_BY_SIDE):
            run = x[start : start + _SIDE_BY_SIDE]
            for j in range(len(run)):
                products[j] += run[j] + products[j] * run[j]
        for product in products:
            total += np.log1p(product)
    return total
