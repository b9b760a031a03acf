"""The one loop: it takes a method's iterates, decides when to stop, and reports why."""

import inspect
from collections.abc import Callable, Generator
from dataclasses import dataclass
from enum import IntEnum
from numbers import Integral
from typing import Any, NamedTuple, TypeAlias

from scipy.optimize import OptimizeResult

from dualflat._arrays import Array, as_array, largest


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


_REASONS = {
    Status.CONVERGED: "Converged",
    Status.MAX_ITER: "Reached max_iter; raise it, or loosen tol",
    Status.STALLED: (
        "No step lowers the function; check the gradient, or use method='subgradient' if the "
        "function has kinks"
    ),
    Status.NOT_FINITE: "The function or its gradient is NaN or infinite at the next point",
    Status.UNBOUNDED: (
        "The iterates diverge; the problem is unbounded below, or a given step_size is too large"
    ),
    Status.LEFT_DOMAIN: "The step leaves the domain; lower step_size, or leave it out",
    Status.PRECISION_LIMIT: "Rounding allows no further progress; loosen tol",
    Status.CALLBACK: "The callback raised StopIteration",
}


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


Method: TypeAlias = Generator[Iterate, None, Status]
"""Yields the start, then one iterate a step. It returns only when it cannot go on."""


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
        if not isinstance(self.max_iter, Integral) or self.max_iter < 0:
            raise ValueError(f"max_iter is {self.max_iter!r}, but it must be a whole number ≥ 0.")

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
        if for_good and best.residual <= self.tolerance(first, best):
            return Status.CONVERGED
        if self.rounding is None or not best.residual <= self.rounding(best):
            return None
        reached = self.tol is None or best.residual <= self.tol
        return Status.CONVERGED if reached else Status.PRECISION_LIMIT


def drive(
    method: Method, stopping: Stopping, callback: Callable[..., Any] | None = None
) -> OptimizeResult:
    """Run a method to its end."""
    notify = _notifier(callback, stopping)
    first = best = current = next(method)
    status: Status | None = None
    nit, idle, patience, random = 0, 0, 20, False
    while status is None:
        if not random and stopping.met(first, current):
            random = stopping.is_random(current)
            status = None if random else Status.CONVERGED
        elif nit == stopping.max_iter:
            status = Status.MAX_ITER
        elif idle >= patience:
            patience *= 2
            status = stopping.when_stuck(first, best, for_good=False)
            current = current if status is None else best
        else:
            try:
                current = next(method)
            except StopIteration as end:
                stalled = end.value in (Status.STALLED, Status.PRECISION_LIMIT)
                status = stopping.when_stuck(first, best, for_good=True) if stalled else None
                status, current = (end.value, current) if status is None else (status, best)
                break
            nit += 1
            best, idle = (current, 0) if current.residual < best.residual else (best, idle + 1)
            status = notify(current, nit)
    assert status is not None
    result = _result(current, nit, stopping)
    tolerance = stopping.tolerance(first, current)
    evidence = f"The {stopping.test} is {current.residual:.3g}, "
    if status is Status.CONVERGED and current.residual > tolerance:
        evidence += "which is as low as rounding allows."
    else:
        evidence += f"against a tolerance of {tolerance:.3g}."
    unchecked = status is not Status.CONVERGED and result.gap is not None
    if random or (unchecked and stopping.is_random(current)):
        result.gap, evidence = None, "The gradient is random, so it cannot show convergence."
    result.update(
        status=status, success=status is Status.CONVERGED, message=f"{_REASONS[status]}. {evidence}"
    )
    return result


def _result(iterate: Iterate, nit: int, stopping: Stopping) -> OptimizeResult:
    gap = iterate.residual if stopping.test == "gap" else None
    return OptimizeResult(x=iterate.x, fun=iterate.value, jac=iterate.gradient, gap=gap, nit=nit)


def _notifier(
    callback: Callable[..., Any] | None, stopping: Stopping
) -> Callable[[Iterate, int], Status | None]:
    """Follow SciPy: a callback gets x, or a result if its parameter is `intermediate_result`."""
    if callback is None:
        return lambda iterate, nit: None
    try:
        names = set(inspect.signature(callback).parameters)
    except ValueError:  # Some built-in functions have no signature.
        names = set()

    def notify(iterate: Iterate, nit: int) -> Status | None:
        iterate = iterate._replace(x=iterate.x + 0.0)
        try:
            if names == {"intermediate_result"}:
                callback(intermediate_result=_result(iterate, nit, stopping))
            else:
                callback(iterate.x)
        except StopIteration:
            return Status.CALLBACK
        return None

    return notify
