"""When a run has converged."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

from dualflat._arrays import Array, as_array, largest
from dualflat._settings import whole

_STAGE_FALL = 30
_QUICK_STAGE = 10  # Steps.


class Status(IntEnum):
    """Why a run ended. Only `CONVERGED` is a success."""

    CONVERGED = 0
    MAX_ITER = 1
    STALLED = 2
    NOT_FINITE = 3
    UNBOUNDED = 4
    LEFT_DOMAIN = 5
    PRECISION_LIMIT = 6
    CALLBACK = 99


class Iterate(NamedTuple):
    """A method's current answer.

    The residual is the gap, where there is one. `earlier` is where the method stood a moment ago,
    which shows whether it still travels.
    """

    x: Array
    value: float
    gradient: Array
    residual: float
    earlier: Array | None = None


@dataclass(frozen=True)
class Stopping:
    """When a run has converged.

    `tol` is absolute; without it, `relative` applies to the first residual. `rounding` estimates
    the residual below which an iterate cannot be improved. `is_random` says whether an iterate's
    gradient was a random draw, and so is evidence of nothing.
    """

    test: str
    tol: float | None
    max_iter: int
    relative: float = 1e-8
    rounding: Callable[[Iterate], float] | None = None
    is_random: Callable[[Iterate], bool] = lambda iterate: False

    def __post_init__(self) -> None:
        if self.tol is not None and not self.tol >= 0:
            raise ValueError(f"tol is {self.tol}, but it must be zero or more.")
        whole("max_iter", self.max_iter, least=0)

    def tolerance(self, first: Iterate, current: Iterate) -> float:
        if self.tol is not None:
            return self.tol
        if self.test != "gap":
            return self.relative * first.residual
        # Next to a pole the first gap is astronomical. What the run has learnt since corrects it.
        known = max(first.value - current.value, 0.0) + current.residual
        return self.relative * min(first.residual, 100 * known)

    def met(self, first: Iterate, current: Iterate) -> bool:
        if not current.residual <= self.tolerance(first, current):
            return False
        if self.test == "gap":
            return True
        if current.earlier is None:
            return False
        # A small gradient proves nothing while x still travels, as it does for ever on −log x.
        xp, x = as_array(current.x)
        reach = max(largest(xp, x), largest(xp, x - first.x))
        calm = min(100 * self.relative, 1e-3) if self.tol is None else 1e-3
        return largest(xp, x - current.earlier) <= calm * reach

    def when_stuck(self, first: Iterate, best: Iterate, *, for_good: bool) -> Status | None:
        """Return the outcome if the best iterate is as good as the method can make it."""
        within = for_good and best.residual <= self.tolerance(first, best)
        if within and (self.tol is not None or self.rounding is None):
            return Status.CONVERGED
        # The estimate of rounding is rough, so a residual within the tolerance gets some slack.
        if self.rounding is None or not best.residual <= self.rounding(best) * (
            1e3 if within else 1
        ):
            return None
        reached = self.tol is None or best.residual <= self.tol
        return Status.CONVERGED if reached else Status.PRECISION_LIMIT


class Stall:
    """The lowest residual so far, and how many steps have failed to beat it."""

    lowest, idle = math.inf, 0

    def see(self, residual: float) -> None:
        is_lower = residual < self.lowest
        self.lowest, self.idle = (residual, 0) if is_lower else (self.lowest, self.idle + 1)


class Confirmation:
    """Guards the default tolerance against a first residual that one stiff direction inflated.

    Such a residual plunges and then lies on a plateau, far from the minimum. So once the tolerance
    is met, the residual must fall by a further stage, and again while stages come quickly. A
    plateau never completes its stage.
    """

    def __init__(self, stopping: Stopping) -> None:
        self._rounding = stopping.rounding if stopping.tol is None else None
        self._goal, self._since, self._floor = math.inf, -1, 0.0

    def holds(self, current: Iterate, nit: int) -> bool:
        if self._rounding is None or current.residual == 0:
            return True
        if current.residual > max(self._goal, self._floor):
            return False
        if self._since >= 0 and nit - self._since > _QUICK_STAGE:
            return True
        if self._since < 0 or current.residual <= self._floor:
            self._floor = self._rounding(current)
        self._goal, self._since = current.residual / _STAGE_FALL, nit
        return current.residual <= self._floor
