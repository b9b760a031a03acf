"""Standard errors from the observed information, through the derivative of the EM step.

With C the covariance that labelled rows would give, and D the derivative of one EM step at the fit,
the observed information is C⁻¹(I − D): complete minus missing. That needs only a family's E-step,
so it holds for missing cells, tied covariances and a user's own family alike.
"""

import warnings
from typing import Any

import numpy as np
from scipy.linalg import block_diag

from dualflat._types import Floats
from dualflat.families._base import Params
from dualflat.families._summary import ratio
from dualflat.families.components._base import FIXED_BELOW
from dualflat.models._mixture._engine import Engine, Expect
from dualflat.models._mixture._state import State, stack

_STEP = 0.01  # In standard errors of labelled rows.
_MOST_COORDINATES = 6000
_TOGETHER = 128  # Components whose E-steps share one pass.


def standard_errors(engine: Engine, state: State, expect: Expect) -> tuple[Floats, list[Params]]:
    """Return the errors of the weights and of each part's parameters. NaN marks a fixed one."""
    centre = state.flat()
    if len(centre) > _MOST_COORDINATES:
        raise ValueError(
            f"The model has {len(centre):,} coordinates, and standard errors are limited to "
            f"{_MOST_COORDINATES:,}. Use fewer columns or components, or Gaussian('diag')."
        )
    axes, duals = _axes(engine, state)
    moves = [state.unflat(centre + sign * _STEP * axis) for axis in axes for sign in (1, -1)]
    stepped, described = [], []
    for start in range(0, len(moves), max(_TOGETHER // state.k, 1)):
        group = stack(moves[start : start + max(_TOGETHER // state.k, 1)])
        after = engine.maximise(expect(group).sums, group)
        stepped += [after.pick(i).flat() for i in range(group.mixtures)]
        described += [_everyday(engine, group.pick(i)) for i in range(group.mixtures)]
    if not moves:
        return _shaped(engine, state, _everyday(engine, state) * np.nan)
    missing = _slopes(stepped) @ duals.T
    kept, directions = np.linalg.eigh(np.eye(len(axes)) - np.nan_to_num(missing + missing.T) / 2)
    slopes = directions.T @ _slopes(described)
    variances = (1 / np.maximum(kept, 1e-7)) @ slopes**2
    flat = kept < 1e-7
    if flat.any() or not np.isfinite(missing).all():
        warnings.warn(
            "The likelihood of these rows is flat, or not at a maximum, in some direction, so some "
            "standard errors do not exist. Use fewer components, or pass the fitted rows.",
            stacklevel=4,
        )
        variances[(slopes[flat] ** 2).sum(axis=0) > 1e-8 * (slopes**2).sum(axis=0)] = np.nan
    usable = (variances > 0) & np.isfinite(missing).all()
    return _shaped(engine, state, np.sqrt(np.where(usable, variances, np.nan)))


def _axes(engine: Engine, state: State) -> tuple[Floats, Floats]:
    """Return the rows of L, where C = LᵀL, and the rows that read off a move's share of each."""
    weights = state.weights * (state.mass > FIXED_BELOW)
    blocks = [(np.diag(weights) - np.outer(weights, weights) / weights.sum()) / state.mass.sum()]
    blocks += [
        part.covariance(own) for part, own in zip(engine.components, state.parts, strict=True)
    ]
    axes, duals = [], []
    for block in blocks:
        scale = np.sqrt(np.maximum(block.diagonal(), 0))
        sizes, directions = np.linalg.eigh(ratio(block, np.outer(scale, scale)))
        root, directions = np.sqrt(sizes[sizes > 1e-9])[:, None], directions.T[sizes > 1e-9]
        axes.append(root * directions * scale)
        duals.append(ratio(directions / root, scale))
    return block_diag(*axes), block_diag(*duals)


def _slopes(pairs: list[Floats]) -> Floats:
    return (np.array(pairs[::2]) - np.array(pairs[1::2])) / (2 * _STEP)


def _params(engine: Engine, state: State) -> list[Params]:
    return [part.params(own) for part, own in zip(engine.components, state.parts, strict=True)]


def _everyday(engine: Engine, state: State) -> Floats:
    values = [np.ravel(value) for params in _params(engine, state) for value in params.values()]
    return np.concatenate([state.weights, *values])


def _shaped(engine: Engine, state: State, flat: Floats) -> tuple[Floats, list[Params]]:
    weights, flat, parts = flat[: state.k], flat[state.k :], []
    for params in _params(engine, state):
        own: dict[str, Any] = {}
        for name, value in params.items():
            own[name], flat = flat[: value.size].reshape(value.shape), flat[value.size :]
        parts.append(own)
    return weights, parts
