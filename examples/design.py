"""Where to measure a quadratic surface, when one corner of the square is out of reach."""

import sys

import numpy as np
from matplotlib.figure import Figure

import dualflat as dfl

a, b = (axis.ravel() for axis in np.mgrid[-1:1:81j, -1:1:81j])
a, b = a[a + b <= 0.8], b[a + b <= 0.8]
result = dfl.optimal_design(np.column_stack([np.ones_like(a), a, b, a * a, a * b, b * b]))

figure = Figure(figsize=(6, 4.6), layout="constrained")
axes, chosen = figure.add_subplot(aspect=1), result.support
contours = axes.tricontourf(a, b, result.variances, 12, cmap="Blues")
figure.colorbar(contours, label="variance of prediction")
axes.scatter(a[chosen], b[chosen], s=2500 * result.x[chosen], color="C1", clip_on=False, zorder=3)
axes.set(xlabel="first factor", ylabel="second factor", xlim=(-1.15, 1.15), ylim=(-1.15, 1.15))
axes.set_title(f"{len(chosen)} of {len(a):,} candidates, sized by weight")
figure.savefig(sys.argv[1] if len(sys.argv) > 1 else "design.png", dpi=110)
