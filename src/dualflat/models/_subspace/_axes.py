"""A fitted subspace, in the terms of PCA."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dualflat._types import Floats
from dualflat.families._base import TINY
from dualflat.families._factors import Factors, leading, signed
from dualflat.models._subspace._gaps import LEAST_NOISE, Gappy
from dualflat.models._subspace._sketch import Sketch


@dataclass(frozen=True)
class Axes:
    """Variances have the divisor n − 1, where n is the `effective` number of rows."""

    mean: Floats
    components: Floats
    variances: Floats
    total: float
    seen: float
    effective: float
    has_gaps: bool

    @classmethod
    def of(cls, learnt: Sketch | Gappy, wanted: int, seen: float, effective: float) -> "Axes":
        if isinstance(learnt, Sketch):
            mean, components = learnt.mean, learnt.basis[:wanted]
            variances, total = (
                learnt.sizes[:wanted] / learnt.weight,
                learnt.variance,
            )
        else:
            model = learnt.model
            sizes, components = leading(model.loadings, wanted)
            mean, variances = model.mean, sizes + model.noise
            total = (model.loadings**2).sum() + model.noise * np.count_nonzero(learnt.sums.counts)
        unbiased = effective / (effective - 1) if effective > 1 + 1e-9 else 1.0
        return cls(
            mean,
            signed(components),
            variances * unbiased,
            float(total * unbiased),
            seen,
            effective,
            isinstance(learnt, Gappy),
        )

    @property
    def shares(self) -> Floats:
        return (
            self.variances / self.total if self.total > TINY**0.4 else np.zeros(len(self.variances))
        )

    @property
    def noise(self) -> float:
        """The mean variance in the other directions."""
        rest = len(self.mean) - len(self.variances)
        return max(self.total - float(self.variances.sum()), 0.0) / rest if rest else 0.0

    @cached_property
    def model(self) -> Factors:
        """The same fit as a Gaussian, which says what a missing cell is likely to be."""
        noise = self.noise if len(self.variances) < len(self.mean) else float(self.variances[-1])
        return Factors.of(
            self.mean,
            self.components,
            self.variances,
            max(noise, LEAST_NOISE * self.total, TINY**0.5),
        )
