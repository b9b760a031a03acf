"""`mixing_weights` to a gap of 1e-8, beside SciPy's SLSQP and R's mixsqp.

The NYSE(O) table of price relatives may not be redistributed, so its rows need the file's path.
The others need Rscript and the mixsqp package.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from harness import Run, best_time, compare, figure, peak_memory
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


def race(name, L, repeats, peers, target):
    """Of the peer's runs, take the quickest that reaches the gap."""
    solve = partial(dfl.mixing_weights, L, tol=TOL)
    (time, result), memory = best_time(solve, repeats), peak_memory(solve)
    peer, spent, reached = min(peers, key=lambda run: (max(run[2], TOL), run[1]))
    compare(
        name,
        Run("", time, f"{gap(L, result.x):.0e}"),
        Run(peer, spent, f"{reached:.0e}", bool(reached <= TOL)),
        memory=memory,
        read=result.nfev * L.nbytes,
        target=target,
    )
    return memory


if __name__ == "__main__":
    if path := os.environ.get("NYSE"):
        prices = np.loadtxt(path, delimiter=",", skiprows=1)
        scales = {"mean": 1, "total": len(prices)}
        peers = [(f"SLSQP, on the {name}", *slsqp_runs(prices, s)) for name, s in scales.items()]
        race("NYSE, 5,651×36", prices, 200, peers, 5)
    else:
        print("The NYSE row is left out: give --nyse.", file=sys.stderr)
    if shutil.which("Rscript") is None:
        print("The grids are left out: they need R's mixsqp.", file=sys.stderr)
        sys.exit()
    for rows, columns, repeats in ((20_000, 200, 3), (1_000_000, 100, 1)):
        grid, name = location_grid(rows, columns), f"Grid, {rows:,}×{columns}"
        share = race(name, grid, 5, mixsqp_runs(grid, repeats), 10) * 1e6 / grid.nbytes
        figure(f"{name}: memory over the matrix's", f"{share:.2f}", "under 0.5", is_met=share < 0.5)
