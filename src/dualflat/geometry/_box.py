"""The entropy on a box."""

import math

import numpy as np

from dualflat._arrays import Array, Namespace, like
from dualflat._errors import DomainError
from dualflat.geometry._base import Geometry
from dualflat.geometry._special import (
    logsumexp_divergence,
    relative_entropy,
    sigmoid,
    softplus,
    total,
    xlogy,
)


class Box(Geometry):
    """G(x) = Σ s log s + (1 − s) log(1 − s), where s = (x − lower) / (upper − lower).

    The bounds are finite numbers or arrays. Since G sees only s, steps do not depend on the unit
    of any coordinate. The dual of `Box(0, 1)` is the geometry of the Bernoulli family.

    Examples
    --------
    >>> Box(0, [1, 10]).to_primal([0.0, 0.0])
    array([0.5, 5. ])
    """

    _rule = (
        "every entry must lie strictly between its bounds: a mirror step never leaves a face. "
        "Move it inside, for instance to the middle"
    )

    def __init__(self, lower: Array, upper: Array) -> None:
        self.lower, self.upper = _bound(lower), _bound(upper)
        if not (np.isfinite(self.lower).all() and np.isfinite(self.upper).all()):
            raise ValueError(
                "A box needs finite bounds. For a coordinate that lacks one, join Orthant or "
                "Euclidean to the box with Product."
            )
        if not (self.lower < self.upper).all():
            raise ValueError(f"Each lower bound must be below its upper bound in {self!r}.")

    def __repr__(self) -> str:
        bounds = (
            np.array2string(bound, separator=", ", threshold=8)
            for bound in (self.lower, self.upper)
        )
        return "Box({}, {})".format(*bounds)

    def _width(self, xp: Namespace, x: Array) -> Array:
        return like(xp, self.upper, x) - like(xp, self.lower, x)

    def _middle(self, xp: Namespace, x: Array) -> Array:
        return like(xp, self.lower, x) / 2 + like(xp, self.upper, x) / 2

    def _shares(self, xp: Namespace, x: Array) -> tuple[Array, Array]:
        """Return s and 1 − s, each measured from its own face."""
        lower, upper = like(xp, self.lower, x), like(xp, self.upper, x)
        return (x - lower) / (upper - lower), (upper - x) / (upper - lower)

    def _potential(self, xp: Namespace, x: Array) -> Array:
        below, above = self._shares(xp, x)
        return total(xp, xlogy(xp, below, below) + xlogy(xp, above, above))

    def _conjugate(self, xp: Namespace, y: Array) -> Array:
        lower = like(xp, self.lower, y)
        offset = lower * xp.where(lower == 0, 0.0, y)
        return total(xp, offset + softplus(xp, self._width(xp, y) * y))

    def _to_dual(self, xp: Namespace, x: Array) -> Array:
        below, above = self._shares(xp, x)
        lean = 2 * (x - self._middle(xp, x)) / self._width(xp, x)
        central = xp.abs(lean) < 0.5  # Measured from a face, a point here would lose digits.
        logit = xp.where(
            central, 2 * xp.atanh(xp.where(central, lean, 0.0)), xp.log(below) - xp.log(above)
        )
        return logit / self._width(xp, x)

    def _to_primal(self, xp: Namespace, y: Array) -> Array:
        width = self._width(xp, y)
        inset = width * sigmoid(xp, width * xp.where(y < 0, y, -y))
        outer = xp.where(y < 0, like(xp, self.lower, y) + inset, like(xp, self.upper, y) - inset)
        central = self._middle(xp, y) + width * xp.tanh(width * y / 2) / 2
        return xp.where(xp.abs(width * y) < 1, central, outer)

    def _metric(self, xp: Namespace, x: Array, v: Array) -> Array:
        return v / self._inverse_metric(xp, x, 1.0)

    def _inverse_metric(self, xp: Namespace, x: Array, v: Array) -> Array:
        return v * (x - like(xp, self.lower, x)) * (like(xp, self.upper, x) - x)

    def _dual_metric(self, xp: Namespace, y: Array, v: Array) -> Array:
        width = self._width(xp, y)
        return v * width**2 * sigmoid(xp, width * y) * sigmoid(xp, -width * y)

    def _dual_inverse_metric(self, xp: Namespace, y: Array, v: Array) -> Array:
        return v / self._dual_metric(xp, y, 1.0)

    def _divergence(self, xp: Namespace, x: Array, reference: Array) -> Array:
        (below, above), (from_below, from_above) = self._shares(xp, x), self._shares(xp, reference)
        change = (x - reference) / self._width(xp, x)
        return total(
            xp,
            relative_entropy(xp, below, from_below, change)
            + relative_entropy(xp, above, from_above, -change),
        )

    def _dual_divergence(self, xp: Namespace, y: Array, reference: Array) -> Array:
        def logits(z: Array) -> Array:
            # Each coordinate is a simplex of two, and the larger logit is kept at 0.
            z = self._width(xp, z) * z
            return xp.stack([xp.where(z < 0, z, 0.0), xp.where(z < 0, 0.0, -z)], axis=-1)

        return total(xp, logsumexp_divergence(xp, logits(y), logits(reference)))

    def _restrain(self, xp: Namespace, y: Array) -> Array:
        limit = -0.5 * math.log(xp.finfo(y.dtype).smallest_normal) / self._width(xp, y)
        return xp.maximum(xp.minimum(y, limit), -limit)

    def _gap(self, xp: Namespace, x: Array, gradient: Array) -> Array:
        face = xp.where(gradient > 0, like(xp, self.lower, x), like(xp, self.upper, x))
        return total(xp, gradient * (x - face))

    def _radius(self, xp: Namespace, x: Array) -> float:
        return -float(xp.sum(xp.log(xp.minimum(*self._shares(xp, x)))))

    def _check(self, xp: Namespace, x: Array, name: str) -> None:
        bounds, shape = np.broadcast_shapes(self.lower.shape, self.upper.shape), tuple(x.shape)
        pairs = zip(reversed(bounds), reversed(shape), strict=False)
        if len(bounds) > len(shape) or any(bound not in (1, size) for bound, size in pairs):
            raise DomainError(f"{name} has shape {shape}, but the bounds have shape {bounds}.")
        super()._check(xp, x, name)


def _bound(value: Array) -> Array:
    return np.array(value.tolist() if hasattr(value, "tolist") else value, dtype=np.float64)
