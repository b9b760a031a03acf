"""The von Neumann entropy on matrices of a fixed trace, with eigenvalues from 0 to 1."""

import math

import array_api_compat as compat

from dualflat._arrays import Array, Namespace, epsilon, like
from dualflat._errors import DomainError
from dualflat._settings import whole
from dualflat.geometry._special import exp_divergence, log_ratio, logsumexp, relative_entropy, xlogy
from dualflat.geometry._spectral import (
    Spectral,
    adjoint,
    compose,
    hermitian,
    identity,
    overlaps,
    spectrum,
    trace_product,
)


class Fantope(Spectral):
    """G(P) = tr P log P on {0 ⪯ P ⪯ I, tr P = rank}, the convex hull of the projectors.

    The step takes exp(log P − α∇f), and scales it to the right trace with its eigenvalues capped at
    1. Dual coordinates are log P, up to a multiple of I. The metric holds where no cap binds.

    Examples
    --------
    >>> import numpy as np
    >>> Fantope(2).step(np.eye(3) * 2 / 3, np.diag([-9.0, 0, 0]), 1.0).diagonal().round(9)
    array([1. , 0.5, 0.5])
    """

    _rule = (
        "A start must be positive definite, as a mirror step never leaves zero. "
        "Take a multiple of the identity, or mix a little of one in"
    )
    _has_cap = True

    def __init__(self, rank: int) -> None:
        self.rank: int = whole("rank", rank)

    def __repr__(self) -> str:
        return f"Fantope({self.rank})"

    def _potential(self, xp: Namespace, x: Array) -> Array:
        values = _sizes(xp, x, 0.0)[0]
        return xp.sum(xlogy(xp, values, values), axis=-1)

    def _conjugate(self, xp: Namespace, y: Array) -> Array:
        values = spectrum(xp, y)[0]
        logs = self._capped(xp, values)
        return xp.vecdot(xp.exp(logs), values - logs)

    def _to_dual(self, xp: Namespace, x: Array) -> Array:
        values, vectors = _sizes(xp, x)
        return compose(xp, xp.log(values), vectors)

    def _to_primal(self, xp: Namespace, y: Array) -> Array:
        values, vectors = spectrum(xp, y)
        return compose(xp, xp.exp(self._capped(xp, values)), vectors)

    def _locate(self, xp: Namespace, y: Array, near: Array, restrain: bool) -> tuple[Array, Array]:
        values, vectors = spectrum(xp, y)
        logs = self._capped(xp, values)
        logs = xp.maximum(logs, like(xp, _least_log(xp, y), logs)) if restrain else logs
        return compose(xp, xp.exp(logs), vectors), compose(xp, logs, vectors)

    def _restrain(self, xp: Namespace, y: Array) -> Array:
        values, vectors = spectrum(xp, y)
        floor = _least_log(xp, y)
        return y + compose(xp, xp.where(values < floor, floor - values, 0.0), vectors)

    def _metric(self, xp: Namespace, x: Array, v: Array) -> Array:
        means, vectors = _logarithmic_means(xp, x)
        return (
            vectors
            @ (adjoint(xp, vectors) @ hermitian(xp, v) @ vectors / means)
            @ adjoint(xp, vectors)
        )

    def _inverse_metric(self, xp: Namespace, x: Array, v: Array) -> Array:
        means, vectors = _logarithmic_means(xp, x)
        return (
            vectors
            @ (adjoint(xp, vectors) @ self._reduce(xp, x, v) @ vectors * means)
            @ adjoint(xp, vectors)
        )

    def _divergence(self, xp: Namespace, x: Array, reference: Array) -> Array:
        (own, vectors), (others, axes) = _sizes(xp, x, 0.0), _sizes(xp, reference)
        pairs = relative_entropy(xp, *xp.broadcast_arrays(own[..., :, None], others[..., None, :]))
        return xp.sum(overlaps(xp, vectors, axes) * pairs, axis=(-2, -1))

    def _dual_divergence(self, xp: Namespace, y: Array, reference: Array) -> Array:
        (values, vectors), (others, axes) = spectrum(xp, y), spectrum(xp, reference)
        logs, other_logs = self._capped(xp, values), self._capped(xp, others)
        shares = overlaps(xp, vectors, axes)
        pairs = exp_divergence(
            xp, *xp.broadcast_arrays(logs[..., :, None], other_logs[..., None, :])
        )
        cut = (values - values[..., :1]) - (logs - logs[..., :1])  # What the cap took off.
        pressure = xp.where(logs == 0, cut, 0.0)[..., :, None] * -xp.expm1(other_logs)[..., None, :]
        return xp.sum(shares * (pairs + pressure), axis=(-2, -1))

    def _reduce(self, xp: Namespace, x: Array, gradient: Array) -> Array:
        level = trace_product(xp, x, gradient)[..., None, None] / self.rank
        return hermitian(xp, gradient) - level * identity(xp, x)

    def _gap(self, xp: Namespace, x: Array, gradient: Array) -> Array:
        values = spectrum(xp, self._reduce(xp, x, gradient))[0]
        gap = -xp.sum(values[..., : self.rank], axis=-1)
        return xp.where(gap < 0, 0.0, gap)

    def _radius(self, xp: Namespace, x: Array) -> float:
        return -float(xp.sum(xp.log(_sizes(xp, x)[0][..., : self.rank])))

    def _capped(self, xp: Namespace, values: Array) -> Array:
        """Return min(0, values − τ), with the τ at which the exponentials sum to the rank.

        Capping just the m largest overstates that sum unless m is right, so τ is the least over m.
        """
        size, device = values.shape[-1], compat.device(values)
        if self.rank > size:
            raise ValueError(
                f"{self!r} needs matrices of at least {self.rank} rows, but got {size}."
            )
        values = values - values[..., size - self.rank, None]
        capped = xp.arange(self.rank, dtype=values.dtype, device=device)
        free = xp.arange(size, dtype=values.dtype, device=device) < size - capped[:, None]
        shifts = logsumexp(xp, xp.where(free, values[..., None, :], -math.inf)) - xp.log(
            self.rank - capped
        )
        logs = values - xp.min(shifts, axis=-1, keepdims=True)
        return xp.where(logs > 0, 0.0, logs)

    def _check_spectrum(self, xp: Namespace, values: Array, name: str) -> None:
        slack = max(1e-6, epsilon(xp, values) ** 0.5)
        error = float(xp.max(xp.abs(xp.sum(values, axis=-1) - self.rank)))
        if error > slack * self.rank or float(xp.max(values)) > 1 + slack:
            raise DomainError(
                f"{name} must have trace {self.rank} and no eigenvalue above 1. For a matrix of d "
                f"rows, start from eye(d) * {self.rank} / d."
            )


def _sizes(xp: Namespace, x: Array, least: float = 1e-3) -> tuple[Array, Array]:
    """Return the spectrum. What rounding could make zero is raised to `least` roundings."""
    values, vectors = spectrum(xp, x)
    unit = epsilon(xp, values) * xp.abs(values[..., -1:])
    raised = xp.where(values <= 0, least * unit, values)
    return xp.where(values < -64 * values.shape[-1] * unit, math.nan, raised), vectors


def _least_log(xp: Namespace, y: Array) -> float:
    """Hold an eigenvalue here at the least. Far lower, its eigenvector could hardly be turned."""
    return 2 * math.log(epsilon(xp, y))


def _logarithmic_means(xp: Namespace, x: Array) -> tuple[Array, Array]:
    """Return (λᵢ − λⱼ) / (log λᵢ − log λⱼ), the divided differences of exp, and the vectors."""
    values, vectors = _sizes(xp, x)
    a, b = xp.broadcast_arrays(values[..., :, None], values[..., None, :])
    return xp.where(a == b, a, (a - b) / xp.where(a == b, 1.0, log_ratio(xp, a, b))), vectors
