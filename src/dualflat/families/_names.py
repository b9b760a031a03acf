"""Families by name."""

import difflib
import re
from collections.abc import Callable
from typing import Any

from dualflat.families._categorical import Categorical, Multinomial
from dualflat.families._compositions import Beta, Dirichlet
from dualflat.families._counts import Bernoulli, Binomial, Geometric, NegativeBinomial, Poisson
from dualflat.families._family import Family
from dualflat.families._gaussian import Gaussian
from dualflat.families._low_rank import LowRankGaussian
from dualflat.families._positive import Exponential, Gamma, InverseGaussian, LogNormal
from dualflat.families._sphere import VonMisesFisher

_FAMILIES: dict[str, Callable[..., Family]] = {
    "gaussian": Gaussian,
    "normal": Gaussian,
    "poisson": Poisson,
    "bernoulli": Bernoulli,
    "binomial": Binomial,
    "geometric": Geometric,
    "negative_binomial": NegativeBinomial,
    "categorical": Categorical,
    "multinomial": Multinomial,
    "exponential": Exponential,
    "gamma": Gamma,
    "inverse_gaussian": InverseGaussian,
    "log_normal": LogNormal,
    "beta": Beta,
    "dirichlet": Dirichlet,
    "von_mises_fisher": VonMisesFisher,
    "low_rank_gaussian": LowRankGaussian,
}
_NEEDS = {
    "low_rank_gaussian": "its rank, as in 'low_rank_gaussian:5'",
    "binomial": "its trials, as in 'binomial:10'",
    "negative_binomial": "its dispersion, as in 'negative_binomial:0.5'",
}


def as_family(spec: Any) -> Family:
    """Return a family, given it or its name. An argument may follow a colon: 'binomial:10'."""
    if isinstance(spec, Family):
        return spec
    if isinstance(spec, type) and issubclass(spec, Family):
        raise ValueError(f"family is a class. Call it, as in {spec.__name__}().")
    if not isinstance(spec, str):
        raise ValueError(f"family is {spec!r}, but it must be one of dualflat.families, or a name.")
    given, _, argument = spec.partition(":")
    letters = re.sub("[^a-z]", "", given.lower())
    name = next((name for name in _FAMILIES if name.replace("_", "") == letters), None)
    if name is None:
        close = difflib.get_close_matches(given.lower(), _FAMILIES, n=1)
        hint = f"Did you mean {close[0]!r}?" if close else f"Choose from {', '.join(_FAMILIES)}."
        raise ValueError(f"There is no family named {given!r}. {hint}")
    if not argument:
        if name in _NEEDS:
            raise ValueError(f"The {name} family needs {_NEEDS[name]}.")
        return _FAMILIES[name]()
    try:
        value: Any = float(argument)
    except ValueError:
        value = argument.strip()
    try:
        return Geometric(start=value) if name == "geometric" else _FAMILIES[name](value)
    except TypeError:
        raise ValueError(f"The {name} family cannot take the argument {argument!r}.") from None
