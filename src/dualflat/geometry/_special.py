"""Special functions on the Array API.

SciPy's versions fail under `jax.jit` and on tensors that carry gradients. Each `where` here also
guards the input of the branch that it discards, so that no NaN reaches a gradient.
"""

import math

from dualflat._arrays import Array, Namespace

_SERIES_RADIUS = 0.02  # Beyond it the direct formula loses two digits at most.
_SERIES = [1 / math.factorial(k) for k in range(8, 1, -1)]


def total(xp: Namespace, x: Array) -> Array:
    """Sum over the last axis. A scalar counts as a vector of one."""
    return xp.sum(x, axis=-1) if x.ndim else x


def xlogy(xp: Namespace, x: Array, y: Array) -> Array:
    """Return x log y, which is 0 wherever x is."""
    return x * xp.log(xp.where(x == 0, 1.0, y))


def difference(xp: Namespace, a: Array, b: Array) -> Array:
    """Return a − b, which is 0 where both are the same infinity."""
    return xp.where(a == b, 0.0, a - b)


def softplus(xp: Namespace, y: Array) -> Array:
    """Return log(1 + eʸ)."""
    return xp.logaddexp(xp.zeros_like(y), y)


def sigmoid(xp: Namespace, y: Array) -> Array:
    """Return 1/(1 + e⁻ʸ)."""
    small = xp.exp(xp.where(y < 0, y, -y))
    return xp.where(y < 0, small, 1.0) / (1 + small)


def logsumexp(xp: Namespace, y: Array) -> Array:
    """Return log Σ eʸ over the last axis."""
    top = xp.max(y, axis=-1, keepdims=True)
    top = xp.where(xp.isfinite(top), top, 0.0)
    return top[..., 0] + xp.log(xp.sum(xp.exp(y - top), axis=-1))


def softmax(xp: Namespace, y: Array) -> Array:
    """Return eʸ / Σ eʸ over the last axis."""
    weights = xp.exp(y - xp.max(y, axis=-1, keepdims=True))
    return weights / xp.sum(weights, axis=-1, keepdims=True)


def exp_remainder(xp: Namespace, d: Array) -> Array:
    """Return eᵈ − 1 − d, non-negative and with full relative accuracy near 0."""
    near = xp.abs(d) < _SERIES_RADIUS
    small = xp.where(near, d, 0.0)
    series = _SERIES[0] * small + _SERIES[1]
    for coefficient in _SERIES[2:]:
        series = series * small + coefficient
    direct = xp.expm1(d) - xp.where(d == math.inf, 0.0, d)
    return xp.where(near, series * small * small, direct)


def log_ratio(xp: Namespace, x: Array, reference: Array, change: Array | None = None) -> Array:
    """Return log(x / reference), accurate for a ratio near 1 or beyond the dtype's range.

    `change` is x − reference, where the caller knows it better than the subtraction would.
    """
    change = x - reference if change is None else change
    near = xp.abs(change) < 0.5 * reference
    relative = xp.where(near, change, 0.0) / xp.where(near, reference, 1.0)
    return xp.where(near, xp.log1p(relative), xp.log(x) - xp.log(reference))


def relative_entropy(
    xp: Namespace, x: Array, reference: Array, change: Array | None = None
) -> Array:
    """Return x log(x / reference) − x + reference for each entry; 0 log 0 is 0."""
    change = x - reference if change is None else change
    zero = x == 0
    ratio = log_ratio(
        xp, xp.where(zero, 1.0, x), xp.where(zero, 1.0, reference), xp.where(zero, 0.0, change)
    )
    near = xp.abs(ratio) < 1
    close = x * exp_remainder(xp, -xp.where(near, ratio, 0.0))
    return xp.where(zero, reference, xp.where(near, close, x * ratio - change))


def exp_divergence(xp: Namespace, y: Array, reference: Array) -> Array:
    """Return the Bregman divergence of the exponential function, for each entry."""
    d = difference(xp, y, reference)
    weight = xp.exp(reference)
    far = d > 1  # The weight may have underflowed while exp(d) overflows.
    direct = xp.exp(y) - weight * (1 + xp.where(weight == 0, 0.0, d))
    return xp.where(far, direct, weight * exp_remainder(xp, xp.where(far, 0.0, d)))


def logsumexp_divergence(xp: Namespace, y: Array, reference: Array) -> Array:
    """Return the Bregman divergence of log Σ eʸ over the last axis."""
    log_weights = reference - logsumexp(xp, reference)[..., None]
    weights = xp.exp(log_weights)
    d = difference(xp, y, reference)
    centre = xp.sum(weights * xp.where(weights == 0, 0.0, d), axis=-1, keepdims=True)
    # With d centred, the divergence is log Σ w eᵈ = log(1 + Σ w (eᵈ − 1 − d)).
    d = d - centre
    bounded = xp.where(xp.abs(d) < 30, d, 0.0)
    shifted = y - logsumexp(xp, reference)[..., None] - centre
    remote = xp.exp(shifted) - weights * (1 + xp.where(weights == 0, 0.0, d))
    terms = xp.where(xp.abs(d) < 30, weights * exp_remainder(xp, bounded), remote)
    close = xp.log1p(xp.sum(terms, axis=-1))
    far = logsumexp(xp, y) - logsumexp(xp, reference) - centre[..., 0]
    return xp.where(close < 1, close, far)
