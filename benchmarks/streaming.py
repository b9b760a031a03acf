"""`Distribution.partial_fit`, checks included, beside `numpy.sum` and river."""

import math
from functools import partial

import numpy as np
from harness import Run, best_time, compare, figure, peak_memory, seconds
from river import proba, stats

import dualflat as dfl

VALUES = 10**8
rng = np.random.default_rng(0)
# river has no Poisson, so its running mean stands in. It checks nothing.
CASES = {
    "poisson": (lambda n: rng.poisson(4, n), stats.Mean, lambda own: own.get()),
    "bernoulli": (lambda n: rng.random(n) < 0.3, proba.Beta, lambda own: own.mode),
    "gaussian": (lambda n: rng.normal(5, 2, n), proba.Gaussian, lambda own: own.mu),
}


def stream(family, batches):
    model = dfl.Distribution(family)
    for batch in batches:
        model.partial_fit(batch)
    return model.mean_.item()


def river(learner, read, values):
    model = learner()
    update = model.update
    for value in values:
        update(value)
    return read(model)


def timed(name, mean, exact, scale=1.0):
    """The accuracy is the relative error of the mean."""
    time, found = best_time(mean, 3)
    return Run(name, time * scale, f"{abs(found / exact - 1):.0e}".replace("0e+00", "0"))


def races(family, draw, learner, read):
    x = draw(VALUES)
    exact = math.fsum(map(math.fsum, x.reshape(-1, 10**6).astype(float))) / VALUES
    few = x[:100_000].tolist()
    by_river = partial(
        timed, "river", partial(river, learner, read, few), math.fsum(few) / len(few)
    )
    plain = timed("`numpy.sum`", lambda: x.sum() / VALUES, exact)
    for size in (10**6, 10**5, 10**4):
        fit = partial(stream, family, x.reshape(-1, size))
        name, ours = f"{family}, 1e8 {x.dtype} in batches of {size:,}", timed("", fit, exact)
        work = {"memory": peak_memory(fit), "read": x.nbytes}
        compare(name, ours, plain, target=1 / 3, **work)
        if size == 10**5:
            compare(name, ours, by_river(VALUES / len(few)), target=100, **work)
    fit = partial(stream, family, few)
    ours = timed("", fit, math.fsum(few) / len(few), 1 / len(few))
    compare(f"{family}, one row", ours, by_river(1 / len(few)), memory=peak_memory(fit), read=8)
    return ours.time


if __name__ == "__main__":
    slowest = max(races(family, *case) for family, case in CASES.items())
    figure("The slowest single row", seconds(slowest), "under 20 µs", is_met=slowest < 20e-6)
    batch = rng.gamma(2, size=10**6)
    for family in ("gaussian", "gamma"):
        small, large = (
            peak_memory(partial(stream, family, (batch.copy() for _ in range(count))))
            for count in (10, 100)
        )
        what = f"{family}: memory for 1e7 and 1e8 rows, with two batches of 1e6"
        figure(what, f"{small:.0f} and {large:.0f} MB", "flat", is_met=large < 1.1 * small)
    spent = best_time(partial(stream, "gamma", [batch] * 100), 1)[0]
    figure("gamma, which has no compiled path: 1e8 rows", seconds(spent))
