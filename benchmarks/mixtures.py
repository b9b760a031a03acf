"""Gaussian mixtures beside scikit-learn, pomegranate and gmmx.

Usage: python benchmarks/mixtures.py [iteration] [fit] [memory] [compile]

One iteration is the difference between a long and a short fit from the same start, so that no
library is charged for its checks. gmmx runs in float32, its only type, and the others in float64.
"""

import os
import subprocess
import sys
import tempfile
import warnings
from functools import partial

import numpy as np
from harness import best_time, peak_memory, row, seconds, table
from sklearn.mixture import GaussianMixture

import dualflat as dfl

# With a pool of only two threads, JAX deadlocks on gmmx's widest problem.
os.environ.update(PJRT_NPROC="4", NPROC="4", JAX_CPU_ENABLE_ASYNC_DISPATCH="0")

SHAPES = [
    (512_000, 2, 8, "full", 10),
    (512_000, 8, 16, "full", 10),
    (128_000, 32, 16, "full", 4),
    (512_000, 32, 32, "diag", 6),
    (20_000, 256, 8, "full", 1),
]


def problem(rows, columns, k, spread):
    """Return rows and their centres, which lie about `spread` standard deviations apart."""
    rng = np.random.default_rng(0)
    centres = rng.normal(size=(k, columns)) * spread / (2 * columns) ** 0.5
    labels, x = rng.integers(k, size=rows), rng.normal(size=(rows, columns))
    for c, centre in enumerate(centres):
        shape = np.eye(columns) + 0.3 * rng.normal(size=(columns, columns)) / columns**0.5
        x[labels == c] = x[labels == c] @ shape + centre
    return x, centres


def units(means, form):
    k, d = means.shape
    return np.ones((k, d)) if form == "diag" else np.tile(np.eye(d), (k, 1, 1))


def start(means, form):
    weights = np.full(len(means), 1 / len(means))
    return {"weights_init": weights, "means_init": means, "precisions_init": units(means, form)}


def ours(x, means, form, iterations):
    model = dfl.Mixture(
        len(means), f"gaussian:{form}", max_iter=iterations, tol=0, **start(means, form)
    )
    return model.fit(x).n_iter_


def scikit_learn(x, means, form, iterations):
    options = {"covariance_type": form, "max_iter": iterations, "tol": 0, **start(means, form)}
    return GaussianMixture(len(means), init_params="random_from_data", **options).fit(x).n_iter_


def pomegranate(x, means, form, iterations):
    import torch
    from pomegranate.distributions import Normal
    from pomegranate.gmm import GeneralMixtureModel

    pairs = zip(torch.tensor(means), torch.tensor(units(means, form)), strict=True)
    model = GeneralMixtureModel(
        [Normal(m, c, form, check_data=False) for m, c in pairs], check_data=False
    ).double()
    for _ in range(iterations):
        model.summarize(torch.from_numpy(x))
        model.from_summaries()
    return iterations


def gmmx(x, means, form, iterations):
    import jax
    from gmmx import EMFitter, GaussianMixtureModelJax

    given = (
        v.astype(np.float32)
        for v in (means, units(means, form), start(means, form)["weights_init"])
    )
    model = GaussianMixtureModelJax.from_squeezed(*given, covariance_type=form)
    x = jax.numpy.asarray(x, dtype=np.float32)
    calls = iterations if x.shape[1] > 100 else 1  # Its own loop can hang there too.
    for _ in range(calls):
        model = jax.block_until_ready(
            EMFitter(max_iter=iterations // calls, tol=0.0).fit(x, model).gmm
        )
    return iterations


def per_iteration(library, arguments, long, repeats):
    library(arguments[0][:5000], *arguments[1:], 1)  # Imports it.
    (short, few), (time, many) = (
        best_time(partial(library, *arguments, n), repeats) for n in (1, long)
    )
    return (time - short) / (many - few)


def iteration():
    peers = (scikit_learn, pomegranate, gmmx)
    table(
        "Rows, columns, components",
        "Ours",
        "scikit-learn",
        "pomegranate",
        "gmmx",
        "Ratio",
        "Target",
    )
    for rows, columns, k, form, target in SHAPES:
        x, centres = problem(rows, columns, k, 5)
        arguments = x, 0.5 * centres, form
        time = per_iteration(ours, arguments, 11, 4)
        times = [
            per_iteration(peer, arguments, 3, 1 if peer is pomegranate else 2) for peer in peers
        ]
        row(
            f"{rows:,}, {columns}, {k}, {form}",
            *map(seconds, [time, *times]),
            f"{min(times) / time:.1f}",
            target,
        )


def fit():
    table(
        "Distance between centres",
        "Ours",
        "Mean log-likelihood",
        "scikit-learn",
        "Its likelihood",
        "Ratio",
    )
    for spread in (20, 10, 5):
        x = problem(512_000, 8, 16, spread)[0]
        cells, times = [], []
        for model, repeats in ((dfl.Mixture, 3), (GaussianMixture, 1)):
            time, fitted = best_time(partial(model(16, random_state=0).fit, x), repeats)
            cells += [seconds(time), f"{fitted.score(x):.6f}"]
            times.append(time)
        row(f"{spread} deviations", *cells, f"{times[1] / times[0]:.1f}")


def memory():
    table("Rows, columns, components", "Data", "Extra memory of `fit`")
    x, model = problem(5_000_000, 8, 16, 10)[0], dfl.Mixture(16, random_state=0)
    model.fit(x[:100_000])
    row(
        "5,000,000, 8, 16",
        f"{x.nbytes / 1e6:.0f} MB",
        f"{peak_memory(partial(model.fit, x)):.0f} MB",
    )


def compile():
    table("Loading the kernel", "Time")
    with tempfile.TemporaryDirectory() as cache:
        command = [sys.executable, "-c", "import dualflat._kernels.mixture"]
        load = partial(
            subprocess.run, command, env=os.environ | {"NUMBA_CACHE_DIR": cache}, check=True
        )
        for when in ("The first time, compiling", "From then on"):
            row(when, seconds(best_time(load, 1)[0]))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for part in (iteration, fit, memory, compile):
        if part.__name__ in sys.argv or len(sys.argv) == 1:
            part()
