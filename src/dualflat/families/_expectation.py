"""Expectations under a scalar family, by summation or quadrature."""

from collections.abc import Callable
from itertools import pairwise

import numpy as np
from scipy.integrate import quad

from dualflat._types import Floats
from dualflat.families._base import Likelihood, Params


def expectation(family: Likelihood, params: Params, function: Callable[[Floats], Floats]) -> Floats:
    """Return E function(x). Draws from the family only show where its mass lies."""
    if family.joint:
        raise NotImplementedError(f"{family!r} is not scalar, so this has no general formula.")
    draws = np.asarray(family.sample(params, 4096, np.random.default_rng(0)), dtype=np.float64)
    support = family.support

    def term(x: Floats) -> Floats:
        density = np.exp(family.log_density(x, params))
        return np.where(density > 0, density * function(x), 0.0)

    if not support.whole:
        cuts = [
            support.lower,
            *np.quantile(draws, [0, 0.01, 0.1, 0.5, 0.9, 0.99, 1]),
            support.upper,
        ]
        pieces = (
            quad(term, a, b, epsabs=1e-13, epsrel=1e-12, full_output=1) for a, b in pairwise(cuts)
        )
        return np.asarray(sum(piece[0] for piece in pieces))
    reach, centre = 10 * (np.ptp(draws) + 5), np.rint(np.median(draws))
    low, high = max(support.lower, centre - reach), min(support.upper, centre + reach)
    if low > support.lower and high < support.upper:
        # For a wide bell clear of both ends, a coarse sum is exact far beyond rounding.
        stride = max(1.0, np.floor(draws.std() / 16))
        return np.asarray(stride * term(np.arange(low, high + 1, stride)).sum())
    total = 0.0
    while low <= support.upper:
        stop = min(low + 2**20, high + 1, support.upper + 1)
        part = float(term(np.arange(low, stop)).sum())
        total, low = total + part, stop
        if low > high:
            if abs(part) <= 1e-16 * abs(total):
                break
            high += reach
            reach *= 2
    return np.asarray(total)
