"""`Family`: an exponential family, with the information geometry that its potential implies."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal, TypeAlias

import numpy as np

from dualflat._settings import choice
from dualflat._types import Floats
from dualflat.families._base import REAL, Estimate, Likelihood, Params, as_params
from dualflat.families._expectation import expectation
from dualflat.families._summary import spread_over
from dualflat.geometry._numeric import derivative

Coordinates: TypeAlias = Literal["everyday", "natural", "mean"]
Connection: TypeAlias = Literal["natural", "mean"]


class Family(Likelihood):
    """An exponential family, p(x | θ) = h(x) exp(⟨θ, T(x)⟩ − G(θ)).

    A member is named by its everyday parameters, a dict such as `{"rate": 2.0}`. A subclass
    supplies `support`, `ranges`, `geometry`, `statistic`, `log_base`, `to_natural`, `from_natural`
    and `sample`. All the rest is derived from those.

    Examples
    --------
    >>> from dualflat.families import Poisson
    >>> Poisson().fisher_information({"rate": 4.0}).round(9)
    array([[0.25]])
    """

    def kl(self, p: Params, q: Params) -> Floats:
        """Return KL(p ‖ q), which is the Bregman divergence B_G(θ_q, θ_p)."""
        p, q = self._standardised(as_params(p), as_params(q))
        return np.asarray(self.geometry.divergence(self.to_natural(q), self.to_natural(p)))

    def entropy(self, params: Params) -> Floats:
        """Return −E log p(x), which is −H(μ) − E log h(x)."""
        return self._each(params, self._entropy)

    def fisher_information(self, params: Params, coordinates: Coordinates = "everyday") -> Floats:
        """Return the Fisher information of one observation, as a matrix.

        Everyday parameters come in the order of `ranges`, and a covariance as its upper triangle.
        Where parameters are constrained, as by a sum, the matrix acts on changes that keep to it.
        """

        def one(params: Params) -> Floats:
            natural = self.to_natural(params)
            if coordinates == "mean":
                return _matrix(self.geometry.inverse_metric, natural)
            if coordinates == "natural":
                return _matrix(self.geometry.metric, natural)
            (params,) = self._standardised(params)
            slopes = _slopes(
                lambda z: self.to_natural(self._unflatten(z, params)), self._flatten(params)
            )
            return np.asarray(slopes @ self.geometry.metric(self.to_natural(params), slopes).T)

        choice("coordinates", coordinates, ("everyday", "natural", "mean"))
        return self._each(params, one)

    def cramer_rao(self, params: Params, coordinates: Coordinates = "everyday") -> Floats:
        """Return the Cramér–Rao bound for one observation. Divide by n for n of them."""
        choice("coordinates", coordinates, ("everyday", "natural", "mean"))
        if coordinates != "everyday":  # The two metrics are each other's inverses.
            return self.fisher_information(
                params, "mean" if coordinates == "natural" else "natural"
            )

        def one(params: Params) -> Floats:
            (params,) = self._standardised(params)
            natural = self.to_natural(params)
            slopes = _slopes(lambda z: self._flatten(self.from_natural(z)), natural).T
            return np.asarray(slopes @ self.geometry.inverse_metric(natural, slopes).T)

        return self._each(params, one)

    def jeffreys_log_prior(self, params: Params, coordinates: Coordinates = "everyday") -> Floats:
        """Return Jeffreys' log prior density, up to a constant: ½ log det of the information."""

        def one(params: Params) -> Floats:
            natural = coordinates == "natural"
            matrix = self.cramer_rao(params, "mean" if natural else coordinates)
            rank = self._dimension(params)
            if rank < len(matrix):
                log_volume = np.log(np.linalg.eigvalsh(matrix)[-rank:]).sum()
            else:
                log_volume = np.linalg.slogdet(matrix)[1]
            return np.asarray(log_volume / (2 if natural else -2))

        return self._each(params, one)

    def geodesic(self, p: Params, q: Params, t: float, kind: Connection = "natural") -> Params:
        """Return the point at t on the line from p (t = 0) to q (t = 1).

        It is straight in natural parameters (the exponential geodesic) or in mean parameters (the
        mixture geodesic).
        """
        return self._combination([p, q], np.array([1 - t, t]), kind)

    def centroid(
        self, members: Sequence[Params], weights: Any = None, kind: Connection = "mean"
    ) -> Params:
        """Return the Bregman centroid c of some members.

        The "mean" centroid minimises the weighted sum of KL(member ‖ c), and the "natural" one
        that of KL(c ‖ member).
        """
        shares = np.ones(len(members)) if weights is None else np.asarray(weights, dtype=float)
        if shares.shape != (len(members),) or not (shares >= 0).all() or not shares.sum() > 0:
            raise ValueError("Give at least one member, and one non-negative weight for each.")
        return self._combination(members, shares / shares.sum(), kind)

    def fisher_rao(self, p: Params, q: Params) -> Floats:
        """Return the length of the shortest path in the Fisher metric, if it has a closed form."""
        with np.errstate(all="ignore"):
            return np.asarray(self._fisher_rao(as_params(p), as_params(q)))

    def _fisher_rao(self, p: Params, q: Params) -> Floats:
        raise NotImplementedError(
            f"The Fisher–Rao distance of {self!r} has no closed form. For members that are close, "
            "it is about the root of kl(p, q) + kl(q, p)."
        )

    def _combination(self, members: Sequence[Params], shares: Floats, kind: Connection) -> Params:
        choice("kind", kind, ("natural", "mean"))
        there = self.to_natural if kind == "natural" else self.to_mean
        back = self.from_natural if kind == "natural" else self.from_mean
        pairs = zip(shares, members, strict=True)
        return back(sum(share * there(as_params(member)) for share, member in pairs if share))  # type: ignore[arg-type]

    def _standardised(self, *members: Params) -> tuple[Params, ...]:
        """Move members together, by a symmetry of the family, to where rounding hurts least."""
        return members

    def _entropy(self, params: Params) -> Floats:
        (params,) = self._standardised(params)
        base = self._mean_log_base(params)
        if base is None:
            return -expectation(self, params, lambda x: self.log_density(x, params))
        natural, mean = self.to_natural(params), self.to_mean(params)
        inner = np.where(mean == 0, 0.0, natural) @ mean
        return np.asarray(self.geometry.potential(natural) - inner - base)

    def _mean_log_base(self, params: Params) -> float | None:
        """Return E log h(x), or None if it has no closed form."""
        return None

    def _dimension(self, params: Params) -> int:
        """Return the number of free parameters."""
        return int(self.to_natural(params).size)

    def _free(self, params: Params) -> list[str]:
        return list(self.ranges or params)

    def _flatten(self, params: Params) -> Floats:
        values = [np.asarray(params[name]) for name in self._free(params)]
        return np.concatenate(
            [v[np.triu_indices(len(v))] if v.ndim == 2 else v.ravel() for v in values]
        )

    def _unflatten(self, flat: Floats, like: Params) -> Params:
        params = dict(like)
        for name in self._free(like):
            value = np.empty(np.shape(like[name]))
            if value.ndim == 2:
                upper = np.triu_indices(len(value))
                value[upper] = value.T[upper] = flat[: len(upper[0])]
                params[name], flat = value, flat[len(upper[0]) :]
            else:
                params[name], flat = flat[: value.size].reshape(value.shape), flat[value.size :]
        return params

    def _members(self, params: Params) -> tuple[tuple[int, ...], Iterator[Params]]:
        """Return the shape of a batch of parameters, and its members one by one."""
        params = as_params(params)
        batch = self.to_natural(params).shape[:-1]
        whole = {k: np.broadcast_to(v, batch + v.shape[len(batch) :]) for k, v in params.items()}
        return batch, ({k: v[index] for k, v in whole.items()} for index in np.ndindex(batch))

    def _each(self, params: Params, function: Callable[[Params], Floats]) -> Floats:
        with np.errstate(all="ignore"):
            batch, members = self._members(params)
            results = np.array([function(member) for member in members])
        return results.reshape(batch + results.shape[1:])

    def _variances(self, params: Params) -> Params:
        """Return the diagonal of the Cramér–Rao bound, in the shapes of the parameters."""
        batch, members = self._members(params)
        each = [self._unflatten(np.diagonal(self.cramer_rao(member)), member) for member in members]
        return {
            name: np.reshape([one[name] for one in each], batch + np.shape(each[0][name]))
            for name in self._free(params)
        }

    def _stderr(self, summary: Any, estimate: Estimate) -> Params:
        """Return standard errors, which do not exist on the boundary."""
        size = np.where(estimate.boundary, np.nan, summary.size)
        variances = self._variances(estimate.params)
        return {name: np.sqrt(v / spread_over(size, v)) for name, v in variances.items()}

    def _limits(self, name: str, value: Floats) -> tuple[Any, Any]:
        """Return the range of a parameter's entries."""
        return self.ranges.get(name, REAL)

    def _edge_interval(self, summary: Any, estimate: Estimate, z: float) -> Params:
        """Return likelihood-ratio intervals for a fit on the boundary, where they are known."""
        return {}


def _matrix(product: Callable[[Floats, Floats], Floats], point: Floats) -> Floats:
    return np.asarray(product(point, np.eye(len(point))))


def _slopes(function: Callable[[Floats], Floats], point: Floats) -> Floats:
    """Return the derivative of a change of coordinates along each axis, one to a row."""
    if not np.isfinite(point).all():
        return np.full((len(point), len(function(point))), np.nan)

    def along(axis: Floats) -> Floats:
        at = np.array([axis @ point])
        slope = derivative(np, lambda z: function(np.where(axis, z, point)), at, np.ones(1))
        return np.broadcast_to(slope, function(point).shape)

    return np.array([along(axis) for axis in np.eye(len(point))])
