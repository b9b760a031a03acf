"""Recover an entangled pair of qubits from 100 shots in each of nine Pauli settings."""

import itertools
import sys

import numpy as np
from matplotlib.figure import Figure

import dualflat as dfl

paulis = np.array([[[0, 1], [1, 0]], [[0, -1j], [1j, 0]], [[1, 0], [0, -1]]])
single = [[(np.eye(2) + sign * pauli) / 2 for sign in (1, -1)] for pauli in paulis]
operators = np.array(
    [[np.kron(e, f) for e in a for f in b] for a, b in itertools.product(single, single)]
)
psi = np.array([1, 0, 0, 1j]) / np.sqrt(2)
chances = np.einsum("i,soij,j->so", psi.conj(), operators, psi).real.clip(0)
counts = np.random.default_rng(0).multinomial(100, chances)
state = dfl.state_tomography(operators, counts).x

figure = Figure(figsize=(7.5, 3.6), layout="constrained")
figure.suptitle(f"Fidelity with the true state: {(psi.conj() @ state @ psi).real:.3f}")
for axes, name in zip(figure.subplots(1, 2), ("real", "imag"), strict=True):
    image = axes.imshow(getattr(state, name), cmap="RdBu_r", vmin=-0.55, vmax=0.55)
    axes.set_xticks(range(4), ["00", "01", "10", "11"])
    axes.set_yticks(range(4), ["00", "01", "10", "11"])
    axes.set_title("real part" if name == "real" else "imaginary part")
figure.colorbar(image)
figure.savefig(sys.argv[1] if len(sys.argv) > 1 else "tomography.png", dpi=110)
