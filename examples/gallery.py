"""Draw each picture of `dualflat.plot`.

Usage: python examples/gallery.py [picture.png]
"""

import sys
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import dualflat as dfl

penguins, visits, votes = (
    Path(__file__).with_name(name) for name in ("penguins.csv", "randhie.csv.gz", "anes96.csv")
)
figure = Figure(figsize=(13, 10.5), layout="constrained")
axes = figure.subplots(3, 3).ravel()

target, curvature = np.array([0.15, 0.7, 0.15]), np.array([[5.0, 2, 0], [2, 1, 0], [0, 0, 4]])
points = [np.array([0.85, 0.05, 0.1])]


def loss(x):
    return (x - target) @ curvature @ (x - target)


result = dfl.minimize(
    loss,
    points[0],
    geometry=dfl.geometry.Simplex(),
    jac=lambda x: 2 * curvature @ (x - target),
    callback=points.append,
)
dfl.plot.convergence(result, ax=axes[0])
dfl.plot.simplex_path(points, fun=loss, axes=axes[1:3])

bill = ["bill_length_mm", "flipper_length_mm"]
groups = dfl.Mixture(range(1, 7), columns=bill, random_state=0).fit(penguins)
dfl.plot.histogram(groups, penguins, "flipper_length_mm", bins=20, ax=axes[3])
dfl.plot.bic(groups, ax=axes[4])
dfl.plot.mixture(groups, ax=axes[5])

counts = dfl.Distribution("negative_binomial:1.4", columns="mdvis").fit(visits)
dfl.plot.histogram(counts, visits, ax=axes[6])
regression = dfl.GLM("poisson", formula="mdvis ~ idp + physlm + hlthg + hlthf + hlthp", robust=True)
dfl.plot.coefficients(regression.fit(visits), ax=axes[7])
opinions = dfl.Subspace(4, columns=["selfLR", "ClinLR", "DoleLR", "PID", "TVnews"]).fit(votes)
dfl.plot.explained_variance(opinions, ax=axes[8])
figure.savefig(sys.argv[1] if len(sys.argv) > 1 else "gallery.png", dpi=90)
