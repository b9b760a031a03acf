"""A fitted subspace, in the terms of PCA."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dualflat._types import Flags, Floats
from dualflat.families._base import TINY
from dualflat.families._factors import Factors, leading, signed
from dualflat.families._summary import ratio
from dualflat.models._subspace._gaps import LEAST_NOISE, Gappy
from dualflat.models._subspace._sketch import Sketch

_UNITS = (
    "One column varies so much more than the rest that rounding may swamp all components but the "
    "first. Put the columns in like units, or leave that one out."
)
_BLOCKED = (
    "Many columns are missing together, row after row, and one pass then understates how the "
    "blocks of columns are related. Use fit."
)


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
    unseen: Flags  # The columns that have never had a value.
    cautions: tuple[str, ...]

    @classmethod
    def of(
        cls, learnt: Sketch | Gappy, wanted: int, seen: float, effective: float, rows: int
    ) -> "Axes":
        if isinstance(learnt, Sketch):
            mean, components = learnt.mean, learnt.basis[:wanted]
            variances, total = learnt.sizes[:wanted] / learnt.weight, learnt.variance
            spreads, unseen, cautions = (
                learnt.sizes @ learnt.basis**2,
                np.zeros(len(mean), bool),
                [],
            )
        else:
            model = learnt.model
            sizes, components = leading(model.loadings, wanted)
            mean, variances = model.mean, sizes + model.noise
            total = (model.loadings**2).sum() + model.noise * np.count_nonzero(learnt.sums.counts)
            spreads, unseen = ratio(learnt.sums.squares, learnt.sums.counts), learnt.unseen
            cautions = [_BLOCKED] * learnt.is_blocked
        varying = spreads[spreads > 1e-25 * spreads.max()]
        if varying.size and varying.max() > 1e11 * np.median(varying):
            cautions.append(_UNITS)
        count = effective * max(rows / seen, 1.0)  # A row of little weight is still one row.
        unbiased = count / (count - 1) if count > 1 + 1e-9 else 1.0
        return cls(
            mean,
            signed(components),
            variances * unbiased,
            float(total * unbiased),
            seen,
            effective,
            isinstance(learnt, Gappy),
            unseen,
            tuple(cautions),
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
