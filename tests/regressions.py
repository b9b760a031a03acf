"""Simulated regressions, for the tests of `GLM`."""

import numpy as np

OUTCOMES = {
    "gaussian": lambda rng, mean: rng.normal(mean, 0.5),
    "bernoulli": lambda rng, mean: rng.binomial(1, mean),
    "poisson": lambda rng, mean: rng.poisson(mean),
    "negative_binomial:0.5": lambda rng, mean: rng.negative_binomial(2, 2 / (2 + mean)),
    "gamma": lambda rng, mean: rng.gamma(2, mean / 2),
    "inverse_gaussian": lambda rng, mean: rng.wald(mean, 8),
}


def truth(columns):
    return np.resize([0.6, -0.5, 0.4], columns) / np.sqrt(columns)


def draw(family, rng, rows, columns=3, intercept=0.3):
    X = rng.normal(size=(rows, columns))
    X[:, 1:] += 0.5 * X[:, :-1]
    eta = intercept + X @ truth(columns)
    mean = {"gaussian": eta, "bernoulli": 1 / (1 + np.exp(-eta))}.get(family, np.exp(eta))
    return X, OUTCOMES[family](rng, mean)


def all_values(model):
    return np.r_[model.intercept_, model.coef_]


def all_errors(model):
    return np.r_[model.intercept_stderr_, model.stderr_]
