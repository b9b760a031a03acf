"""Natural gradients in a metric that the user gives."""

import math
from collections.abc import Callable
from typing import Any

import array_api_compat as compat

from dualflat._arrays import Array, inner, is_finite, largest, like
from dualflat.geometry._numeric import conjugate_gradient, solve
from dualflat.optimize._space import FlatSpace, Point, Space


class GivenMetric:
    """Solves M(x) d = gradient among the directions d that stay within the domain."""

    def __init__(self, metric: Callable[..., Any], args: tuple[Any, ...], space: Space) -> None:
        if not callable(metric):
            raise TypeError("metric must be a function of x. For a fixed one, use lambda x: M.")
        self._metric, self._args, self._space = metric, args, space

    def __call__(self, x: Array, gradient: Array) -> Array:
        xp, size = self._space.xp, math.prod(x.shape)
        metric = self._metric(x, *self._args)
        dense = compat.is_array_api_obj(metric) or isinstance(metric, list | tuple)
        metric = like(xp, metric, x) if dense else metric
        if tuple(getattr(metric, "shape", ())) != (size, size):
            raise ValueError(
                f"metric(x) has shape {getattr(metric, 'shape', None)}, but it must be a matrix or "
                f"a linear operator of shape {(size, size)}."
            )
        gradient = self._space.reduce(Point(x), gradient)
        if largest(xp, gradient) == 0:
            return gradient
        direction = (self._directly if dense else self._iteratively)(metric, x, gradient)
        if not (is_finite(xp, direction) and inner(xp, direction, gradient) >= 0):
            raise ValueError(
                "metric(x) is not positive definite. Add a small multiple of the identity to it."
            )
        return direction

    def _is_constrained(self, x: Array) -> bool:
        ones = self._space.xp.ones_like(x)
        return bool(self._space.xp.any(self._space.reduce(Point(x), ones) != ones))

    def _directly(self, matrix: Array, x: Array, gradient: Array) -> Array:
        xp, size = self._space.xp, matrix.shape[0]
        b = xp.reshape(gradient, (size,))
        if self._is_constrained(x):
            # R reduces a gradient, and the range of N = I − R is normal to the domain. The system
            # says that M d + N λ = b, with Nᵀ d = 0 and R λ = 0.
            identity = xp.eye(size, dtype=x.dtype, device=compat.device(x))
            reduced = self._space.reduce(Point(x), xp.reshape(identity, (size, *x.shape)))
            r = xp.reshape(reduced, (size, size)).mT
            n = identity - r
            matrix = xp.concat(
                [xp.concat([matrix, n], axis=1), xp.concat([n.mT, -r.mT @ r], axis=1)]
            )
            b = xp.concat([b, xp.zeros_like(b)])
        return xp.reshape(solve(xp, matrix, b)[:size], x.shape)

    def _iteratively(self, operator: Any, x: Array, gradient: Array) -> Array:
        space, xp = self._space, self._space.xp

        def multiply(v: Array) -> Array:
            image = xp.reshape(like(xp, operator @ xp.reshape(v, (-1,)), x), x.shape)
            return space.reduce(Point(x), image)

        if isinstance(space, FlatSpace) and self._is_constrained(x):
            return conjugate_gradient(xp, multiply, gradient, lambda r: space.natural(x, r))
        return conjugate_gradient(xp, multiply, gradient)
