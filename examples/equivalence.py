"""Draw Theorem 1: mirror descent is natural gradient descent in dual coordinates.

Usage: python examples/equivalence.py [picture.png]
"""

import sys

import matplotlib.pyplot as plt
import numpy as np

import dualflat as dfl

CURVATURE, BEST = np.array([[2.0, 1.2], [1.2, 1.5]]), np.log([4.0, 1.0])
START, STEP, STEPS = np.log([0.5, 5.0]), 0.2, 70


def loss(theta):
    return 0.5 * (theta - BEST) @ CURVATURE @ (theta - BEST), CURVATURE @ (theta - BEST)


def loss_of_mean(mu):
    value, gradient = loss(np.log(mu))
    return value, gradient / mu


def path(fun, start, **options):
    points = [start]
    dfl.minimize(fun, start, jac=True, tol=0, max_iter=STEPS, callback=points.append, **options)
    return np.array(points)


poisson = dfl.geometry.Orthant().dual
mirror = path(loss, START, geometry=poisson, method="mirror", step_size=STEP)
natural, plain = (
    np.log(
        path(
            loss_of_mean,
            np.exp(START),
            geometry=poisson.dual,
            method="natural",
            metric=metric,
            step_size=STEP,
        )
    )
    for metric in (lambda mu: np.diag(1 / mu), lambda mu: np.eye(2))
)

figure, (left, right) = plt.subplots(1, 2, figsize=(10, 4), layout="constrained")
grid = np.stack(np.meshgrid(np.linspace(-1, 1.7, 80), np.linspace(-0.3, 1.9, 80)), axis=-1)
heights = np.apply_along_axis(lambda theta: loss(theta)[0], -1, grid)
left.contour(grid[..., 0], grid[..., 1], heights, 14, colors="0.85", linewidths=0.8)
left.plot(*mirror.T, "o-", markersize=8, fillstyle="none", label="mirror descent in θ")
left.plot(*natural.T, ".", label="natural gradient in μ = exp θ")
left.plot(*plain.T, "x--", color="0.4", label="control: the wrong metric in μ")
left.plot(*BEST, "k*", markersize=12)
left.set(xlabel="θ₁", ylabel="θ₂", title="Iterates in the Poisson geometry")
left.legend(loc="lower left")
for other, style, color in ((natural, ".", "C1"), (plain, "x--", "0.4")):
    distance = np.abs(other - mirror).max(axis=1)
    right.plot(range(1, STEPS + 1), distance[1:], style, color=color)
right.set_yscale("symlog", linthresh=1e-15)
right.set(ylim=(-1e-15, 10), yticks=[0, 1e-12, 1e-8, 1e-4, 1])
right.set(xlabel="step", ylabel="largest difference in θ", title="Distance from mirror descent")
figure.savefig(sys.argv[1] if len(sys.argv) > 1 else "equivalence.png", dpi=110)
print(f"largest difference: {np.abs(natural - mirror).max():.1e}")
