"""Sums and a support check in one sweep of memory."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from dualflat._kernels._compile import kernel
from dualflat._kernels.threads import map_threads, thread_count
from dualflat._types import Floats

_PER_THREAD = 2**18  # Fewer values than this do not pay for waking a thread.


def column_sums(
    x: NDArray[Any], low: float, high: float, whole: bool, n_jobs: int | None
) -> tuple[Floats, Floats, Floats] | None:
    """Return a centre for each column, and the sums of x − centre and of its square.

    None means that a value is missing, outside [low, high], or not whole when it must be.
    """
    x = x.view(np.uint8) if x.dtype == bool else x
    if x.shape[1] == 1 and x.size < 2 * _PER_THREAD:  # NumPy's calls would be most of the time.
        sums = np.empty((3, 1))
        is_fine = _sweep_alone(x[:, 0], low, high, whole, sums)
        return (sums[0], sums[1], sums[2]) if is_fine else None
    centre = x[:16].sum(axis=0, dtype=np.float64) / 16
    centre = np.rint(centre) if whole else centre
    count = min(thread_count(n_jobs), x.size // _PER_THREAD or 1)
    height = -(-len(x) // count)

    def part(start: int) -> Floats:
        rows, sums = x[start : start + height], np.zeros((3, x.shape[1]))
        if rows.strides[0] != rows.itemsize:
            _sweep_rows(np.ascontiguousarray(rows), centre, low, high, whole, sums)
        else:
            for j in range(x.shape[1]):
                sums[:, j] = _sweep(rows[:, j], centre[j], low, high, whole)
        return sums

    first, *others = map_threads(part, range(0, len(x), height), count)
    total, squares, faults = sum(others, first)
    return None if faults.any() or not squares.max() < 1e300 else (centre, total, squares)


@kernel(fast=True)
def _sweep(
    x: NDArray[Any], centre: float, low: float, high: float, whole: bool
) -> tuple[float, float, float]:
    total = squares = faults = 0.0
    for start in range(0, x.size, 4096):  # Short runs keep the rounding of the sums small.
        run = x[start : start + 4096]
        run_total = run_squares = 0.0
        for i in range(run.size):
            value = np.float64(run[i])
            fine = (value >= low) & (value <= high) & ((not whole) | (value == np.floor(value)))
            faults += 0.0 if fine else 1.0
            run_total += value - centre
            run_squares += (value - centre) * (value - centre)
        total += run_total
        squares += run_squares
    return total, squares, faults


@kernel()
def _sweep_alone(x: NDArray[Any], low: float, high: float, whole: bool, sums: Floats) -> bool:
    """Do all of `column_sums` for one column."""
    centre = 0.0
    for i in range(16):
        centre += x[i] / 16
    centre = np.rint(centre) if whole else centre
    total, squares, faults = _sweep(x, centre, low, high, whole)
    sums[0, 0], sums[1, 0], sums[2, 0] = centre, total, squares
    return not faults and squares < 1e300


@kernel()
def _sweep_rows(
    x: NDArray[Any], centre: Floats, low: float, high: float, whole: bool, sums: Floats
) -> None:
    # Several rows side by side make the inner loop long enough to vectorise.
    columns = x.shape[1]
    lanes = columns * (1 + 255 // columns)
    centres, totals, squares = np.empty(lanes), np.zeros(lanes), np.zeros(lanes)
    for j in range(lanes):
        centres[j] = centre[j % columns]
    flat, faults = x.reshape(-1), 0
    for start in range(0, flat.size, lanes):
        run = flat[start : start + lanes]
        for j in range(run.size):
            value = np.float64(run[j])
            fine = (value >= low) & (value <= high) & ((not whole) | (value == np.floor(value)))
            faults += not fine
            totals[j] += value - centres[j]
            squares[j] += (value - centres[j]) * (value - centres[j])
    for j in range(lanes):
        sums[0, j % columns] += totals[j]
        sums[1, j % columns] += squares[j]
    sums[2, 0] = faults
