"""The fixed point of a map that climbs a function, by Anderson's acceleration."""

from collections.abc import Callable

import numpy as np

from dualflat._types import Floats
from dualflat.families._summary import ratio
from dualflat.optimize._stopping import Stall

_MEMORY = 20


def fixed_point(
    step: Callable[[Floats], tuple[Floats, float]],
    point: Floats,
    units: Floats,
    tol: float,
    max_steps: int = 2000,
) -> tuple[Floats, bool]:
    """Iterate until no entry moves by more than `tol` of its unit, and say whether that happened.

    `step` gives the next point, and the function's value at the one that it was given. A jump that
    would lower the function is shortened, and then given up for a plain step.
    """
    image, value = step(point)
    images: list[Floats] = []
    residuals: list[Floats] = []
    steps, stall = 0, Stall()
    while steps < max_steps:
        residual = ratio(image - point, units)
        size = np.abs(residual).max()
        stall.see(size)
        if size <= tol or (size < 1e4 * tol and stall.idle > 10):
            return image, True
        images, residuals = [*images[-_MEMORY:], image], [*residuals[-_MEMORY:], residual]
        shares = np.linalg.lstsq(np.diff(residuals, axis=0).T, residual, rcond=1e-10)[0]
        jump = -shares @ np.diff(images, axis=0)
        for length in (1, 0.25, 0.05, 0) if len(shares) else (1,):
            point = images[-1] + length * jump
            (image, reached), steps = step(point), steps + 1
            if reached >= value - 1e-14 * abs(value) or steps == max_steps:
                break
        if length == 0:
            images, residuals = [], []
        value = reached
    return image, False
