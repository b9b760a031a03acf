"""The ready-made problems beside Richardson–Lucy, accbpg and CVXPY."""

import itertools
import time
from functools import partial, reduce

import accbpg
import cvxpy as cp
import numpy as np
from harness import Run, best_time, compare, peak_memory
from scipy import fft
from scipy.sparse.linalg import LinearOperator

import dualflat as dfl


def blurred_scene(size=256, width=2.0):
    """Discs, bars and points on a dim sky, under a Gaussian blur that wraps around."""
    rng, (y, x) = np.random.default_rng(0), np.mgrid[:size, :size]
    scene = np.full((size, size), 5.0)
    for a, b, radius, level in rng.random((25, 4)) * [size, size, 25, 300]:
        scene[np.hypot(x - a, y - b) < radius] += level
    scene[30:60, 20:120:6] += 600
    scene[*rng.integers(size, size=(2, 100))] += 5000
    kernel = np.exp(-(np.minimum(x, size - x) ** 2 + np.minimum(y, size - y) ** 2) / 2 / width**2)
    transfer = fft.rfft2(kernel / kernel.sum()).real

    def blur(v):
        return fft.irfft2(fft.rfft2(v.reshape(size, size)) * transfer).ravel()

    return LinearOperator((size**2,) * 2, blur, blur, dtype=float), rng.poisson(blur(scene)) * 1.0


def half_deviance(counts, mean):
    return counts @ np.log(np.maximum(counts, 1) / mean) + (mean - counts).sum()


def richardson_lucy(A, counts, steps):
    x = np.full(A.shape[1], counts.mean())
    for _ in range(steps):
        x *= A.rmatvec(counts / A.matvec(x))
    return x


class Reached(Exception):
    pass


class Watched(accbpg.RSmoothFunction):
    """The loss in accbpg's form. It ends the run at a target, or when time is up."""

    def __init__(self, A, counts, target, limit):
        self.A, self.counts, self.target, self.end = A, counts, target, time.perf_counter() + limit

    def func_grad(self, x, flag=2):
        mean = self.A.matvec(x)
        value = half_deviance(self.counts, mean) if flag != 1 else np.inf
        if value <= self.target or time.perf_counter() > self.end:
            raise Reached(value)
        gradient = 1 - self.A.rmatvec(self.counts / mean) if flag else None
        return (value, gradient, (value, gradient))[flag]

    def __call__(self, x):
        return self.func_grad(x, 0)

    def gradient(self, x):
        return self.func_grad(x, 1)


class Entropy(accbpg.ShannonEntropy):
    """With NumPy's sum for Python's, which would be most of its time."""

    def divergence(self, x, y):
        return float(np.sum(x * np.log((x + self.delta) / (y + self.delta)) + y - x))


class Burg(accbpg.BurgEntropyL2):
    def divergence(self, x, y):
        return float(np.sum(x / y - np.log(x / y) - 1))


def accbpg_deblurring(A, counts, target, limit):
    """Return the best run. The constant L is tuned too, over two values."""
    start, best = np.full(A.shape[1], counts.mean()), Run("accbpg", limit, "", False)
    kernels = [("Shannon", Entropy(), 1.0), ("Shannon", Entropy(), 2.0)]
    kernels += [("Burg", Burg(1e-12), counts.max() / 4), ("Burg", Burg(1e-12), counts.max())]
    for (kernel, h, L), name in itertools.product(
        kernels, ("ABPG", "ABPG_gain", "ABPG_expo", "BPG")
    ):
        f, began = Watched(A, counts, target, best.time), time.perf_counter()
        try:
            getattr(accbpg, name)(
                f, h, L, start, *([] if name == "BPG" else [2]), 10**5, verbose=False
            )
        except Reached as end:
            spent, value = time.perf_counter() - began, end.args[0]
            if value <= target and spent < best.time:
                best = Run(f"accbpg {name}, {kernel}", spent, f"{value:,.0f}")
        except AssertionError:
            pass  # Its step left the domain.
    return best


def deblurring(steps):
    A, counts = blurred_scene()
    classic, x = best_time(lambda: richardson_lucy(A, counts, steps), 2)
    target = half_deviance(counts, A.matvec(x))

    def stop(intermediate_result):
        if intermediate_result.fun <= target:
            raise StopIteration

    solve = partial(dfl.poisson_inverse, A, counts, tol=0, callback=stop)
    spent, result = best_time(solve, 3)
    assert result.fun <= target
    transform = 2.5 * len(x) * np.log2(len(x))
    race = partial(
        compare,
        f"Deblurring, to {steps:,} steps of Richardson–Lucy",
        Run("", spent, f"{result.fun:,.0f}"),
        memory=peak_memory(solve),
        flops=4 * result.nit * transform,
    )
    race(Run("Richardson–Lucy", classic, f"{target:,.0f}"), target=5)
    race(accbpg_deblurring(A, counts, target, classic), target=3)


def design(gap):
    X = np.random.default_rng(0).normal(size=(10_000, 50))
    solve = partial(dfl.optimal_design, X, tol=gap)
    (spent, result), least = best_time(solve, 3), dfl.optimal_design(X).fun
    assert result.fun <= least + gap
    V, runs = np.ascontiguousarray(X.T), []
    np.random.seed(0)  # noqa: NPY002  (accbpg draws from the global generator)
    for start in (accbpg.D_opt_KYinit(V), np.full(len(X), 1 / len(X))):
        _, values, _, _, times = accbpg.D_opt_FW_away(V, start, gap / 50, 40_000, verbose=False)
        for first in np.flatnonzero(values <= least + gap)[:1]:
            runs.append(Run("accbpg Frank–Wolfe", times[first], f"{values[first] - least:.0e}"))
    compare(
        f"Design, to {gap:g}",
        Run("", spent, f"{abs(result.fun - least):.0e}".replace("0e+00", "0")),
        min(runs, key=lambda run: run.time),
        memory=peak_memory(solve),
        flops=3 * X.size * X.shape[1],
        target=3,
    )


def pauli_counts(qubits, purity, shots=1000):
    rng, size = np.random.default_rng(0), 2**qubits
    kets = (
        np.array([[1, 1], [1, -1], [1, 1j], [1, -1j], [2**0.5, 0], [0, 2**0.5]]).reshape(3, 2, 2)
        / 2**0.5
    )
    bases = np.array([reduce(np.kron, each) for each in itertools.product(kets, repeat=qubits)])
    psi = rng.normal(size=size) + 1j * rng.normal(size=size)
    chances = (
        purity * np.abs(bases.conj() @ psi) ** 2 / np.vdot(psi, psi).real + (1 - purity) / size
    )
    operators = np.einsum("soi,soj->soij", bases, bases.conj()).reshape(-1, size, size)
    return operators, np.array([rng.multinomial(shots, p) for p in chances]).ravel()


def tomography(purity):
    operators, counts = pauli_counts(4, purity)
    fit = partial(dfl.state_tomography, operators, counts)
    spent, result = best_time(fit)
    rows, shares = operators[counts > 0].reshape(-1, 256).conj(), counts[counts > 0] / counts.sum()

    def solve(solver, options):
        state = cp.Variable((16, 16), hermitian=True)
        chances = cp.real(rows @ cp.vec(state, order="C"))
        problem = cp.Problem(
            cp.Maximize(len(shares) * shares @ cp.log(chances)),
            [state >> 0, cp.real(cp.trace(state)) == 1],
        )
        problem.solve(solver, **options)
        values, vectors = np.linalg.eigh(state.value)
        feasible = vectors * values.clip(0) @ vectors.conj().T / values.clip(0).sum()
        return -shares @ np.log((rows @ feasible.ravel()).real)

    runs = []
    for solver, options in [
        ("CLARABEL", {}),
        *(("SCS", {"eps": eps}) for eps in (1e-4, 1e-5, 1e-6, 1e-7)),
    ]:
        peer, value = best_time(lambda solver=solver, options=options: solve(solver, options), 2)
        if value < result.fun + 1e-6:
            runs.append(Run(f"CVXPY, {solver}", peer, f"{value:.7f}"))
    compare(
        f"Tomography, {purity:.0%} pure",
        Run("", spent, f"{result.fun:.7f}"),
        min(runs, key=lambda run: run.time),
        memory=peak_memory(fit),
        flops=4 * result.nfev * operators.size,
        target=10,
    )


if __name__ == "__main__":
    for steps in (300, 2000):
        deblurring(steps)
    for gap in (1e-3, 1e-6):
        design(gap)
    for purity in (1.0, 0.9):
        tomography(purity)
