"""Links: the mean μ as a function of the linear predictor η."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from dualflat._types import Floats

_LEAST_LOG = -700.0


class Link(ABC):
    """A monotone map. Where η has no mean, the results are NaN."""

    name: str
    has_units = False
    """Whether η carries the units of the outcome. If not, a change of 1 in η is a large one."""

    @abstractmethod
    def predictor(self, mean: Any) -> Floats:
        """Return η."""

    @abstractmethod
    def mean(self, eta: Floats) -> Floats:
        """Return μ."""

    @abstractmethod
    def bend(self, eta: Floats) -> Any:
        """Return μ″/μ′."""

    def growth(self, eta: Floats) -> Any:
        """Return μ′/μ."""
        log_mean, _, log_slope = self.tails(eta)
        return np.exp(log_slope - log_mean)

    def slope(self, eta: Floats) -> Any:
        """Return μ′."""
        return self.growth(eta) * self.mean(eta)

    def tails(self, eta: Floats) -> tuple[Floats, Floats, Floats]:
        """Return log μ, log(1 − μ) and log μ′, for a mean that is a probability."""
        mean = self.mean(eta)
        return np.log(mean), np.log1p(-mean), np.log(self.slope(eta))


@dataclass(frozen=True)
class Power(Link):
    """η = μ to some power."""

    name: str
    power: float
    has_units = True

    def predictor(self, mean: Any) -> Floats:
        return np.asarray(np.power(mean, float(self.power)))

    def mean(self, eta: Floats) -> Floats:
        if self.power == 1:
            return eta
        return (eta if self.power == -1 else np.where(eta > 0, eta, np.nan)) ** (1 / self.power)

    def bend(self, eta: Floats) -> Any:
        return 0.0 if self.power == 1 else (1 / self.power - 1) / eta

    def growth(self, eta: Floats) -> Any:
        return 1 / (self.power * eta)

    def slope(self, eta: Floats) -> Any:
        return 1.0 if self.power == 1 else super().slope(eta)


class Log(Link):
    name = "log"

    def predictor(self, mean: Any) -> Floats:
        return np.asarray(np.log(mean))

    def mean(self, eta: Floats) -> Floats:
        return np.exp(np.maximum(eta, _LEAST_LOG))

    def bend(self, eta: Floats) -> Any:
        return 1.0

    def growth(self, eta: Floats) -> Any:
        return 1.0

    def tails(self, eta: Floats) -> tuple[Floats, Floats, Floats]:
        return eta, np.log(-np.expm1(eta)), eta


class Logit(Link):
    name = "logit"

    def predictor(self, mean: Any) -> Floats:
        return np.asarray(special.logit(mean))

    def mean(self, eta: Floats) -> Floats:
        return np.asarray(special.expit(eta))

    def bend(self, eta: Floats) -> Any:
        return -np.tanh(eta / 2)

    def tails(self, eta: Floats) -> tuple[Floats, Floats, Floats]:
        up, down = special.log_expit(eta), special.log_expit(-eta)
        return up, down, up + down


class Probit(Link):
    name = "probit"

    def predictor(self, mean: Any) -> Floats:
        return np.asarray(special.ndtri(mean))

    def mean(self, eta: Floats) -> Floats:
        return np.asarray(special.ndtr(eta))

    def bend(self, eta: Floats) -> Any:
        return -eta

    def tails(self, eta: Floats) -> tuple[Floats, Floats, Floats]:
        return special.log_ndtr(eta), special.log_ndtr(-eta), -(eta**2 + np.log(2 * np.pi)) / 2


class ComplementaryLogLog(Link):
    name = "cloglog"

    def predictor(self, mean: Any) -> Floats:
        return np.asarray(np.log(-np.log1p(-np.asarray(mean))))

    def mean(self, eta: Floats) -> Floats:
        return -np.expm1(-self._hazard(eta))

    def bend(self, eta: Floats) -> Any:
        return 1 - self._hazard(eta)

    def tails(self, eta: Floats) -> tuple[Floats, Floats, Floats]:
        hazard = self._hazard(eta)
        return np.log(-np.expm1(-hazard)), -hazard, np.log(hazard) - hazard

    def _hazard(self, eta: Floats) -> Floats:
        return np.exp(np.clip(eta, _LEAST_LOG, 30.0))  # Above, η − e^η would lose η.


class Cauchit(Link):
    name = "cauchit"

    def predictor(self, mean: Any) -> Floats:
        return np.asarray(np.tan(np.pi * (np.asarray(mean) - 0.5)))

    def mean(self, eta: Floats) -> Floats:
        return np.asarray(np.arctan2(1, -eta) / np.pi)

    def bend(self, eta: Floats) -> Any:
        return -2 * eta / (1 + eta**2)

    def tails(self, eta: Floats) -> tuple[Floats, Floats, Floats]:
        return np.log(self.mean(eta)), np.log(self.mean(-eta)), -np.log(np.pi * (1 + eta**2))


LINKS: dict[str, Link] = {
    link.name: link
    for link in (
        Power("identity", 1),
        Power("inverse", -1),
        Power("inverse_squared", -2),
        Power("sqrt", 0.5),
        Log(),
        Logit(),
        Probit(),
        ComplementaryLogLog(),
        Cauchit(),
    )
}
