"""The kinds of record for Python's and NumPy's own values, and for families."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy import sparse

import dualflat.families as families
from dualflat.families import _gaussian, _multivariate
from dualflat.models._saving._archive import Refused
from dualflat.models._saving._records import Kind, require

_ENGINES = {
    name: getattr(np.random, name) for name in ("MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64")
}


def _items(values: Any) -> list[Any]:
    return [tuple(values)]


def _sorted(values: Any) -> list[Any]:
    return [tuple(sorted(values, key=repr))]


def _dtype(name: str) -> Any:
    require(np.dtype(name).kind in "fiubU", "a value has a wrong type")
    return np.dtype(name)


def _csr(data: Any, indices: Any, indptr: Any, shape: Any) -> Any:
    matrix = sparse.csr_array((data, indices, indptr), shape)
    matrix.check_format(full_check=True)
    return matrix


def _engine(state: dict[str, Any]) -> Any:
    engine = _ENGINES[state["bit_generator"]]()
    require(0 <= state["state"].get("pos", 0) <= 624, "a generator's state is out of range")
    require(0 <= state.get("buffer_pos", 0) <= 4, "a generator's state is out of range")
    engine.state = state
    return engine


def _random_state(state: dict[str, Any]) -> Any:
    generator = np.random.RandomState(_engine(state))
    generator.set_state(state)
    return generator


def _multinomial(trials: int | None, mean_trials: float) -> Any:
    family = families.Multinomial(trials)
    family._trials = float(mean_trials)
    return family


def _own_family(name: str, own_families: Sequence[Any]) -> Any:
    for family in own_families:
        if _own_name(family) == name:
            return family
    raise Refused(
        f"it uses {name}, a family of your own, and a file holds no code. Pass it, as in "
        f"load(path, families=[{name}])"
    )


def _own_name(family: Any) -> str:
    text, name = repr(family), type(family).__name__
    return text if text.startswith(name) else f"{name}({text})"


_GAUSSIANS = (
    _gaussian.Gaussian,
    _gaussian.DiagonalGaussian,
    _gaussian.KnownVarianceGaussian,
    _gaussian.SphericalGaussian,
    _multivariate.FullGaussian,
    _multivariate.KnownMatrixGaussian,
    _multivariate.TiedGaussian,
)
_SCALAR = Kind(
    "scalar",
    (),
    "dtype value",
    lambda own: (own.dtype.str, own.item()),
    lambda dtype, value: _dtype(dtype).type(value),
)
_DTYPE = Kind("dtype", (), "name", lambda own: [own.str], _dtype)
_LIST = Kind("list", (list,), "items", _items, lambda items: list(items))
_DICT = Kind("dict", (dict,), "items", lambda own: _items(own.items()), lambda items: dict(items))
_CONVERTED = Kind("converted", (), "value", lambda own: [_plain(own)], lambda value: value)
_OWN = Kind("own_family", (), "name", lambda own: [_own_name(own)], _own_family, ("own_families",))
VALUES = (
    *(_SCALAR, _DTYPE, _LIST, _DICT, _CONVERTED, _OWN),
    Kind("float", (float,), "value", lambda own: [repr(own)], lambda value: float(value)),
    Kind("set", (set,), "items", _sorted, lambda items: set(items)),
    Kind("frozenset", (frozenset,), "items", _sorted, lambda items: frozenset(items)),
    Kind("csr", (sparse.csr_array, sparse.csr_matrix), "data indices indptr shape", make=_csr),
    Kind(
        "generator",
        (np.random.Generator,),
        "state",
        lambda own: [own.bit_generator.state],
        lambda state: np.random.Generator(_engine(state)),
    ),
    Kind(
        "random_state",
        (np.random.RandomState,),
        "state",
        lambda own: [own.get_state(legacy=False)],
        _random_state,
    ),
    Kind("bernoulli", (families.Bernoulli,), ""),
    Kind("beta", (families.Beta,), ""),
    Kind("binomial", (families.Binomial,), "trials"),
    Kind("categorical", (families.Categorical,), "categories"),
    Kind("dirichlet", (families.Dirichlet,), ""),
    Kind("exponential", (families.Exponential,), ""),
    Kind("gamma", (families.Gamma,), ""),
    Kind("gaussian", _GAUSSIANS, "covariance"),
    Kind("geometric", (families.Geometric,), "start"),
    Kind("inverse_gaussian", (families.InverseGaussian,), ""),
    Kind("log_normal", (families.LogNormal,), ""),
    Kind("low_rank_gaussian", (families.LowRankGaussian,), "rank"),
    Kind(
        "multinomial",
        (families.Multinomial,),
        "trials mean_trials",
        lambda own: (own.trials, own._trials),
        _multinomial,
    ),
    Kind("negative_binomial", (families.NegativeBinomial,), "dispersion"),
    Kind("poisson", (families.Poisson,), ""),
    Kind("von_mises_fisher", (families.VonMisesFisher,), ""),
)


class Nearest:
    """Finds the kind for a type that is not listed, such as a setting given as a pandas Index."""

    def __init__(self) -> None:
        self._own: dict[str, Any] = {}

    def __call__(self, value: Any) -> Kind:
        if isinstance(value, families.Family):
            if self._own.setdefault(_own_name(value), value) != value:
                raise ValueError(
                    f"Two of the model's families differ, but both print as {value!r}. Give the "
                    "class a __repr__ that tells them apart, by which load can match them."
                )
            return _OWN
        if isinstance(value, np.generic) and value.dtype.kind in "fiubU":
            return _SCALAR
        return _DTYPE if isinstance(value, np.dtype) else _CONVERTED


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return dict(value)
    if hasattr(value, "__array__"):
        array = np.asarray(value)
        if array.ndim:
            return array if array.dtype.kind in "fiub" else array.tolist()
    elif isinstance(value, Sequence | type({}.keys())) and not isinstance(value, str | bytes):
        return list(value)
    raise ValueError(
        f"The model holds {value!r}, which cannot be saved. Give that setting as numbers, text, "
        "lists or dicts."
    )
