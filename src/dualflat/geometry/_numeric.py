"""Numerical stand-ins for closed forms: derivatives, linear solves, inverses and divergences."""

import math
from collections.abc import Callable

import numpy as np

from dualflat._arrays import Array, Namespace, epsilon, inner, is_finite, largest
from dualflat.geometry._special import total

Map = Callable[[Array], Array]

_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(4)
# Points and weights on [0, 1] for the integral of (1 − t) f(t).
_QUADRATURE = [
    (float(1 + t) / 2, float(w * (1 - t)) / 4) for t, w in zip(_NODES, _WEIGHTS, strict=True)
]


def bregman(
    xp: Namespace,
    potential: Map,
    gradient: Map,
    metric: Callable[[Array, Array], Array],
    x: Array,
    reference: Array,
) -> Array:
    """Return the Bregman divergence of any potential, without cancellation for close points.

    Where the definition loses digits, Taylor's remainder ∫ (1 − t) ⟨d, ∇²G(reference + t d) d⟩ dt
    takes its place, provided that the two agree within the definition's own rounding.
    """
    x, reference = xp.broadcast_arrays(x, reference)
    d = x - reference
    slope = gradient(reference)
    here, there = potential(x), potential(reference)
    direct = here - there - total(xp, xp.where(d == 0, 0.0, slope * d))
    size = xp.abs(here) + xp.abs(there) + total(xp, xp.abs(slope * reference))
    # A potential can also cancel inside itself, as log cosh does at 0, hence the 1.
    rounding = 64 * epsilon(xp, x) * (size + 1)
    doubtful = direct < 1e9 * rounding
    if not bool(xp.any(doubtful)):
        return direct
    integral = sum(w * total(xp, d * metric(reference + t * d, d)) for t, w in _QUADRATURE)
    # When the definition holds most of its digits, it can tell that the quadrature is coarse.
    middle = total(xp, d * metric(reference + d / 3, d)) / 2
    resolved = xp.abs(integral - middle) <= 1e-2 * integral
    use = doubtful & resolved & (xp.abs(integral - direct) <= rounding)
    return xp.where(use, integral, xp.where(direct < 0, 0.0, direct))


def derivative(xp: Namespace, function: Map, x: Array, v: Array) -> Array:
    """Return the derivative of `function` at x along v, by fourth-order central differences.

    The step shrinks until the differences over one and two steps agree, which finds the
    function's own scale and keeps clear of the edge of its domain.
    """
    length = largest(xp, v)
    if length == 0:
        return xp.zeros_like(x)
    eps = epsilon(xp, x)
    h = eps**0.2 * max(1.0, largest(xp, x)) / length
    best, best_error = xp.full_like(x, math.nan), math.inf
    for _ in range(200):
        one = (function(x + h * v) - function(x - h * v)) / (2 * h)
        two = (function(x + 2 * h * v) - function(x - 2 * h * v)) / (4 * h)
        size = largest(xp, one)
        if size == 0:
            return one if best_error == math.inf else best
        error = largest(xp, one - two) / size
        if error < best_error:
            best, best_error = (4 * one - two) / 3, error
        elif best_error < 1e-2:
            break  # Rounding has taken over.
        if error < eps**0.4:
            break
        h /= 4 if error < 1e-2 else 32
    return best


def conjugate_gradient(
    xp: Namespace, operator: Map, b: Array, precondition: Map = lambda r: r
) -> Array:
    """Solve operator(v) = b for a positive definite operator. NaN means that it is not one.

    A singular preconditioner confines the solution to its range.
    """
    solution, residual = xp.zeros_like(b), b
    direction = precondition(residual)
    energy = first = inner(xp, residual, direction)
    for _ in range(50 + 4 * math.prod(b.shape)):
        if energy <= (16 * epsilon(xp, b)) ** 2 * first:
            break
        image = operator(direction)
        curvature = inner(xp, direction, image)
        if not curvature > 0:
            return xp.full_like(b, math.nan) if energy == first else solution
        solution = solution + (energy / curvature) * direction
        residual = residual - (energy / curvature) * image
        smoothed = precondition(residual)
        energy, previous = inner(xp, residual, smoothed), energy
        direction = smoothed + (energy / previous) * direction
    return solution


def solve(xp: Namespace, matrix: Array, b: Array) -> Array:
    """Solve a dense system. NaN means that it is singular."""
    try:
        return xp.linalg.solve(matrix, b[:, None])[:, 0]
    except (np.linalg.LinAlgError, RuntimeError):  # NumPy's and PyTorch's way to say so.
        return xp.full_like(b, math.nan)


def invert_gradient(
    xp: Namespace,
    potential: Map,
    gradient: Map,
    inverse_metric: Callable[[Array, Array], Array],
    y: Array,
    x: Array,
) -> Array:
    """Solve gradient(x) = y by damped Newton steps from x. NaN means that there is no solution."""
    eps = epsilon(xp, y)
    residual = gradient(x) - y
    merit = float(potential(x)) - inner(xp, x, y)
    scale = max(largest(xp, y), largest(xp, residual) * eps)
    previous = math.inf
    for _ in range(500):
        error = largest(xp, residual)
        if error <= eps * scale:
            return x
        move = inverse_metric(x, residual)
        if not inner(xp, move, residual) > 0:
            move = residual  # A flat spot, such as that of x⁴ at 0.
        elif error >= 0.9 * previous and _is_rounding(xp, x, move, error / max(scale, 1.0)):
            return x
        slope = inner(xp, move, residual)
        previous = error
        noise = 16 * eps * (abs(merit) + abs(inner(xp, x, y)) + 1)
        for halvings in range(200):
            trial = x - move * 0.5**halvings
            trial_residual = gradient(trial) - y
            trial_merit = float(potential(trial)) - inner(xp, trial, y)
            overshoot = -inner(xp, move, trial_residual)
            finite = is_finite(xp, trial_residual) and math.isfinite(trial_merit)
            if finite and trial_merit <= merit + noise and overshoot <= 0.5 * slope:
                break
        else:
            break
        x, residual, merit = trial, trial_residual, trial_merit
    return xp.full_like(y, math.nan)


def _is_rounding(xp: Namespace, x: Array, move: Array, error: float) -> bool:
    """Say whether a Newton step that has stopped helping is small enough to be mere rounding."""
    eps = epsilon(xp, x)
    slight = error <= eps**0.5 and largest(xp, move) <= eps**0.5 * max(largest(xp, x), 1.0)
    return slight or bool(xp.all(xp.abs(move) <= 4 * eps * xp.abs(x)))
