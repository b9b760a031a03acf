"""`mixing_weights` to a gap of 1e-8, beside SciPy's SLSQP and R's mixsqp.

Usage: python benchmarks/weights.py [NYSE.csv]

The NYSE(O) table of price relatives may not be redistributed, so its row needs the file's path.
The mixsqp rows need Rscript and the mixsqp package.
"""

import shutil
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from harness import best_time, peak_memory, row, seconds, table
from scipy import optimize

import dualflat as dfl

TOL = 1e-8


def gap(L, x):
    x = np.maximum(x, 0) / np.maximum(x, 0).sum()
    return ((1 / (L @ x)) @ L).max() / len(L) - 1


def slsqp(L, scale, ftol):
    def loss(x):
        density = L @ x
        return -np.log(density).mean() * scale, (1 / density) @ L * (-scale / len(L))

    m = L.shape[1]
    total = {"type": "eq", "fun": lambda x: x.sum() - 1, "jac": lambda x: np.ones(m)}
    options = {"bounds": [(0, 1)] * m, "constraints": total, "options": {"ftol": ftol}}
    return optimize.minimize(loss, np.full(m, 1 / m), jac=True, method="SLSQP", **options).x


def slsqp_runs(L, scale):
    """Time the loosest stopping rule that still reaches the gap."""
    for ftol in 10.0 ** -np.arange(4, 17):
        if gap(L, slsqp(L, scale, ftol)) <= TOL:
            break
    time, x = best_time(partial(slsqp, L, scale, ftol), 30)
    return time, gap(L, x)


def mixsqp_runs(L, repeats):
    with tempfile.NamedTemporaryFile() as file:
        for column in L.T:
            column.tofile(file)
        file.flush()
        script = Path(__file__).with_name("mixsqp.R")
        command = ["Rscript", script, file.name, *map(str, (*L.shape, repeats))]
        lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    for name, time, reached in (line.split("\t") for line in lines.splitlines() if "\t" in line):
        yield f"mixsqp, {name}", float(time), float(reached)


def location_grid(rows, columns):
    rng = np.random.default_rng(0)
    y = rng.choice([-3, 0, 2.5], rows, p=[0.2, 0.5, 0.3]) + rng.normal(size=rows)
    return np.exp(-0.5 * np.subtract.outer(y, np.linspace(y.min(), y.max(), columns)) ** 2)


def compare(name, L, repeats, peers):
    time, result = best_time(partial(dfl.mixing_weights, L, tol=TOL), repeats)
    memory = peak_memory(partial(dfl.mixing_weights, L, tol=TOL))
    ours = (
        f"{name} ({L.nbytes / 1e6:.3g} MB)",
        seconds(time),
        f"{gap(L, result.x):.0e}",
        f"{memory:.2g} MB",
    )
    for peer, peer_time, peer_gap in peers:
        row(*ours, peer, seconds(peer_time), f"{peer_gap:.0e}", f"{peer_time / time:.1f}")
        ours = [""] * len(ours)


if __name__ == "__main__":
    table("Matrix", "Time", "Gap", "Extra memory", "Peer", "Its time", "Its gap", "Ratio")
    if len(sys.argv) > 1:
        prices = np.loadtxt(sys.argv[1], delimiter=",", skiprows=1)
        scales = {"mean": 1, "total": len(prices)}
        peers = [
            (f"SLSQP, {name} log-likelihood", *slsqp_runs(prices, s)) for name, s in scales.items()
        ]
        compare("NYSE, 5,651×36", prices, 200, peers)
    if shutil.which("Rscript") is None:
        sys.exit("The other rows need Rscript, with the mixsqp package.")
    for rows, columns, repeats in ((20_000, 200, 3), (1_000_000, 100, 1)):
        grid = location_grid(rows, columns)
        compare(f"Grid, {rows:,}×{columns}", grid, 5, mixsqp_runs(grid, repeats))
