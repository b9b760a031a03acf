"""The weights of a mixture whose components are known."""

from itertools import count
from typing import Any

import numpy as np
from scipy.optimize import OptimizeResult

from dualflat._kernels.threads import serial_blas, thread_count
from dualflat._progress import progress
from dualflat._types import Floats, Indices
from dualflat.data._matrix import read_matrix
from dualflat.optimize._driver import Method, drive
from dualflat.optimize._stopping import Iterate, Stall, Status, Stopping
from dualflat.problems._checks import reported
from dualflat.problems._likelihoods import Likelihoods, Mixed
from dualflat.problems._nonnegative import LEAST_SHARE, candidates, nonnegative_step

_SAMPLE_STRIDE = 12
_SAMPLE_ROWS = 1000


def mixing_weights(
    L: Any,
    *,
    log: bool = False,
    sample_weight: Any = None,
    x0: Any = None,
    tol: float = 1e-8,
    max_iter: int = 500,
    columns: Any = None,
    n_jobs: int | None = None,
    verbose: bool = False,
) -> OptimizeResult:
    """Find the weights x on the simplex that maximise the mean of log (L x)ᵢ.

    With likelihoods in L these are mixture proportions, and on a fine grid of components the
    nonparametric maximum-likelihood estimate. With held-out predictive densities they are stacking
    weights, and with price relatives the log-optimal portfolio.

    Parameters
    ----------
    L
        One row for each observation and one column for each component: an array, a data frame or
        files.
    log
        Whether L holds logarithms, which may be of any size, or −∞.
    sample_weight
        The repeats of each row: an array, or the name of a column.
    x0
        Weights to start from. Zeros are allowed.
    tol
        The gap at which to stop.
    columns
        The columns to use, by name or position. All of them by default.
    n_jobs
        The number of threads. All cores by default.
    verbose
        Whether to show the progress of reading, on a terminal or in a notebook.

    Returns
    -------
    OptimizeResult
        As from `minimize`. `fun` is minus the mean log-likelihood, and no weights make it lower
        by more than `gap`. Also `loglik`, the total, and `names`, those of the columns, if any.

    Examples
    --------
    >>> result = mixing_weights([[0.9, 0.1], [0.1, 0.9]], sample_weight=[3, 1])
    >>> result.x.round(6), result.gap < 1e-8
    (array([0.8125, 0.1875]), True)
    """
    stopping = Stopping("gap", tol, max_iter)
    with progress(verbose):
        table = read_matrix(L, columns=columns, sample_weight=sample_weight)
    weights = table.repeats
    if columns is None and table.keys[0] == "Unnamed: 0":
        raise ValueError(
            "The first column has no name, like a saved index. Name it, or choose the columns."
        )
    total = float(weights.sum())
    likelihoods = Likelihoods(
        table.values,
        weights / total,
        log=log,
        threads=thread_count(n_jobs),
        describe=table.describe,
    )
    start = None if x0 is None else _checked_start(x0, likelihoods.columns)
    with serial_blas():
        result = drive(_natural_gradient(likelihoods, start), stopping)
    names = list(table.keys) if isinstance(table.keys[0], str) else None
    result.update(loglik=-result.fun * total, names=names)
    result.nfev = result.njev = likelihoods.passes
    return reported(result)


def _checked_start(x0: Any, columns: int) -> Floats:
    x = np.array(x0, dtype=np.float64)
    if x.shape != (columns,):
        raise ValueError(
            f"x0 has shape {x.shape}, but L has {columns} columns. Give one weight each."
        )
    if not (x.min() >= 0 and 0 < x.sum() < np.inf):
        raise ValueError("x0 must hold finite weights, none negative and not all zero.")
    return np.asarray(x / x.sum())


def _natural_gradient(likelihoods: Likelihoods, start: Floats | None) -> Method:
    """Take natural gradient steps in the Fisher metric, on a working set of columns.

    The gradient and the gap come from the whole matrix. The metric is formed only among the
    columns that the last step used and a few that promise a gain, so its cost follows the size of
    the answer and not the width of the matrix.
    """
    mixed, used = _begin(likelihoods, start)
    stall = Stall()
    for _ in count():
        gap = max(float(mixed.ratios.max()) - 1, 0.0)
        yield Iterate(mixed.x, -mixed.mean_log, -mixed.ratios, gap)
        stall.see(gap)
        if stall.lowest < 1e-12 and stall.idle >= 3:
            break
        target, used = _aim(likelihoods, mixed, used)
        mixed = _advance(likelihoods, mixed, target)
    return Status.PRECISION_LIMIT


def _begin(likelihoods: Likelihoods, start: Floats | None) -> tuple[Mixed, Indices]:
    """Return a first state, and the columns that are likely to stay in use."""
    uniform = likelihoods.check()
    blend = 0.01
    if start is None and likelihoods.rows >= _SAMPLE_STRIDE * _SAMPLE_ROWS:
        sample = likelihoods.sample(_SAMPLE_STRIDE)
        if sample is not None:
            start = drive(_natural_gradient(sample, None), Stopping("gap", 3e-3, 30)).x
            blend = 10 / sample.rows  # For the rare rows that the sample missed.
    elif start is not None:
        given = likelihoods.mix(start)
        if given.ratios.max() < 2:
            return given, _heaviest(start, likelihoods)
    if start is None:
        return uniform, np.arange(0)
    return likelihoods.mix((1 - blend) * start + blend * uniform.x), _heaviest(start, likelihoods)


def _heaviest(x: Floats, likelihoods: Likelihoods) -> Indices:
    return np.argsort(-x)[: min(np.count_nonzero(x > 1e-9), likelihoods.rows, 256)]


def _aim(likelihoods: Likelihoods, mixed: Mixed, used: Indices) -> tuple[Floats, Indices]:
    """Return the weights that a full step would reach, and the columns that it chose."""
    working = np.concatenate([used, candidates(mixed.ratios, used)])
    size = len(working)
    ratios, x = mixed.ratios[working], mixed.x[working]
    metric = likelihoods.fisher(mixed, working)
    if np.count_nonzero(x) == np.count_nonzero(mixed.x):
        z = nonnegative_step(metric, ratios - 1, x)
        target = np.zeros_like(mixed.x)
    else:
        # The present mixture stands in for the other columns, as one more whose ratio is always 1.
        bordered = np.ones((size + 1, size + 1))
        bordered[:size, :size] = metric
        bordered[size, :size] = bordered[:size, size] = ratios
        here = np.zeros(size + 1)
        here[size] = 1.0
        z = nonnegative_step(bordered, bordered[size] - 1, here)
        target = z[size] * mixed.x
    target[working] += z[:size]
    # The step ignores the sum, since scaling back to 1 can only raise the likelihood.
    return target / target.sum(), working[z[:size] > 0]


def _advance(likelihoods: Likelihoods, mixed: Mixed, target: Floats) -> Mixed:
    """Go to the target, or as far towards it as the metric can be trusted."""
    reached = likelihoods.mix(target)
    change = reached.density / mixed.density - 1
    worst = float(change.min())
    size = 1.0 if worst >= LEAST_SHARE - 1 else (LEAST_SHARE - 1) / worst
    # While no density halves, the quadratic model is close enough to guarantee a gain.
    while size * worst < -0.5 and not likelihoods.weights @ np.log1p(size * change) > 0:
        size *= 0.7
    return reached if size == 1 else likelihoods.mix(mixed.x + size * (target - mixed.x))
