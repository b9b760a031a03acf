"""`minimize` with its defaults, on least squares over a simplex of 10,000, to a gap of 1e-6.

Every solver stops on the same certificate, ⟨∇f, x⟩ − min ∇f, at a point where it has the gradient
anyway. A peer is cut off at PATIENCE times our time. The peers get their best setting from a
search that is not charged to them, and jaxopt's compilation is not charged either.
"""

import time
from contextlib import suppress
from functools import partial

import accbpg
import jax
import jaxopt
import numpy as np
from harness import Run, best_time, compare, peak_memory

import dualflat as dfl

jax.config.update("jax_enable_x64", True)
P, TOL, PATIENCE = 10_000, 1e-6, 5
START = np.full(P, 1 / P)


def problem(rows, support, noise):
    rng = np.random.default_rng(0)
    A, truth = rng.normal(size=(rows, P)), np.zeros(P)
    truth[rng.choice(P, support, replace=False)] = rng.dirichlet(np.ones(support))
    return A / rows**0.5, (A @ truth + noise * rng.normal(size=rows)) / rows**0.5


def squares(x, A, b):
    residual = A @ x - b
    return residual @ residual / 2, residual @ A


class Watched(accbpg.RSmoothFunction):
    """The objective for accbpg, which ends the run at the gap or at the deadline."""

    def __init__(self, A, b, limit):
        self.A, self.b, self.gap, self.deadline = A, b, np.inf, time.perf_counter() + limit

    def __call__(self, x):
        residual = self.A @ x - self.b
        return residual @ residual / 2

    def gradient(self, x):
        return self.func_grad(x)[1]

    def func_grad(self, x, flag=2):
        value, gradient = squares(x, self.A, self.b)
        self.gap = min(self.gap, gradient @ x - gradient.min())
        if self.gap <= TOL or time.perf_counter() > self.deadline:
            raise StopIteration
        return value, gradient


class Entropy(accbpg.ShannonEntropySimplex):
    """accbpg's geometry, made quick: its own sums in Python, and stops once a weight underflows."""

    def divergence(self, x, y):
        return x @ np.log(x / y) + (y - x).sum()

    def div_prox_map(self, y, g, L):
        x = np.maximum(y * np.exp((g.min() - g) / L), 1e-150)
        return x / x.sum()


def accbpg_runs(A, b, limit):
    smoothness, quiet = (A**2).sum(axis=0).max(), {"epsilon": 0, "verbose": False, "maxitrs": 10**6}
    methods = {"BPG": partial(accbpg.BPG, L=smoothness)}
    for restart in (False, True):
        label, options = " with restarts" * restart, {"restart": restart, "L": smoothness}
        methods[f"ABPG_gain{label}"] = partial(accbpg.ABPG_gain, gamma=2, **options)
        methods[f"ABPG_expo{label}"] = partial(accbpg.ABPG_expo, gamma0=3, **options)
        for share in (1, 0.1):
            options["L"] = smoothness * share
            methods[f"ABPG{label}, {share} L"] = partial(accbpg.ABPG, gamma=2, **options)
    methods["ABDA"] = partial(accbpg.ABDA, gamma=2, L=smoothness)
    for name, method in methods.items():
        objective, start = Watched(A, b, limit), time.perf_counter()
        with suppress(StopIteration), np.errstate(all="ignore"):
            method(objective, Entropy(), x0=START, **quiet)
        spent = time.perf_counter() - start
        limit = spent if objective.gap <= TOL else limit  # Only a quicker one matters now.
        yield f"accbpg {name}", spent, objective.gap


def jaxopt_runs(A, b, limit):
    A, b = jax.numpy.asarray(A), jax.numpy.asarray(b)
    step = jaxopt.MirrorDescent.make_projection_grad(lambda y, _: jax.nn.softmax(y), jax.numpy.log)

    @jax.jit
    def advance(x, size, A, b):
        solver = jaxopt.MirrorDescent(
            lambda x, A, b: squares(x, A, b)[0], step, lambda _: size, maxiter=10, tol=0
        )
        x = solver.run(x, None, A, b).params
        gradient = squares(x, A, b)[1]
        return x, gradient @ x - gradient.min()

    advance(START, 1.0, A, b)[1].block_until_ready()
    for size in 2.0 ** np.arange(0, 10):
        x, gap, start = START, np.inf, time.perf_counter()
        while gap > TOL and time.perf_counter() - start < limit:
            x, gap = advance(x, float(size), A, b)
        yield (
            f"jaxopt, step {size:g}",
            (time.perf_counter() - start) * 10 / 11,  # Less the gradients that only watched.
            float(np.nan_to_num(gap, nan=np.inf)),
        )


if __name__ == "__main__":
    for rows, support, noise in ((500, 50, 0.1), (500, 20, 0.0), (200, 20, 1.0), (1000, P, 0.0)):
        A, b = problem(rows, support, noise)
        options = {"geometry": dfl.geometry.Simplex(), "jac": True, "args": (A, b), "tol": TOL}
        solve = partial(dfl.minimize, squares, START, **options)
        (ours, result), memory = best_time(solve, 3), peak_memory(solve)
        limit = max(PATIENCE * ours, 1)
        runs = [*accbpg_runs(A, b, limit), *jaxopt_runs(A, b, limit)]
        name, spent, gap = min(runs, key=lambda run: (max(run[2], TOL), run[1]))
        compare(
            f"{rows:,} rows, {support:,} true weights, noise {noise:g}",
            Run("", ours, f"{result.gap:.0e}"),
            Run(name, spent, f"{gap:.0e}", bool(gap <= TOL)),
            memory=memory,
            read=2 * result.nfev * A.nbytes,
            target=2,
        )
