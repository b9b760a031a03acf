"""D-optimal designs: where to measure, so that a linear model is known best."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import linalg
from scipy.optimize import OptimizeResult

from dualflat._kernels.threads import map_threads, serial_blas, thread_count
from dualflat._types import Floats, Indices
from dualflat.data._matrix import read_matrix
from dualflat.geometry import Simplex
from dualflat.optimize._driver import Method, drive
from dualflat.optimize._minimize import descent
from dualflat.optimize._stopping import Iterate, Stall, Status, Stopping
from dualflat.problems._checks import reported
from dualflat.problems._nonnegative import candidates, nonnegative_step

_MOST_FOR_NEWTON = 3000  # Rows in the support.
_BLOCK_CELLS = 2**16
_HANDOVER = 0.02  # The gap for each column, at which the support is roughly known.


def optimal_design(
    X: Any,
    *,
    tol: float = 1e-8,
    max_iter: int = 20_000,
    columns: Any = None,
    n_jobs: int | None = None,
) -> OptimizeResult:
    """Find the weights x on candidate rows that maximise log det Σ xᵢ XᵢᵀXᵢ.

    Parameters
    ----------
    X
        One row for each possible measurement, and one column for each coefficient of the model,
        with ones for any intercept: an array, a data frame or a CSV file.
    tol
        The gap at which to stop.
    columns
        The columns to use, by name or position. All of them by default.
    n_jobs
        The number of threads. All cores by default.

    Returns
    -------
    OptimizeResult
        `fun` is minus that log-determinant, and no weights make it lower by more than `gap`.
        `support` lists the rows of positive weight, and `variances` has each row's variance of
        prediction, which at the optimum is at most the number of columns.

    Examples
    --------
    >>> t = np.linspace(-1, 1, 201)
    >>> result = optimal_design(np.vander(t, 3))
    >>> t[result.support], result.x[result.support].round(6)
    (array([-1.,  0.,  1.]), array([0.333333, 0.333333, 0.333333]))
    """
    stopping = Stopping("gap", tol, max_iter)
    with serial_blas(), np.errstate(all="ignore"):
        design = _Design(read_matrix(X, columns=columns), thread_count(n_jobs))
        result = drive(_steps(design), stopping)
        variances = design.variances(result.x[design.alive])
    result.update(jac=-variances, variances=variances, support=np.flatnonzero(result.x))
    result.nfev = result.njev = design.evaluations
    return reported(result)


class _Design:
    """The candidates that are still `alive`, in coordinates where the whole set is orthonormal."""

    def __init__(self, table: Any, threads: int) -> None:
        self._threads = threads
        x = np.asarray(table.values, dtype=np.float64)
        for row, column in np.argwhere(~np.isfinite(x))[:1]:
            table.refuse(row, column, f"is {x[row, column]}, but it must be finite. Drop the row.")
        scales = np.abs(x).max(axis=0)
        self._all, upper = _orthonormal(x / np.where(scales > 0, scales, 1.0))
        own = np.pad(np.abs(upper.diagonal()), (0, x.shape[1] - len(upper)))
        for column in np.flatnonzero(own <= 1e-11 * np.linalg.norm(upper, axis=0))[:1]:
            raise ValueError(
                f"Over these {len(x)} rows, column {table.keys[column]!r} is a combination of "
                "those before it, so no design can estimate it. Drop it, or add candidates."
            )
        self._volume = 2 * float(np.log(own).sum() + np.log(scales).sum())
        self.rows, self.alive, self.width, self.evaluations = (
            self._all,
            np.arange(len(x)),
            x.shape[1],
            0,
        )

    def whitening(self, weights: Floats) -> tuple[float, Floats]:
        """Return the loss, and the matrix that takes rows to where their information is I."""
        used = np.flatnonzero(weights)
        rows, roots = (
            self.rows if len(used) == len(weights) else self.rows[used],
            np.sqrt(weights[used]),
        )

        def gram(span: slice) -> Floats:
            scaled = rows[span] * roots[span, None]
            return np.asarray(scaled.T @ scaled)

        upper, failed = linalg.lapack.dpotrf(np.sum(self._by_blocks(gram, len(used)), axis=0))
        value = np.inf if failed else -2 * np.log(upper.diagonal()).sum() - self._volume
        return float(value), linalg.lapack.dtrtri(upper)[0]

    def variances(self, weights: Floats) -> Floats:
        """Return those of all the candidates, under weights on the living."""
        return self._lengths(self._all, self.whitening(weights)[1])

    def _lengths(self, rows: Floats, whitener: Floats) -> Floats:
        def of(span: slice) -> Floats:
            white = rows[span] @ whitener
            return np.asarray(np.einsum("ij,ij->i", white, white))

        return np.concatenate(self._by_blocks(of, len(rows)))

    def _by_blocks(self, function: Callable[[slice], Floats], rows: int) -> list[Floats]:
        height = max(_BLOCK_CELLS // self.width, 4 * self.width)
        return map_threads(
            function, [slice(i, i + height) for i in range(0, rows, height)], self._threads
        )

    def loss(self, weights: Floats) -> tuple[float, Floats]:
        self.evaluations += 1
        value, whitener = self.whitening(weights)
        return value, -self._lengths(self.rows, whitener)

    def report(self, weights: Floats, value: float, gradient: Floats) -> Iterate:
        x = np.zeros(len(self._all))
        x[self.alive] = weights
        return Iterate(
            x, value, gradient, self.width * float(np.log(max(-gradient.min() / self.width, 1.0)))
        )

    def possible(self, variances: Floats) -> Any:
        """Flag the rows that could be in an optimal support, by Harman and Pronzato's bound."""
        excess = max(variances.max() - self.width, 1e-9)
        return variances >= self.width * (
            1 + excess / 2 - np.sqrt(excess * (4 + excess - 4 / self.width)) / 2
        ) * (1 - 1e-9)

    def keep(self, rows: Any) -> None:
        self.rows, self.alive = self.rows[rows], self.alive[rows]


def _orthonormal(x: Floats) -> Any:
    """Return a QR factorisation, by the much quicker Gram matrix if that loses little."""
    upper, failed = linalg.lapack.dpotrf(x.T @ x)
    if failed or (upper.diagonal() < 1e-2 * np.linalg.norm(upper, axis=0)).any():
        return np.linalg.qr(x)
    return x @ linalg.lapack.dtrtri(upper)[0], upper


def _steps(design: _Design) -> Method:
    """Take mirror steps until the support is roughly known, and then Newton's steps on it."""
    weights, heavy = np.full(len(design.alive), 1 / len(design.alive)), None
    while heavy is None:
        for own in descent(design.loss, weights, Simplex()):
            yield (report := design.report(own.x, own.value, own.gradient))
            weights, possible = own.x, design.possible(-own.gradient)
            if report.residual < _HANDOVER * design.width:
                order = np.argsort(-weights)
                size = min(
                    int(np.searchsorted(np.cumsum(weights[order]), 0.99)) + 1,
                    design.width * (design.width + 1),
                )
                if size <= _MOST_FOR_NEWTON:
                    heavy = order[:size]
                    break
            if possible.mean() < 0.5:
                design.keep(possible)
                weights = np.maximum(weights[possible], 1e-100)
                weights /= weights.sum()
                break
        else:
            return Status.PRECISION_LIMIT
    return (yield from _newton(design, _sparse_start(design, weights, heavy)))


def _sparse_start(design: _Design, weights: Floats, heavy: Indices) -> Floats:
    start = np.zeros(len(weights))
    start[heavy] = weights[heavy]
    if start.sum() < 0.99:  # On a fine grid, the heaviest rows can all be neighbours.
        start[
            linalg.qr(design.rows.T * weights**0.5, mode="r", pivoting=True)[1][: design.width]
        ] += 1 / design.width
    return np.asarray(start / start.sum())


def _newton(design: _Design, weights: Floats) -> Method:
    """The steps ignore the sum of the weights, since scaling back to 1 can only lower the loss."""
    stall = Stall()
    while stall.idle < 5 or stall.lowest > 1e-9:
        value, gradient = design.loss(weights)
        yield (report := design.report(weights, value, gradient))
        stall.see(report.residual)
        kept = design.possible(-gradient) | (weights > 0)
        design.keep(kept)
        weights, variances, used = weights[kept], -gradient[kept], np.flatnonzero(weights[kept])
        working = np.concatenate([used, candidates(variances / design.width, used)])
        white, own = design.rows[working] @ design.whitening(weights)[1], weights[working]
        # Among many tied candidates, as on a factorial grid, the metric is far from full rank.
        ridge = min(max(report.residual / design.width, 1e-13), 1e-2) if len(own) > 200 else 1e-13
        move = (
            nonnegative_step((white @ white.T) ** 2, variances[working] - design.width, own, ridge)
            - own
        )
        changes, size = np.linalg.eigvalsh(white.T * move @ white), 1.0
        # While no direction's information halves, the quadratic model guarantees a gain.
        while (
            size * changes[0] < -0.5
            and not np.log1p(size * changes).sum() > size * design.width * move.sum()
        ):
            size *= 0.7
        weights[working] = np.maximum(own + size * move, 0.0)
        weights /= weights.sum()
    return Status.PRECISION_LIMIT
