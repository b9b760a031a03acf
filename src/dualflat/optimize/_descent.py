"""Descent on a smooth function: one search for the step size, and the steps that it can try."""

import math
from collections.abc import Callable
from itertools import count
from typing import Protocol

from dualflat._arrays import Array, inner, largest
from dualflat._errors import DomainError
from dualflat.optimize._driver import Method
from dualflat.optimize._objective import Objective, Probe
from dualflat.optimize._schedule import Schedule
from dualflat.optimize._space import FlatSpace, Point, Space
from dualflat.optimize._stopping import Status

_MAX_TRIALS = 200


class Steps(Protocol):
    """A rule that turns the current point and a step size into the next point."""

    @property
    def coasting(self) -> bool:
        """Whether the next proposal carries momentum."""

    eagerness: float
    """The factor by which an easy step without momentum may grow."""

    def propose(self, here: Probe, size: float) -> Point | None:
        """Return the next point, or None if it is outside the domain."""

    def curvature(self, here: Probe, there: Probe, size: float) -> float:
        """Estimate f's smoothness relative to the geometry, between two points."""

    def settle(self, accepted: bool) -> None:
        """Learn the fate of the last proposal."""


def descend(objective: Objective, steps: Steps, schedule: Schedule | None) -> Method:
    """Take steps of the given sizes, or search for sizes at which f is relatively smooth.

    The search keeps the size near 1/L, where L is the curvature just observed between two
    gradients. Unlike differences of f, these keep their digits all the way to the minimum, and
    they cost no evaluation beyond the one that the next step needs.
    """
    search = _Search(objective, steps)
    here = objective.start
    yield objective.report(here)
    for t in count(1):
        there = search.find(here) if schedule is None else search.take(here, schedule(t))
        if isinstance(there, Status):
            return there
        steps.settle(True)
        # A step that is still far too short says nothing of whether x has come to rest.
        yield objective.report(there, earlier=None if search.timid else here.x)
        here = there
    raise AssertionError("unreachable")


class _Search:
    def __init__(self, objective: Objective, steps: Steps) -> None:
        self._objective, self._steps = objective, steps
        self._size, self._lowest = objective.first_step, objective.start.value
        self._noise = 0.0  # In f's values, where more was seen than their size explains.
        self._contradictions = 0
        self.timid = False

    def _try(self, here: Probe, size: float) -> Probe | Status:
        point = self._steps.propose(here, size)
        if point is None:
            return Status.LEFT_DOMAIN
        return self._objective.probe(point) or Status.NOT_FINITE

    def take(self, here: Probe, size: float) -> Probe | Status:
        """Take a step of a given size, and drop the momentum if it does harm."""
        there = self._try(here, size)
        if self._steps.coasting and (isinstance(there, Status) or self._rises(here, there, 1.0)):
            self._steps.settle(False)
            there = self._try(here, size)
        if isinstance(there, Status):
            return there
        self._lowest = there.value
        return Status.UNBOUNDED if self._objective.escapes(there) else there

    def find(self, here: Probe) -> Probe | Status:
        """Backtrack until f falls, and its curvature is at most twice what the size allows for."""
        steps, failure = self._steps, Status.STALLED
        planned = self._size
        for _ in range(_MAX_TRIALS):
            coasting, there = steps.coasting, self._try(here, self._size)
            if isinstance(there, Status):
                failure = there if there is Status.NOT_FINITE else failure
                steps.settle(False)
                self._size, planned = (
                    (self._size, planned) if coasting else (self._size / 4, math.inf)
                )
                continue
            if there.value < here.value and self._objective.escapes(there):
                return Status.UNBOUNDED
            strain = self._size * steps.curvature(here, there, self._size)
            if math.isnan(strain) and not coasting and planned <= self._size < 1e290:
                self._size *= 100  # It is left over from a steeper place, and too short to move x.
                continue
            if (math.isnan(strain) and not coasting) or self._contradictions > 30:
                break  # The step no longer moves x, or the gradient keeps pointing uphill.
            rose = self._rises(here, there, strain)
            if not rose and strain <= 2:
                self.timid = strain < 0.01
                limit = 1.1 if coasting else steps.eagerness
                self._size *= 10.0 if self.timid else min(1 / strain, max(limit, 0.1 / strain))
                self._lowest = min(self._lowest, there.value)
                return there
            if rose or not coasting or math.isnan(strain):
                steps.settle(False)
            if strain > 1 or not coasting:
                self._size /= min(max(strain, 2.0), 1e3)
                planned = math.inf
        return failure

    def _rises(self, here: Probe, there: Probe, strain: float) -> bool:
        """Say whether f rose. Within the rounding of its values, the gradients decide."""
        objective, lowest, xp = self._objective, self._lowest, self._objective.xp
        fall = max(objective.start.value - lowest, 0.0)
        noise = 64 * objective.eps * abs(lowest) + objective.eps**0.75 * fall + self._noise
        if there.value < lowest - noise:
            self._contradictions = 0
            return False
        slope = objective.space.reduce(here.point, here.gradient + there.gradient)
        expected, rise = inner(xp, slope, there.x - here.x) / 2, there.value - lowest
        if rise <= noise:
            return expected > 0
        nearby = largest(xp, there.x - here.x) <= objective.eps**0.5 * largest(xp, here.x)
        if nearby and abs(expected) < 0.01 * abs(there.value - here.value):
            self._noise = 4 * rise  # f cancels inside itself.
            return expected > 0
        self._contradictions += strain < 1e-6
        return True


class MirrorSteps:
    """Plain mirror descent."""

    coasting = False
    eagerness = 2.0

    def __init__(self, space: Space, *, restrain: bool) -> None:
        self._space, self._restrain = space, restrain

    def propose(self, here: Probe, size: float) -> Point | None:
        space, point = self._space, here.point
        gradient = space.reduce(point, here.gradient)
        if isinstance(space, FlatSpace):
            return space.locate(point.y - size * gradient, point, restrain=self._restrain)
        return space.move(point, gradient, size)

    def curvature(self, here: Probe, there: Probe, size: float) -> float:
        space = self._space
        separation = space.separation(here.point, there.point)
        if not separation > 0:
            return _idle_curvature(space, here, there)
        return _bend(space, here, there) / separation

    def settle(self, accepted: bool) -> None:
        pass


class AcceleratedSteps:
    """Nesterov's momentum on the dual coordinates, restarted whenever f would rise.

    The extrapolation needs no projection, costs one gradient a step, and empties a useless weight
    at a rate of exp(−t²). Since f never rises and a restart is a plain mirror step, the method
    converges wherever mirror descent does.
    """

    eagerness = 2.0

    def __init__(self, space: FlatSpace, *, restrain: bool) -> None:
        self._space, self._restrain = space, restrain
        self._age = 0
        self._velocity: Array = 0.0
        self._proposed: Array = 0.0

    @property
    def coasting(self) -> bool:
        return self._age > 0

    def propose(self, here: Probe, size: float) -> Point | None:
        space, point = self._space, here.point
        momentum = self._age / (self._age + 3)
        pull = size * space.reduce(point, here.gradient)
        self._proposed = momentum * self._velocity - pull
        y = point.y + (momentum * self._proposed - pull)
        return space.locate(y, point, restrain=self._restrain)

    def curvature(self, here: Probe, there: Probe, size: float) -> float:
        # The move lies along flat directions, while the stiff ones limit the step. The change of
        # the gradient leans towards those, so measure it: |Δg|² / ⟨Δg, Δx⟩, or |Δg| / |Δx|.
        space = self._space
        separation = space.separation(here.point, there.point)
        if not separation > 0:
            return _idle_curvature(space, here, there)
        middle = (here.x + there.x) / 2
        change = space.reduce(Point(middle), size * (there.gradient - here.gradient))
        energy = inner(space.xp, change, space.natural(middle, change))
        bend = size * _bend(space, here, there)
        if not 0 <= energy < math.inf:
            return bend / separation / size
        lipschitz = math.sqrt(energy / separation)
        return (min(energy / bend, 10 * lipschitz) if bend > 0 else lipschitz) / size

    def settle(self, accepted: bool) -> None:
        self._age, self._velocity = (self._age + 1, self._proposed) if accepted else (0, 0.0)


class NaturalSteps:
    """x − α M(x)⁻¹ ∇f(x), taken in x itself, in the geometry's metric or through `natural`.

    With `restrain`, a step that would leave the domain is taken in dual coordinates instead, which
    is the same to first order. Otherwise a weight that is already nothing would cap every step.
    """

    coasting = False
    eagerness = 10.0  # In a metric that fits f, the right size is the same everywhere.

    def __init__(
        self, space: Space, natural: Callable[[Array, Array], Array] | None, *, restrain: bool
    ) -> None:
        self._space, self._natural, self._restrain = space, natural, restrain
        self._origin: Probe | None = None
        self._direction: Array = 0.0

    def propose(self, here: Probe, size: float) -> Point | None:
        space = self._space
        if here is not self._origin:
            natural = self._natural or space.natural
            self._origin, self._direction = here, natural(here.x, here.gradient)
        try:
            point = space.enter(here.x - size * self._direction)
        except DomainError:
            point = None
        if not (self._restrain and self._natural is None and isinstance(space, FlatSpace)):
            return point
        if point is None or not space.is_restrained(point):
            return MirrorSteps(space, restrain=True).propose(here, size)
        return point

    def curvature(self, here: Probe, there: Probe, size: float) -> float:
        gradient = self._space.reduce(here.point, here.gradient)
        descent = inner(self._space.xp, gradient, here.x - there.x)
        if not descent > 0:
            return _idle_curvature(self._space, here, there)
        return _bend(self._space, here, there) / descent / size

    def settle(self, accepted: bool) -> None:
        pass


def _bend(space: Space, here: Probe, there: Probe) -> float:
    """Return ⟨Δ∇f, Δx⟩, the sum of f's own two Bregman divergences."""
    change = space.reduce(here.point, there.gradient - here.gradient)
    return abs(inner(space.xp, change, there.x - here.x))


def _idle_curvature(space: Space, here: Probe, there: Probe) -> float:
    """Judge a step that left x as it was: it counts if the dual coordinates moved."""
    moved = here.point.y is not None and bool(space.xp.any(here.point.y != there.point.y))
    return 0.0 if moved and bool(space.xp.all(here.x == there.x)) else math.nan
