"""The one loop: it takes a method's iterates, decides when to stop, and reports why."""

import inspect
from array import array
from collections.abc import Callable, Generator
from typing import Any, TypeAlias

import numpy as np
from scipy.optimize import OptimizeResult

from dualflat.optimize._stopping import Confirmation, Iterate, Status, Stopping

_REASONS = {
    Status.CONVERGED: "Converged",
    Status.MAX_ITER: "Reached max_iter; raise it, loosen tol, or put the variables on like scales",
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


_RANDOM = "The gradient is random, so it cannot show convergence, and needs a falling step_size."

Method: TypeAlias = Generator[Iterate, None, Status]
"""Yields the start, then one iterate a step. It returns only when it cannot go on."""


def drive(
    method: Method, stopping: Stopping, callback: Callable[..., Any] | None = None
) -> OptimizeResult:
    """Run a method to its end."""
    notify = _notifier(callback, stopping)
    first = best = current = next(method)
    status: Status | None = None
    nit, idle, patience, random = 0, 0, 20, False
    confirmation, history = Confirmation(stopping), array("d", (first.value, first.residual))
    while status is None:
        if not random and stopping.met(first, current) and confirmation.holds(current, nit):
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
            history.extend((current.value, current.residual))
            best, idle = (current, 0) if current.residual < best.residual else (best, idle + 1)
            status = notify(current, nit)
    assert status is not None
    result = _result(current, nit, stopping)
    result.history = {"fun": np.array(history[::2]), "residual": np.array(history[1::2])}
    tolerance = stopping.tolerance(first, current)
    evidence = f"The {stopping.test} is {current.residual:.3g}, "
    if status is Status.CONVERGED and current.residual > tolerance:
        evidence += "which is as low as rounding allows."
    elif status is not Status.CONVERGED and current.residual <= tolerance:
        evidence += "which is small beside the first, but the run has not come to rest."
    else:
        evidence += f"against a tolerance of {tolerance:.3g}."
    unchecked = status is not Status.CONVERGED and (
        result.gap is not None or status is Status.STALLED
    )
    if random or (unchecked and stopping.is_random(current)):
        result.gap, evidence = None, _RANDOM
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
