"""The fused E-step that `sweep.py` describes: features, logits, softmax and sums, block by block.

Each block is stored by columns and stays in cache, so no array of rows by components exists.
"""

import math
from typing import Any

import numpy as np
from numba import types

from dualflat._kernels._compile import kernel
from dualflat._types import Floats, Indices

_LEAST_LOGIT = -200.0  # As in sweep.py. It is repeated, since the cache watches only this file.
_BLOCK_CELLS = 40_000  # Of features and logits together: within a small second-level cache.


@kernel(fast=True)
def _exp(x: float) -> float:
    """Return eˣ for x ≤ 0, to 1e-14, in operations that vectorise."""
    held = max(x, _LEAST_LOGIT)
    n = np.floor(held * 1.4426950408889634 + 0.5)
    r = held - n * 0.6931471805599453
    r2 = r * r
    r4 = r2 * r2
    low = (1 + r) + r2 * (1 / 2 + r * (1 / 6))
    middle = (1 / 24 + r * (1 / 120)) + r2 * (1 / 720 + r * (1 / 5040))
    high = (1 / 40320 + r * (1 / 362880)) + r2 * (1 / 3628800 + r * (1 / 39916800))
    # Adding 2⁵² leaves n + 1023 in the low bits, and the shift makes it the exponent of 2ⁿ.
    bits = np.float64(n + 4503599627371519.0).view(np.int64) << 52
    power = float(np.int64(bits).view(np.float64))
    return 0.0 if x < _LEAST_LOGIT else float(low + r4 * (middle + r4 * high)) * power


@kernel(fast=True)
def _softmax(
    logits: Floats, first: int, k: int, weights: Floats, top: Floats, total: Floats
) -> None:
    """Turn k rows of logits into weighted responsibilities. The log density is top + log total."""
    size = len(top)
    for i in range(size):
        top[i] = logits[first, i]
        total[i] = 0.0
    for c in range(first + 1, first + k):
        row = logits[c]
        for i in range(size):
            top[i] = max(top[i], row[i])
    for c in range(first, first + k):
        row = logits[c]
        for i in range(size):
            row[i] = _exp(row[i] - top[i])
            total[i] += row[i]
    for i in range(size):
        weights[i] /= total[i]
    for c in range(first, first + k):
        row = logits[c]
        for i in range(size):
            row[i] *= weights[i]


@kernel(fast=True)
def _sum_of_logs(top: Floats, total: Floats, rows: int) -> float:
    """Return Σ top + log total. Each total is between 1 and k, so 32 can share one logarithm."""
    result = 0.0
    for i in range(rows):
        result += top[i]
    for start in range(0, rows, 32):
        run, product = total[start : min(start + 32, rows)], 1.0
        for i in range(len(run)):
            product *= run[i]
        result += math.log(product)
    return result


def _given(dtype: Any, ndim: int, layout: Any = "C") -> Any:
    return types.Array(dtype, ndim, layout, readonly=True)


_FLOAT, _INDEX = types.float64, types.intp
# One signature serves every layout of the values, so that there is one thing to compile.
_SIGNATURE = types.void(
    *(_given(_FLOAT, 2, "A"), _given(_FLOAT, 1, "A"), _given(_FLOAT, 2)),
    *(
        _given(_FLOAT, 1),
        _given(_INDEX, 2),
        _given(_FLOAT, 2),
        _given(_INDEX, 2),
        _given(_FLOAT, 2),
    ),
    *(_INDEX, types.boolean, _FLOAT[::1], *[_FLOAT[:, ::1]] * 4),
)


@kernel(fast=True, signature=_SIGNATURE)
def fused_sweep(
    values: Floats,
    weights: Floats,
    extra: Floats,
    shift: Floats,
    pairs: Indices,
    coefficients: Floats,
    labels: Indices,
    table: Floats,
    k: int,
    gather: bool,
    log_likelihood: Floats,
    sums: Floats,
    counts: Floats,
    responsibilities: Floats,
    log_densities: Floats,
) -> None:
    """Add an E-step to the outputs. An empty `weights`, `extra` or output for rows is left out."""
    components, width = coefficients.shape
    size = max(64, min(256, _BLOCK_CELLS // (components + width) // 16 * 16))
    columns, features = np.empty((values.shape[1] + 1, size)), np.empty((width, size))
    logits, block_sums = np.empty((components, size)), np.empty((components, width))
    top, total, mass = np.empty(size), np.empty(size), np.empty(size)
    for i in range(size):
        columns[0, i] = 1.0
    for start in range(0, len(values), size):
        rows = min(size, len(values) - start)
        block = values[start : start + rows]
        for j in range(values.shape[1]):
            column, offset = columns[j + 1], shift[j]
            for i in range(rows):
                column[i] = block[i, j] - offset
            for i in range(rows, size):  # A short last block is padded with rows of no weight.
                column[i] = column[0]
        for f in range(width):
            feature, a, b = features[f], columns[pairs[f, 0]], columns[pairs[f, 1]]
            for i in range(size):
                feature[i] = a[i] * b[i]
        np.dot(coefficients, features, logits)
        for c in range(components if len(labels) or extra.size else 0):
            row = logits[c]
            for j in range(len(labels)):
                entries, codes = table[c, labels[j, 1] :], columns[labels[j, 0] + 1]
                for i in range(rows):
                    row[i] += entries[int(codes[i])]
            for i in range(rows if extra.size else 0):
                row[i] += extra[c, start + i]
        for mixture in range(components // k):
            for i in range(size):
                mass[i] = 1.0 if i < rows else 0.0
            for i in range(rows if len(weights) else 0):
                mass[i] = weights[start + i]
            _softmax(logits, mixture * k, k, mass, top, total)
            if len(weights) or log_densities.size:
                for i in range(rows):
                    density = top[i] + math.log(total[i])
                    log_likelihood[mixture] += density * (
                        weights[start + i] if len(weights) else 1.0
                    )
                    if log_densities.size:
                        log_densities[mixture, start + i] = density
            else:
                log_likelihood[mixture] += _sum_of_logs(top, total, rows)
        if gather:
            np.dot(logits, features.T, block_sums)
        for c in range(components):
            row = logits[c]
            for f in range(width if gather else 0):
                sums[c, f] += block_sums[c, f]
            for j in range(len(labels) if gather else 0):
                entries, codes = counts[c, labels[j, 1] :], columns[labels[j, 0] + 1]
                for i in range(rows):
                    entries[int(codes[i])] += row[i]
            for i in range(rows if responsibilities.size else 0):
                responsibilities[c, start + i] = row[i]
