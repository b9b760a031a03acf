"""Coefficients, their covariance and the fit's statistics, as R and statsmodels report them."""

from typing import Any

import numpy as np
from scipy import special

from dualflat._types import Floats, Indices
from dualflat.models._glm._newton import Ending, Solution, lengths
from dualflat.models._glm._reader import Reader
from dualflat.models._glm._stream import Stream
from dualflat.models._intervals import critical_value


class Estimate:
    """`names`, `values` and `errors` start with any intercept. `point` is the fit's own."""

    def __init__(
        self,
        reader: Reader,
        stream: Stream,
        solution: Solution,
        order: Indices,
        *,
        passes: int,
        is_exact: bool,
    ) -> None:
        loss, fit, totals = solution.loss, solution.fit, stream.totals
        self.loss, self.totals, self.ending = loss, totals, solution.ending
        self.passes, self.is_exact, self.dropped = passes, is_exact, reader.dropped
        self.lead, self._order = loss.coordinates.lead, order
        self.names = ("Intercept",) * self.lead + reader.names
        self.half_life, self.has_drifted = stream.half_life, stream.has_drifted

        factor = loss.factor(fit, order)
        null = factor.null(factor.repeated)
        self.point = fit.point - null @ fit.point[factor.repeated]
        self.point[factor.repeated] = 0.0
        self.values = loss.coordinates.outward(self.point)[order]
        self.runaways = (
            np.zeros(len(order), bool) if solution.runaways is None else solution.runaways[order]
        )
        self.aliased = np.isin(order, factor.aliased) & ~self.runaways
        self.partners = self._partners(factor.repeated, null, factor.norms)

        white = factor.whitener
        self.rank = factor.kept.size - float(
            loss.ridge(fit) @ (white**2).sum(axis=1) if loss.alpha else 0
        )
        self.freedom = totals.effective - self.rank
        self.deviance = max(fit.deviance, 0.0)
        self.pearson = self.deviance if loss.response.is_quadratic else fit.pearson
        spread = (
            self.pearson / totals.total * totals.effective / self.freedom
            if self.freedom > 1e-9
            else np.nan
        )
        self.dispersion = loss.response.dispersion or spread
        with np.errstate(all="ignore"):
            root = white if fit.meat is None else white @ (fit.meat.root @ white).T
            self.root = root if loss.robust else root * self.dispersion**0.5
            errors = lengths(loss.coordinates.outward(self.root))[order]
        self.errors = np.where(self.aliased, np.nan, np.where(self.runaways, np.inf, errors))
        self.is_doubtful = not is_exact and (
            stream.is_strained or self._bias(stream, solution) > 0.5
        )

    @property
    def converged(self) -> bool:
        return self.ending in (Ending.CONVERGED, Ending.ON_EDGE)

    @property
    def uses_t(self) -> bool:
        return self.loss.response.dispersion is None and not self.loss.robust

    @property
    def statistics(self) -> Floats:
        with np.errstate(all="ignore"):
            return np.where(self.runaways, np.nan, self.values / self.errors)

    @property
    def p_values(self) -> Floats:
        below = -np.abs(self.statistics)
        return np.asarray(
            2 * (special.stdtr(self.freedom, below) if self.uses_t else special.ndtr(below))
        )

    @property
    def covariance(self) -> Floats:
        root = self.loss.coordinates.outward(self.root)[self._order]
        root[~np.isfinite(self.errors)] = np.nan
        return np.asarray(root @ root.T)

    @property
    def log_likelihood(self) -> float:
        return self.totals.log_likelihood(self.deviance)

    @property
    def parameters(self) -> float:
        return self.rank + (self.loss.response.dispersion is None)

    @property
    def null_deviance(self) -> float:
        return self.totals.null_deviance if self.lead else np.nan

    def critical_value(self, alpha: float) -> float:
        z = critical_value(alpha)
        return float(-special.stdtrit(self.freedom, alpha / 2)) if self.uses_t else z

    def intervals(self, alpha: float) -> Floats:
        reach = self.errors * self.critical_value(alpha)
        return np.column_stack([self.values - reach, self.values + reach])

    def _partners(self, repeated: Indices, null: Floats, norms: Floats) -> dict[str, list[str]]:
        """Name the columns of which each repeated one is a combination."""
        partners, names = {}, np.array(self.names, dtype=object)
        for column, vector in zip(repeated, null.T, strict=True):
            involved = np.abs(vector) * norms > 1e-6 * norms[column]
            involved[[column, *range(self.lead)]] = False
            partners[names[self._order == column][0]] = list(names[involved[self._order]])
        return partners

    def _bias(self, stream: Stream, solution: Solution) -> Any:
        """Estimate, in standard errors, what expanding about unsettled points has cost."""
        if self.loss.response.is_quadratic:
            return 0.0
        fit = solution.fit
        unit = self.loss.response.unit(fit.reach, self.dispersion)
        with np.errstate(all="ignore"):
            return stream.leverage / 2 * np.sqrt(np.divide(self.dispersion, fit.weight)) / unit
