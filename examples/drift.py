"""A subspace that changes abruptly, followed with and without a half-life."""

import sys

import numpy as np
from matplotlib.figure import Figure

import dualflat as dfl

COLUMNS, RANK, BATCH, CHANGE = 100, 3, 50, 6000
rng = np.random.default_rng(0)
truths = [np.linalg.qr(rng.normal(size=(COLUMNS, RANK)))[0] for _ in range(2)]
models = {half_life: dfl.Subspace(RANK, half_life=half_life) for half_life in (None, 1000, 200)}
seen, distances = np.arange(BATCH, 2 * CHANGE + 1, BATCH), {key: [] for key in models}
for rows in seen:
    truth = truths[int(rows > CHANGE)]
    X = rng.normal(size=(BATCH, RANK)) * [6, 5, 4] @ truth.T + rng.normal(size=(BATCH, COLUMNS))
    for half_life, model in models.items():
        basis = model.partial_fit(X).components_.T
        distances[half_life].append(dfl.geometry.Grassmannian().distance(basis, truth))

figure = Figure(figsize=(7, 4), layout="constrained")
axes = figure.add_subplot()
for half_life, own in distances.items():
    axes.semilogy(seen, own, label=f"half_life={half_life}")
axes.axvline(CHANGE, color="0.6", linewidth=1)
axes.set(xlabel="rows seen", ylabel="distance from the true subspace (radians)")
axes.legend()
figure.savefig(sys.argv[1] if len(sys.argv) > 1 else "drift.png", dpi=110)
