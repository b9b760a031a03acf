"""`Distribution.partial_fit`, checks included, beside `numpy.sum` and river.

Usage: python benchmarks/streaming.py
"""

import time
from functools import partial

import numpy as np
from harness import best_time, peak_memory, row, seconds, table
from river import proba, stats

import dualflat as dfl

VALUES = 10**8
rng = np.random.default_rng(0)
# river has no Poisson, so its running mean stands in. It checks nothing.
CASES = {
    "poisson": (lambda n: rng.poisson(4, n), stats.Mean),
    "bernoulli": (lambda n: rng.random(n) < 0.3, proba.Beta),
    "gaussian": (lambda n: rng.normal(5, 2, n), proba.Gaussian),
}


def stream(family, batches):
    model = dfl.Distribution(family)
    for batch in batches:
        model.partial_fit(batch)
    return model.params_


def river_row(learner, values):
    def run():
        update = learner().update
        for value in values:
            update(value)

    return best_time(run, 3)[0] / len(values)


if __name__ == "__main__":
    table(
        "Family",
        "Type",
        "Batch",
        "Time for 1e8",
        "`numpy.sum`",
        "Ratio",
        "Rows a second, over river's",
    )
    single = {}
    for family, (draw, learner) in CASES.items():
        x = draw(VALUES)
        single[family] = x[:100_000].tolist()
        theirs = river_row(learner, single[family])
        for dtype in dict.fromkeys([np.dtype(float), x.dtype]):
            typed = x.astype(dtype, copy=False)
            plain = best_time(typed.sum)[0]
            for size in (10**7, 10**6, 10**5, 10**4):
                ours = best_time(partial(stream, family, typed.reshape(-1, size)), 3)[0]
                ratios = f"{ours / plain:.1f}", f"{theirs * VALUES / ours:.0f}"
                row(family, dtype, f"{size:,}", seconds(ours), seconds(plain), *ratios)

    table("Family", "One row", "river")
    for family, values in single.items():
        ours = best_time(partial(stream, family, values), 3)[0] / len(values)
        row(family, seconds(ours), seconds(river_row(CASES[family][1], values)))

    table("Family", "Rows", "Time", "Peak memory, with one batch of 1e6")
    batch = rng.gamma(2, size=10**6)
    for family in ("gaussian", "gamma"):
        for count in (10, 100):
            start = time.perf_counter()
            peak = peak_memory(partial(stream, family, (batch.copy() for _ in range(count))))
            row(
                family, f"{count * 10**6:,}", seconds(time.perf_counter() - start), f"{peak:.1f} MB"
            )
