"""Gaussian mixtures beside scikit-learn, pomegranate and gmmx.

One iteration is the difference between a long and a short fit from the same start, so that no
library is charged for its checks. gmmx runs in float32, its only type, and the others in float64.
"""

import os
import subprocess
import sys
import tempfile
from functools import partial

import numpy as np
from harness import Run, best_time, compare, figure, peak_memory, seconds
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
    return model.fit(x).n_iter_, model.score


def scikit_learn(x, means, form, iterations):
    options = {"covariance_type": form, "max_iter": iterations, "tol": 0, **start(means, form)}
    model = GaussianMixture(len(means), init_params="random_from_data", **options).fit(x)
    return model.n_iter_, model.score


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
    return iterations, lambda x: model.log_probability(torch.from_numpy(x)).mean()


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
    return iterations, lambda x: model.score(jax.numpy.asarray(x, dtype=np.float32))


def per_iteration(library, arguments, long, repeats):
    """The accuracy is the mean log-likelihood after the first iteration."""
    library(arguments[0][:5000], *arguments[1:], 1)  # Imports it.
    (short, (few, score)), (time, (many, _)) = (
        best_time(partial(library, *arguments, n), repeats) for n in (1, long)
    )
    name = library.__name__.replace("_", "-")
    return Run(name, (time - short) / (many - few), f"{float(score(arguments[0])):.4f}")


def products(x, k, form):
    """Count the E-step's product with T(x), and the M-step's."""
    columns = x.shape[1]
    features = 1 + columns + (columns if form == "diag" else columns * (columns + 1) // 2)
    return 4 * len(x) * k * features


def iteration():
    for rows, columns, k, form, target in SHAPES:
        x, centres = problem(rows, columns, k, 5)
        arguments = x, 0.5 * centres, form
        own = per_iteration(ours, arguments, 11, 4)
        peers = [
            per_iteration(peer, arguments, 3, 1 if peer is pomegranate else 2)
            for peer in (scikit_learn, pomegranate, gmmx)
        ]
        compare(
            f"One iteration, {rows:,}×{columns}, {k} {form}",
            own,
            min(peers, key=lambda run: run.time),
            memory=peak_memory(partial(ours, *arguments, 2)),
            flops=products(x, k, form),
            read=x.nbytes,
            target=target,
        )


def fit():
    for spread in (20, 10, 5):
        x = problem(512_000, 8, 16, spread)[0]
        own, peer = dfl.Mixture(16, random_state=0), GaussianMixture(16, random_state=0)
        time, spent = best_time(partial(own.fit, x), 3)[0], best_time(partial(peer.fit, x), 1)[0]
        compare(
            f"Whole fit, 512,000×8, 16 full, {spread} deviations apart",
            Run("", time, f"{own.score(x):.4f}"),
            Run("scikit-learn", spent, f"{peer.score(x):.4f}"),
            memory=peak_memory(partial(own.fit, x)),
            flops=own.n_iter_ * products(x, 16, "full"),
            target=10,
        )


def memory():
    x, model = problem(5_000_000, 8, 16, 10)[0], dfl.Mixture(16, random_state=0)
    model.fit(x[:100_000])
    peak = peak_memory(partial(model.fit, x))
    figure("Memory of a fit of 5,000,000×8", f"{peak:.0f} MB", "under 100 MB", is_met=peak < 100)


def compiling():
    with tempfile.TemporaryDirectory() as cache:
        command = [sys.executable, "-c", "import dualflat._kernels.mixture"]
        load = partial(
            subprocess.run, command, env=os.environ | {"NUMBA_CACHE_DIR": cache}, check=True
        )
        first, later = (best_time(load, 1)[0] for _ in range(2))
    figure("Starting Python and compiling", seconds(first), "under 10 s", is_met=first < 10)
    figure("The same, from then on", seconds(later))


if __name__ == "__main__":
    for part in (iteration, fit, memory, compiling):
        part()
