"""What the solvers ask of the Grassmannian."""

from dualflat._arrays import Array, inner, is_finite
from dualflat.geometry._grassmannian import across, mirror_turn, orthonormal
from dualflat.optimize._space import Point, Space


class SubspaceSpace(Space):
    """Orthonormal bases. Of a gradient, only the part that leaves the subspace is kept."""

    measure = "Riemannian gradient"
    is_curved = True

    def enter(self, x: Array) -> Point:
        return Point(orthonormal(super().enter(x).x, "x0"))

    def move(self, point: Point, gradient: Array, size: float) -> Point | None:
        tangent = -size * self.felt(point.x, gradient)
        if not is_finite(self.xp, tangent):
            return None
        turned = mirror_turn(self.xp, self._matrix(point.x), self._matrix(tangent))
        return Point(self.xp.reshape(turned, point.x.shape))

    def felt(self, x: Array, gradient: Array) -> Array:
        return self.xp.reshape(across(self._matrix(x), self._matrix(gradient)), x.shape)

    def reduce(self, point: Point, gradient: Array) -> Array:
        return self.felt(point.x, gradient)

    def divergence(self, point: Point, reference: Point) -> float:
        away = self.felt(point.x, reference.x - point.x)
        return inner(self.xp, away, away)

    def stationarity(self, x: Array, gradient: Array) -> float:
        tangent = self.felt(x, gradient)
        size = float(self.xp.max(self.xp.abs(tangent))) or 1.0
        return size * float(inner(self.xp, tangent / size, tangent / size) ** 0.5)

    def _matrix(self, x: Array) -> Array:
        return x[:, None] if x.ndim == 1 else x
