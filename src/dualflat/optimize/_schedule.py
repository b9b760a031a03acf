"""Step sizes that a user gives."""

import math
from collections.abc import Callable
from typing import TypeAlias

Schedule: TypeAlias = Callable[[int], float]
StepSize: TypeAlias = float | Schedule | None


def as_schedule(step_size: StepSize) -> Schedule | None:
    """Return a number, or a function of t = 1, 2, …, as a function that checks its own values."""
    if step_size is None:
        return None
    if not callable(step_size):
        _checked(step_size, "step_size")
    return _Given(step_size)


class _Given:
    def __init__(self, step_size: float | Schedule) -> None:
        self._step_size = step_size

    def __call__(self, t: int) -> float:
        if callable(self._step_size):
            return _checked(self._step_size(t), f"step_size({t})")
        return float(self._step_size)


def _checked(size: float, name: str) -> float:
    if isinstance(size, str) or not 0 < float(size) < math.inf:
        raise ValueError(
            f"{name} is {size!r}, but a step size is a positive, finite number. "
            "Leave step_size out to have it chosen for you."
        )
    return float(size)
