"""Tests of whether a block of rows follows the same coefficients as the rows before it."""

from functools import cache

import numpy as np
from scipy import special

from dualflat._types import Floats
from dualflat.models._glm._block import Block
from dualflat.models._glm._information import Factor, Information
from dualflat.models._glm._loss import Loss, times
from dualflat.models._glm._quadratic import Quadratic, total_of
from dualflat.models._glm._rows import Rows

_FALSE_ALARMS = 1e-7  # For each block.


def is_surprising(loss: Loss, block: Quadratic, joint: float, variance: float) -> bool:
    """Screen by Chow's statistic, which costs no pass over the rows but trusts the family.

    `joint` is the decrement of all the rows, and `variance` what a row's Pearson term averages.
    """
    factor = loss.factor(block)
    return not factor.decrement(loss.score(block)) - joint <= variance * _limit(factor.kept.size)


def has_drifted(loss: Loss, rows: Rows, fit: Quadratic) -> bool:
    """Confirm by the rows' score at the joint fit.

    It is measured against the mean of its own spread and the family's. The first keeps an outlier
    from raising the alarm, and the second a run of rows without a rare event.
    """
    dispersion = max(loss.dispersion(fit), fit.pearson / fit.total)

    def one(block: Block) -> tuple[Floats, Information]:
        own = block.rows
        terms = loss.response.terms(own.y, block.eta)
        scores = times(terms.score, own.prior, own.weights)
        expected = times(dispersion * terms.information, own.prior, own.weights, own.weights)
        return block.sums(scores, (scores**2 + expected) / 2, loss.careful)

    scores, spreads = zip(*loss.map(one, rows, fit.point), strict=True)
    pull = loss.ridge(fit) * fit.point * (rows.total / fit.total)
    factor = Factor(total_of(*spreads), np.arange(len(pull)))
    return factor.decrement(total_of(*scores) - pull) > _limit(factor.kept.size)


@cache
def _limit(rank: int) -> float:
    return float(special.chdtri(max(rank, 1), _FALSE_ALARMS))
