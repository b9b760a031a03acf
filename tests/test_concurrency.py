"""Every model from threads and after a fork, on enough rows for the kernels and their pool."""

import multiprocessing
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from saved_models import table
from threadpoolctl import threadpool_info

import dualflat as dfl

COLUMNS = ["a", "n", "years"]
MODELS = [
    lambda: dfl.Distribution("gaussian:diag", columns=COLUMNS, n_jobs=2),
    lambda: dfl.GLM("poisson", formula="n ~ a + years + town", n_jobs=2),
    lambda: dfl.Mixture(2, "gaussian", columns=["a", "years"], random_state=0, n_jobs=2),
    lambda: dfl.Subspace(2, columns=COLUMNS, n_jobs=2),
]


def score(job):
    number, path = job
    return MODELS[number]().fit(path).score(path)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    own = tmp_path_factory.mktemp("concurrency") / "t.parquet"
    table(250_000, 0).to_parquet(own)
    return own


def test_threads_fit_at_once(path):
    jobs = [(number, path) for number in range(4)]
    alone, pools = list(map(score, jobs)), threadpool_info()
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(score, jobs * 2)) == alone * 2
    assert threadpool_info() == pools


def test_threads_share_a_fitted_model(path):
    frame = table(3000, 1)
    for make in MODELS:
        model = make().partial_fit(frame[:1500])
        with ThreadPoolExecutor(4) as pool:
            scores = list(pool.map(model.score, [frame] * 4))
        assert np.all(np.array(scores) == make().partial_fit(frame[:1500]).score(frame))


@pytest.mark.skipif(not hasattr(os, "fork"), reason="no fork here")
def test_forked_children_fit_as_their_parent_did(path):
    subprocess.run([sys.executable, __file__, path], check=True, timeout=300)


if __name__ == "__main__":
    jobs = [(number, sys.argv[1]) for number in range(4)]
    before = list(map(score, jobs))
    with multiprocessing.get_context("fork").Pool(2) as children:
        assert children.map(score, jobs) == before
