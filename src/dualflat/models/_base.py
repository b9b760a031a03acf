"""What the estimators share: their columns, and the scores that follow from a log density."""

from collections.abc import Callable, Iterator, Sequence
from functools import wraps
from numbers import Integral, Real
from typing import Any, TypeVar, cast

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError

from dualflat._batch import Batch
from dualflat._kernels.threads import map_threads, serial_blas, thread_count
from dualflat._types import Floats
from dualflat.data._layout import Layout
from dualflat.data._source import require_weight
from dualflat.data._tables import are_files, open_table, until_typed

_BLOCK_CELLS = 2**16


Fitting = TypeVar("Fitting", bound=Callable[..., Any])


def takes_files(fit: Fitting) -> Fitting:
    """Let a fit start again if a file has text late in a column, and remember which are text."""

    @wraps(fit)
    def wrapped(self: "Model", X: Any, *args: Any, **options: Any) -> Any:
        if type(X) is np.ndarray or not are_files(X):
            return fit(self, X, *args, **options)
        table: Any = open_table(X)
        until_typed(lambda: fit(self, table.files, *args, **options))
        self._layout.text.update(table.text)
        return self

    return cast(Fitting, wrapped)


class Model(BaseEstimator):  # type: ignore[misc]
    """An estimator whose whole fitted state is one object, replaced only when a call succeeds."""

    n_jobs: int | None
    _state: Any = None
    _fitted_with: dict[str, Any]

    def __sklearn_is_fitted__(self) -> bool:
        return self._state is not None

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _fitted_state(self) -> Any:
        if self._state is None:
            raise NotFittedError(
                f"This {type(self).__name__} is not fitted yet. Call fit or partial_fit first."
            )
        return self._state

    @property
    def _layout(self) -> Layout:
        layout: Layout = self._fitted_state().layout
        return layout

    @property
    def n_features_in_(self) -> int:
        """The number of columns that an array must have."""
        return self._layout.width

    @property
    def feature_names_in_(self) -> Any:
        """The names of the model's columns, if it was fitted on a table."""
        if not self._layout.is_named:
            raise AttributeError("The model was fitted on columns without names.")
        return np.array(self._layout.keys, dtype=object)

    def _refuse_changes(self, names: Sequence[str]) -> None:
        """Refuse to go on with a stream under settings that its earlier rows did not have."""
        for name in names:
            old, new = self._fitted_with[name], getattr(self, name)
            if old is not new and not np.array_equal(old, new):
                raise ValueError(
                    f"{name} has changed since the last batch. Call fit to start again."
                )

    def _before_rows(self) -> None:
        """Do once what every block of rows will need."""

    def _map_rows(
        self, function: Callable[[Batch], Any], X: Any, sample_weight: Any = None
    ) -> Iterator[tuple[Batch, Any]]:
        """Yield each batch with a function of its rows, computed in blocks on threads."""
        threads = thread_count(self.n_jobs)
        self._before_rows()
        for batch in self._layout.source(X, sample_weight, model=type(self).__name__).batches():
            height = max(_BLOCK_CELLS // len(batch.keys), 1024)
            blocks = [batch.rows(start, start + height) for start in range(0, len(batch), height)]
            with serial_blas():
                results = map_threads(function, blocks, threads)
            yield batch, np.concatenate(results)

    def _per_row(self, function: Callable[[Batch], Any], X: Any) -> Any:
        return np.concatenate([result for _, result in self._map_rows(function, X)])


class DensityModel(Model):
    """A model with a density for each row."""

    def _log_density(self, batch: Batch) -> Floats:
        raise NotImplementedError

    def _n_parameters(self) -> int:
        raise NotImplementedError

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.estimator_type = "density_estimator"
        return tags

    def score_samples(self, X: Any) -> Floats:
        """Return the log density of each row, constants included. Missing cells are left out."""
        return np.asarray(self._per_row(self._log_density, X))

    def score(self, X: Any, y: Any = None, *, sample_weight: Any = None) -> float:
        """Return the mean log-likelihood."""
        total, rows = self._log_likelihood(X, sample_weight)
        return total / rows

    def bic(self, X: Any, *, sample_weight: Any = None) -> float:
        """Return the Bayesian information criterion on X. Lower is better."""
        total, rows = self._log_likelihood(X, sample_weight)
        return -2 * total + self._n_parameters() * float(np.log(rows))

    def aic(self, X: Any, *, sample_weight: Any = None) -> float:
        """Return Akaike's information criterion on X. Lower is better."""
        return -2 * self._log_likelihood(X, sample_weight)[0] + 2 * self._n_parameters()

    def _checked_count(self, n_samples: Any) -> int:
        if not isinstance(n_samples, int | np.integer) or n_samples < 1:
            raise ValueError(
                f"n_samples is {n_samples!r}, but it must be a whole number from 1 up."
            )
        return int(n_samples)

    def _log_likelihood(self, X: Any, sample_weight: Any) -> tuple[float, float]:
        total = rows = 0.0
        for batch, scores in self._map_rows(self._log_density, X, sample_weight):
            weights = batch.repeats
            total += float(weights @ np.where(weights > 0, scores, 0.0))
            rows += float(weights.sum())
        require_weight(rows)
        return total, rows


def as_generator(random_state: Any) -> np.random.Generator:
    """Accept a seed, a Generator or scikit-learn's RandomState."""
    if isinstance(random_state, np.random.RandomState):
        return np.random.default_rng(random_state.randint(2**32, size=4, dtype=np.uint64))
    return np.random.default_rng(random_state)


def as_seed(random_state: Any) -> int:
    """Return a seed for a search whose result hardly depends on it. None is 0."""
    return 0 if random_state is None else int(as_generator(random_state).integers(2**62))


def check_passes(max_passes: Any, tol: Any) -> None:
    """Refuse a limit on the passes of an exact fit, or a tolerance, that makes no sense."""
    if not isinstance(tol, Real) or not 0 < float(tol) < np.inf:
        raise ValueError(f"tol is {tol!r}, but it must be a positive number.")
    if max_passes is not None and not (isinstance(max_passes, Integral) and int(max_passes) >= 1):
        raise ValueError(
            f"max_passes is {max_passes!r}, but it must be a whole number from 1 up, or None."
        )
