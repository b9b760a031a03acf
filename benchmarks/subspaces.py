"""Subspace and the Grassmannian beside scikit-learn and Pymanopt.

Run: python benchmarks/subspaces.py
"""

import numpy as np
import pymanopt
from harness import best_time, peak_memory, row, seconds, table
from sklearn.decomposition import PCA, IncrementalPCA

import dualflat as dfl

G = dfl.geometry.Grassmannian()


def principal_components(rows=100_000, columns=1000, rank=10):
    rng = np.random.default_rng(0)
    truth = np.linalg.qr(rng.normal(size=(columns, rank)))[0]
    X = rng.standard_normal((rows, columns))
    X += rng.normal(size=(rows, rank)) * np.linspace(6, 3, rank) @ truth.T

    def error(model):
        return (2 * G.divergence(model.components_.T, truth)) ** 0.5

    def report(name, fit, repeats):
        time, model = best_time(fit, repeats)
        row(name, seconds(time), f"{error(model) / exact:.3f}", f"{time / ours:.1f}")

    exact = error(PCA(rank, svd_solver="covariance_eigh").fit(X))
    ours, model = best_time(lambda: dfl.Subspace(rank, max_passes=1).fit(X))
    table("Method", "Time", "Error over exact PCA's", "Ratio")
    row("dualflat, one pass", seconds(ours), f"{error(model) / exact:.3f}", "")
    report("dualflat, exact `fit`", lambda: dfl.Subspace(rank).fit(X), 2)
    for solver in ("covariance_eigh", "arpack", "randomized"):
        report(
            f"PCA, {solver}",
            lambda solver=solver: PCA(rank, svd_solver=solver, random_state=0).fit(X),
            2,
        )
    for power in range(7):  # The fewest that are as accurate as one pass must be.
        tuned = PCA(rank, svd_solver="randomized", iterated_power=power, random_state=0)
        if error(tuned.fit(X)) < 1.05 * exact:
            break
    report(f"PCA, randomized, {power} power steps", lambda: tuned.fit(X), 2)
    sizes = (20, 50, 100, 200, 500, 1000, 5000)
    size = min(
        sizes,
        key=lambda b: best_time(lambda: IncrementalPCA(rank, batch_size=b).fit(X[:10_000]), 1)[0],
    )
    report(
        f"IncrementalPCA, batches of {size}",
        lambda: IncrementalPCA(rank, batch_size=size).fit(X),
        1,
    )
    memory = peak_memory(lambda: dfl.Subspace(rank, max_passes=1).fit(X))
    X[rng.random(X.shape, np.float32) < np.linspace(0.2, 0.8, columns)] = np.nan
    report(
        "dualflat, one pass, 20% to 80% missing", lambda: dfl.Subspace(rank, max_passes=1).fit(X), 2
    )
    print(f"\nOne pass takes {memory:.0f} MB beyond the input.")


def eigenspace(name, A, rank=10, accuracy=1e-6):
    """Both get the cost and the gradient apart, and run to the same relative gradient."""
    start = np.linalg.qr(np.random.default_rng(1).normal(size=(len(A), rank)))[0]
    manifold = pymanopt.manifolds.Grassmann(len(A), rank)

    def cost(u):
        return -np.sum(u * (A @ u))

    def gradient(u):
        return -2 * (A @ u)

    def residual(u):
        return np.linalg.norm(manifold.projection(u, gradient(u)))

    tol, wrap = accuracy * residual(start), pymanopt.function.numpy(manifold)
    problem = pymanopt.Problem(manifold, wrap(cost), euclidean_gradient=wrap(gradient))
    ours, result = best_time(
        lambda: dfl.minimize(cost, start, geometry=G, jac=gradient, tol=tol), 3
    )
    runs = []
    for rule in ("HestenesStiefel", "PolakRibiere", "HagerZhang"):
        solver = pymanopt.optimizers.ConjugateGradient(
            rule,
            min_gradient_norm=tol,
            max_iterations=5000,
            max_cost_evaluations=10**6,
            verbosity=0,
        )
        runs.append(
            best_time(lambda solver=solver: solver.run(problem, initial_point=start).point, 2)
        )
    best, point = min(runs, key=lambda run: (residual(run[1]) > tol, run[0]))
    row(
        name,
        seconds(ours),
        f"{residual(result.x) / tol * accuracy:.0e}",
        seconds(best),
        f"{residual(point) / tol * accuracy:.0e}",
        f"{best / ours:.1f}",
    )


if __name__ == "__main__":
    principal_components()
    table("Matrix", "`minimize`", "Gradient", "Pymanopt", "Its gradient", "Ratio")
    noise = np.random.default_rng(0).normal(size=(2000, 2000))
    eigenspace("Random symmetric", (noise + noise.T) / 2)
    turn = np.linalg.qr(noise)[0]
    eigenspace("Eigenvalues 1/j", turn / np.arange(1, 2001) @ turn.T)
