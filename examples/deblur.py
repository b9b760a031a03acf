"""Deblur a photon-counting image with `poisson_inverse`."""

import sys

import numpy as np
from matplotlib.figure import Figure
from scipy.ndimage import gaussian_filter
from scipy.sparse.linalg import LinearOperator

import dualflat as dfl

SIZE, SKY = 96, 10.0
rng, (y, x) = np.random.default_rng(0), np.mgrid[:SIZE, :SIZE]
scene = 2000.0 * (np.abs(np.hypot(x - 30, y - 30) - 14) < 1.5)
scene[60:85, 12:48:7] = 6000
scene[rng.integers(8, 88, 25), rng.integers(58, 90, 25)] = 20_000


def blur(image):
    return gaussian_filter(image.reshape(SIZE, SIZE), 2.5, mode="constant").ravel()


counts = rng.poisson(blur(scene) + SKY).reshape(SIZE, SIZE)
A = LinearOperator((SIZE**2, SIZE**2), blur, blur, dtype=float)  # This blur is its own transpose.
# The exact maximum also fits the noise, so a loose tolerance gives the better picture.
result = dfl.poisson_inverse(A, counts, background=SKY, x0=counts, tol=3e-3 * counts.sum())

figure = Figure(figsize=(9, 3.3), layout="constrained")
panels = {"the scene": scene, "the counts": counts, f"after {result.nit} steps": result.x}
for axes, (title, image) in zip(figure.subplots(1, 3), panels.items(), strict=True):
    axes.imshow(np.sqrt(image), cmap="magma", vmin=0, vmax=90)
    axes.set(title=title, xticks=[], yticks=[])
figure.savefig(sys.argv[1] if len(sys.argv) > 1 else "deblur.png", dpi=110)
