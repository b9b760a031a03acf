"""Log-partition functions of the scalar families with one statistic."""

import numpy as np

from dualflat._arrays import Array, Namespace
from dualflat.geometry import Geometry
from dualflat.geometry._special import relative_entropy, total, xlogy


class Scaled(Geometry):
    """factor · G, plus a shift for each coordinate. Taking n trials multiplies G by n."""

    def __init__(self, base: Geometry, factor: float, shift: float = 0.0) -> None:
        self._base, self._factor, self._shift = base, factor, shift

    def __repr__(self) -> str:
        return f"{self._factor:g} × {self._base!r} + {self._shift:g}"

    def _constant(self, x: Array) -> float:
        return float(self._shift * (x.shape[-1] if x.ndim else 1))

    def _potential(self, xp: Namespace, x: Array) -> Array:
        return self._factor * self._base._potential(xp, x) + self._constant(x)

    def _conjugate(self, xp: Namespace, y: Array) -> Array:
        return self._factor * self._base._conjugate(xp, y / self._factor) - self._constant(y)

    def _to_dual(self, xp: Namespace, x: Array) -> Array:
        return self._factor * self._base._to_dual(xp, x)

    def _to_primal(self, xp: Namespace, y: Array) -> Array:
        return self._base._to_primal(xp, y / self._factor)

    def _metric(self, xp: Namespace, x: Array, v: Array) -> Array:
        return self._factor * self._base._metric(xp, x, v)

    def _inverse_metric(self, xp: Namespace, x: Array, v: Array) -> Array:
        return self._base._inverse_metric(xp, x, v) / self._factor

    def _divergence(self, xp: Namespace, x: Array, reference: Array) -> Array:
        return self._factor * self._base._divergence(xp, x, reference)

    def _dual_divergence(self, xp: Namespace, y: Array, reference: Array) -> Array:
        factor = self._factor
        return factor * self._base._dual_divergence(xp, y / factor, reference / factor)


class FailuresPotential(Geometry):
    """G(θ) = start · θ − log(1 − e^θ), for θ < 0: failures before a success, counted from start."""

    def __init__(self, start: int = 0) -> None:
        self._start = start

    def _failures(self, xp: Namespace, x: Array) -> Array:
        return xp.where(x < 0, 1 / xp.expm1(-x), np.nan)

    def _potential(self, xp: Namespace, x: Array) -> Array:
        shift = self._start * x if self._start else 0.0
        return total(xp, xp.log1p(self._failures(xp, x)) + shift)

    def _conjugate(self, xp: Namespace, y: Array) -> Array:
        y = y - self._start
        return total(xp, xlogy(xp, y, y / (1 + y)) - xp.log1p(y))

    def _to_dual(self, xp: Namespace, x: Array) -> Array:
        return self._failures(xp, x) + self._start

    def _to_primal(self, xp: Namespace, y: Array) -> Array:
        return xp.where(y >= self._start, -xp.log1p(1 / (y - self._start)), np.nan)

    def _metric(self, xp: Namespace, x: Array, v: Array) -> Array:
        mean = self._failures(xp, x)
        return v * mean * (1 + mean)

    def _inverse_metric(self, xp: Namespace, x: Array, v: Array) -> Array:
        return v / self._metric(xp, x, 1.0)

    def _divergence(self, xp: Namespace, x: Array, reference: Array) -> Array:
        return _between(xp, self._failures(xp, reference), self._failures(xp, x))

    def _dual_divergence(self, xp: Namespace, y: Array, reference: Array) -> Array:
        return _between(xp, y - self._start, reference - self._start)


def _between(xp: Namespace, mean: Array, reference: Array) -> Array:
    """Return the KL divergence as one of `mean` failures and a success from their expectations."""
    successes = (1 + mean) / (1 + reference)
    change = (mean - reference) / (1 + reference)
    return total(
        xp,
        relative_entropy(xp, mean, reference * successes, change)
        + relative_entropy(xp, xp.ones_like(successes), successes, -change),
    )
