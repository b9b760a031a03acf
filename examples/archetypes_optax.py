"""Archetypes of the penguins: each bird mixes three of them, and each of those mixes birds."""

import sys
from pathlib import Path

import jax
import numpy as np
import optax
import pandas as pd
from matplotlib.figure import Figure

import dualflat as dfl

names = ["bill_length_mm", "flipper_length_mm"]
birds = pd.read_csv(Path(__file__).with_name("penguins.csv"))[names].dropna().to_numpy()
X, rng = (birds - birds.mean(axis=0)) / birds.std(axis=0), np.random.default_rng(0)
params = {"shares": rng.dirichlet(np.ones(3), len(X)), "recipes": rng.dirichlet(np.ones(len(X)), 3)}
params = jax.tree.map(jax.numpy.asarray, params)
optimiser = optax.chain(
    optax.clip_by_global_norm(10.0),
    dfl.optax.mirror_descent(0.1, geometry=dfl.geometry.Simplex(), momentum=0.9, adaptive=True),
)


@jax.jit
def step(params, state):
    gradients = jax.grad(lambda p: ((p["shares"] @ (p["recipes"] @ X) - X) ** 2).mean())(params)
    updates, state = optimiser.update(gradients, state, params)
    return optax.apply_updates(params, updates), state


state = optimiser.init(params)
for _ in range(2000):
    params, state = step(params, state)

figure = Figure(figsize=(6, 4.4), layout="constrained")
axes = figure.add_subplot(xlabel="bill length (mm)", ylabel="flipper length (mm)")
axes.scatter(*birds.T, s=14, color=np.clip(params["shares"], 0, 1))
axes.plot(*(np.asarray(params["recipes"]) @ birds)[[0, 1, 2, 0]].T, "o-", color="black")
figure.savefig(sys.argv[1] if len(sys.argv) > 1 else "archetypes_optax.png", dpi=110)
