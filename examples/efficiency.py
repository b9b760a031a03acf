"""Draw Theorem 2: the variance of three one-pass estimators, over the Cramér–Rao bound.

Usage: python examples/efficiency.py [picture.png]

Each of 2,000 columns is an independent stream of Poisson counts, and each method starts from the
mean of its first few.
"""

import sys

import matplotlib.pyplot as plt
import numpy as np

import dualflat as dfl

RATE, STREAMS, FIRST, LAST = 4.0, 2000, 10, 10_000
rng, poisson = np.random.default_rng(0), dfl.families.Poisson()

model = dfl.Distribution(poisson).fit(rng.poisson(RATE, (FIRST, STREAMS)))
start = np.log(model.mean_)
learners = {
    "plain SGD in θ, step 1/t": dfl.OnlineLearner(
        dfl.geometry.Euclidean(), start, step_size=lambda t: 1 / (FIRST + t)
    ),
    "mirror descent, constant step 0.01": dfl.OnlineLearner(
        poisson.geometry, start, step_size=0.01
    ),
}
times = np.unique(np.geomspace(FIRST + 1, LAST, 30).astype(int))
bound = poisson.cramer_rao({"rate": RATE}).item()
ratios = []
for t in range(FIRST + 1, LAST + 1):
    counts = rng.poisson(RATE, STREAMS)
    model.partial_fit(counts)
    for learner in learners.values():
        learner.update(np.exp(learner.x) - counts)
    if t in times:
        rates = [model.params_["rate"], *(np.exp(learner.x) for learner in learners.values())]
        ratios.append(np.mean((np.array(rates) - RATE) ** 2, axis=1) / (bound / t))

figure, axes = plt.subplots(figsize=(6.5, 4.2), layout="constrained")
axes.axhline(1, color="0.6", linewidth=0.8)
axes.loglog(times, ratios, ".-", label=["Distribution: mirror descent, step 1/t", *learners])
axes.set(xlabel="rows T", ylabel="mean squared error / Cramér–Rao bound", ylim=(0.7, 60))
axes.set_title(f"Estimating a Poisson rate of {RATE:g} in one pass")
axes.legend()
figure.savefig(sys.argv[1] if len(sys.argv) > 1 else "efficiency.png", dpi=110)
print("at the end:", np.round(ratios[-1], 2))
