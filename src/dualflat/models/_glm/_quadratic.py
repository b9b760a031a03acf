"""The loss of some rows, expanded to second order. It is all that a stream keeps of them."""

from dataclasses import dataclass, replace
from functools import reduce
from operator import add
from typing import Any

import numpy as np

from dualflat._types import Floats
from dualflat.models._glm._information import Information


@dataclass(frozen=True)
class Quadratic:
    """Half the deviance at point + δ is about ½ deviance − scoreᵀδ + ½ δᵀ information δ."""

    point: Floats
    deviance: float
    score: Floats
    information: Information
    pearson: float
    total: float  # Σ repeats.
    weight: float  # Σ working weights.
    reach: float  # The largest |η|.
    meat: Information | None = None  # The score's variance, where that is not the information.
    excess: Floats | None = None  # The observed information less the expected.
    pearson_slope: Floats | None = None  # These two serve only the steps of an exact fit.

    @property
    def is_finite(self) -> bool:
        with np.errstate(all="ignore"):
            return bool(
                np.isfinite(self.deviance + self.score.sum() + self.information.diagonal.sum())
            )

    def moved(self, point: Floats) -> "Quadratic":
        """Return the same expansion, written about another point."""
        if point is self.point:
            return self
        step = point - self.point
        pull = self.information @ step
        deviance = self.deviance + float((pull - 2 * self.score) @ step)
        pearson = self.pearson + (0 if self.pearson_slope is None else self.pearson_slope @ step)
        return replace(
            self, point=point, deviance=deviance, score=self.score - pull, pearson=float(pearson)
        )

    def __add__(self, other: "Quadratic") -> "Quadratic":
        """Add the rows of another, and write the sum about its point."""
        own = self.moved(other.point)
        return Quadratic(
            other.point,
            own.deviance + other.deviance,
            own.score + other.score,
            own.information + other.information,
            own.pearson + other.pearson,
            own.total + other.total,
            own.weight + other.weight,
            max(own.reach, other.reach),
            total_of(own.meat, other.meat),
            total_of(own.excess, other.excess),
            total_of(own.pearson_slope, other.pearson_slope),
        )

    def faded(self, factor: float) -> "Quadratic":
        """Multiply every row's weight."""
        return replace(
            self,
            deviance=self.deviance * factor,
            score=self.score * factor,
            information=self.information * factor,
            pearson=self.pearson * factor,
            total=self.total * factor,
            weight=self.weight * factor,
            meat=self.meat and self.meat * factor**2,
        )

    def widened(self, size: int) -> "Quadratic":
        """Add coefficients of which these rows say nothing."""
        more = (0, size - len(self.point))
        return replace(
            self,
            point=np.pad(self.point, more),
            score=np.pad(self.score, more),
            information=self.information.widened(size),
            meat=self.meat and self.meat.widened(size),
        )

    def mirrored(self) -> "Quadratic":
        """Swap the two outcomes of a symmetric link."""
        return replace(self, point=-self.point, score=-self.score)


def total_of(*parts: Any) -> Any:
    """Add up those that are not None."""
    given = [part for part in parts if part is not None]
    return reduce(add, given) if given else None
