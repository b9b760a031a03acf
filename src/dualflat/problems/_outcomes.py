"""The likelihood of a quantum state, and Newton's steps on its root."""

from typing import Any

import numpy as np
from scipy.linalg import lapack

from dualflat._types import Floats
from dualflat.geometry import Spectrahedron
from dualflat.optimize._driver import Method
from dualflat.optimize._stopping import Iterate, Stall, Status


class Outcomes:
    """Hermitian operators, with the share of the counts that each had."""

    def __init__(self, operators: Any, shares: Floats) -> None:
        self.size, self.dtype, self.evaluations = operators.shape[-1], operators.dtype, 0
        self._rows, self._shares = _flat(operators), shares

    def loss(self, state: Any) -> tuple[float, Any]:
        """Return minus the mean log-likelihood, and its gradient."""
        self.evaluations += 1
        chances = self._rows @ _flat(state)
        slope = (-self._shares / chances @ self._rows).reshape(self.size, self.size)
        gradient = (slope + slope.T) / 2 + (
            1j * (slope - slope.T) / 2 if self.dtype.kind == "c" else 0
        )
        return -float(self._shares @ np.log(chances)), gradient

    def newton(self, state: Any) -> Method:
        """Write ρ = V S Sᴴ Vᴴ in its eigenbasis, and step in the lower triangle of S.

        That has no boundary, so convergence is quadratic for a pure state too. The trace joins the
        loss as a penalty, since scaling back to 1 can only lower it.
        """
        rows, columns = np.tril_indices(self.size)
        phases: Any = np.ones(len(rows), self.dtype)
        if self.dtype.kind == "c":
            off = rows > columns
            rows, columns, phases = (
                np.r_[rows, rows[off]],
                np.r_[columns, columns[off]],
                np.r_[phases, 1j * phases[off]],
            )
        coupling = np.outer(phases.conj(), phases) * np.equal.outer(columns, columns)
        (value, gradient), stall = self.loss(state), Stall()
        while stall.idle < 4 or (stall.lowest > 1e-10 and stall.idle < 30):
            values, vectors = (own[..., ::-1] for own in np.linalg.eigh(state))
            root, gap = (
                vectors * np.sqrt(np.maximum(values, 1e-20)),
                float(Spectrahedron()._gap(np, state, gradient)),
            )
            halves = (vectors[:, rows] * phases).T[:, :, None] * root[:, columns].T.conj()[
                :, None, :
            ]
            changes = _flat(halves + halves.conj().mT)
            slopes = changes @ _flat(gradient + np.eye(self.size))
            scaled = self._rows * (np.sqrt(self._shares) / (self._rows @ _flat(state)))[:, None]
            # The gap is just what makes the second derivative positive.
            pressure = vectors.conj().T @ gradient @ vectors + (1 + gap + 1e-13) * np.eye(self.size)
            hessian = (
                changes @ (scaled.T @ scaled) @ changes.T
                + 2 * (coupling * pressure[rows][:, rows]).real
            )
            _, step, failed = lapack.dposv(hessian, -slopes)
            move = np.zeros_like(state)
            np.add.at(move, (rows, columns), phases * (-slopes if failed else step))
            for halvings in range(40):
                moved = root + vectors @ move * 0.5**halvings
                trial = moved @ moved.conj().T / np.vdot(moved, moved).real
                if (reached := self.loss(trial))[0] <= value + 1e-14 * (1 + abs(value)):
                    state, (value, gradient) = (trial + trial.conj().T) / 2, reached
                    break
            stall.see(gap)
            yield Iterate(state, value, gradient, float(Spectrahedron()._gap(np, state, gradient)))
        return Status.PRECISION_LIMIT


def _flat(matrices: Any) -> Floats:
    """Return Hermitian matrices as real vectors whose dot product is tr(AB)."""
    return np.reshape(matrices.real + matrices.imag, (*matrices.shape[:-2], -1))
