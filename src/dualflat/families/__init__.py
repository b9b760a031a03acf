"""Exponential families: a sufficient statistic, a base measure and a geometry."""

from dualflat.families._counts import Bernoulli, Binomial, Geometric, NegativeBinomial, Poisson
from dualflat.families._family import Family
from dualflat.families._gaussian import Gaussian
from dualflat.families._support import Support

__all__ = [
    "Bernoulli",
    "Binomial",
    "Family",
    "Gaussian",
    "Geometric",
    "NegativeBinomial",
    "Poisson",
    "Support",
]
