"""`regress` and `cluster` on a large Parquet file, here and on a Dask cluster.

Usage: python benchmarks/files.py [ROWS]

The file has 50,000,000 rows by default, and takes 3 GB in the temporary folder.
"""

import json
import pickle
import subprocess
import sys
import tempfile
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from harness import best_time, row, seconds, table

import dualflat as dfl

COLUMNS = [f"x{j}" for j in range(7)]
FORMULA = "y ~ " + " + ".join(COLUMNS)
COMMANDS = {
    "regress, one pass": ["regress", FORMULA, "--family", "bernoulli", "--max-passes", "1"],
    "regress, exact": ["regress", FORMULA, "--family", "bernoulli"],
    "cluster, 4 groups": ["cluster", "-k", "4", "--columns", ",".join(COLUMNS)],
}
# A child starts with its parent's peak memory, so a small process stands between.
WATCH = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], check=True)
peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
print(time.perf_counter() - start, peak, file=sys.stderr)
"""


def write(path, rows):
    """Four Gaussian groups in seven columns, and a logistic outcome, with Arrow's defaults."""
    rng = np.random.default_rng(0)
    centres, slopes = rng.normal(0, 2, (4, 7)), rng.normal(0, 0.2, 7)
    schema = pa.schema([(name, pa.float64()) for name in (*COLUMNS, "y")])
    with pq.ParquetWriter(path, schema) as writer:
        for start in range(0, rows, 2**20):
            count = min(rows - start, 2**20)
            x = rng.standard_normal((count, 7)) + centres[rng.integers(4, size=count)]
            y = rng.random(count) < 1 / (1 + np.exp(-x @ slopes))
            writer.write_table(pa.table([*x.T, y * 1.0], schema=schema))


def read(path, threads):
    with pq.ParquetFile(path) as file:
        return sum(map(len, file.iter_batches(2**18, use_threads=threads)))


def command(path, name, *options):
    """Return the seconds, the most resident MB and the passes of a whole process."""
    arguments = [sys.executable, "-m", "dualflat", name, path, *options, "--json"]
    done = subprocess.run(
        [sys.executable, "-c", WATCH, *arguments], capture_output=True, check=True
    )
    spent, kilobytes = map(float, done.stderr.split()[-2:])
    return spent, kilobytes * 1024 / 1e6, json.loads(done.stdout)["passes"]


def commands(folder, rows):
    table("Command", "Rows", "Time", "Passes", "Most memory", "Reading alone", "A pass over that")
    for name, arguments in COMMANDS.items():
        for count in (rows // 10, rows):
            path = folder / f"{count}.parquet"
            reading = min(best_time(partial(read, path, own), 2)[0] for own in (True, False))
            spent, memory, passes = min(command(path, *arguments) for _ in range(2))
            cells = seconds(spent), passes, f"{memory:.0f} MB", seconds(reading)
            row(name, f"{count:,}", *cells, f"{spent / passes / reading:.1f}")


def workers(path):
    from distributed import Client, LocalCluster

    models = {
        "regress, exact": dfl.GLM("bernoulli", formula=FORMULA),
        "cluster, 4 groups": dfl.Mixture(4, columns=COLUMNS, random_state=0),
    }
    times, options = {name: [] for name in models}, {"host": "127.0.0.1", "silence_logs": 50}
    for count in (1, 2):
        with (
            LocalCluster(
                count, threads_per_worker=1, dashboard_address="127.0.0.1:0", **options
            ) as own,
            Client(own) as client,
        ):
            for name, model in models.items():
                fit = partial(model.fit, dfl.Files(path, scheduler=client))
                times[name].append(best_time(fit, 2)[0])
    table("Fit", "One worker", "Two workers", "Gain", "Passes", "A summary")
    regression, mixture = models.values()
    summaries = regression._state.solution.fit, mixture._fit.run.state
    for (name, (one, two)), passes, summary in zip(
        times.items(), (regression.n_passes_, mixture.n_iter_), summaries, strict=True
    ):
        size = f"{len(pickle.dumps(summary)):,} bytes"
        row(name, seconds(one), seconds(two), f"{one / two:.1f}", passes, size)


def help_time():
    run = partial(subprocess.run, [sys.executable, "-m", "dualflat", "--help"], capture_output=True)
    table("Command", "Time")
    row("`dualflat --help`", seconds(best_time(run)[0]))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    rows = int(sys.argv[1]) if len(sys.argv) > 1 else 50_000_000
    with tempfile.TemporaryDirectory() as name:
        for count in (rows // 10, rows):
            write(Path(name) / f"{count}.parquet", count)
        commands(Path(name), rows)
        workers(Path(name) / f"{rows}.parquet")
    help_time()
