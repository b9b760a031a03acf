"""The residual that rounding alone would leave near an iterate."""

import math

from dualflat._arrays import Array, inner, is_finite, largest
from dualflat.optimize._objective import Objective
from dualflat.optimize._space import Point
from dualflat.optimize._stopping import Iterate


def rounding(objective: Objective, iterate: Iterate) -> float:
    """Scale the gradient's change over a small move down to a move of a few roundings.

    A kink, where the gradient jumps, is scaled down too, and so is not mistaken for rounding.
    """
    xp, space, eps, x = objective.xp, objective.space, objective.eps, iterate.x
    ripple, nudge = _ripple(objective, x)
    value, gradient = objective.call(x + eps**0.5 * nudge)
    change = (gradient - iterate.gradient) / eps**0.5
    if not (math.isfinite(value) and is_finite(xp, change)):
        change = xp.zeros_like(x)
    noise = 64 * eps * (xp.abs(change) + xp.abs(iterate.gradient))
    if objective.test == "gradient mapping":
        natural = space.natural(x, noise) if hasattr(space.geometry, "inverse_metric") else noise
        first = objective.residual(objective.start.point, objective.start.gradient)
        return 64 * eps * first + math.sqrt(abs(inner(xp, noise, natural)))
    if space.has_matrices:  # Small eigenvalues keep no digits of their own.
        noise = noise + eps**0.5 / 100 * largest(xp, space.reduce(Point(x), iterate.gradient))
    level = max(
        objective.residual(Point(x), xp.astype(sign * noise * ripple, x.dtype)) for sign in (1, -1)
    )
    if eps < 1e-10 or objective.bounded or space.has_matrices or space.is_curved:
        return level
    # In float32, one stiff variable's rounding can exceed the whole gradient of the others.
    clear = xp.where(xp.abs(iterate.gradient) > 8 * noise, iterate.gradient, xp.zeros_like(x))
    return 0.0 if objective.residual(Point(x), clear) > 0.01 * level else level


def _ripple(objective: Objective, x: Array) -> tuple[Array, Array]:
    """Return an irregular pattern of size 1, and a move that follows it and keeps to the domain."""
    xp = objective.xp
    ripple = xp.cos(2.4 * xp.cumulative_sum(xp.ones_like(xp.abs(xp.reshape(x, (-1,))))))
    ripple = xp.reshape(ripple, x.shape)
    if not objective.space.has_matrices:
        size = xp.abs(x) if objective.bounded else xp.abs(x) + xp.abs(x - objective.start.x)
        return ripple, ripple * size
    ripple = (ripple + ripple.mT) / 2
    each = xp.linalg.diagonal(ripple)  # Scaling rows and columns alike keeps a matrix positive.
    down, across = each[..., :, None], each[..., None, :]
    return ripple, x * (down * (1 + objective.eps**0.5 * across) + across)
