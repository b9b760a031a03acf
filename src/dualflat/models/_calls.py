"""What goes on around a model's methods: files, progress, and lazy results for Dask."""

import copy
from collections.abc import Callable
from functools import partial, wraps
from typing import Any, TypeVar, cast

import numpy as np

from dualflat._progress import progress
from dualflat.data._input import are_files, is_dask, open_table, until_typed

Method = TypeVar("Method", bound=Callable[..., Any])


def fitting(fit: Method) -> Method:
    """Show progress. Start again if a file has text late in a column, and remember which have."""

    def on_any_input(self: Any, X: Any, *args: Any, **options: Any) -> Any:
        if not are_files(X):
            return fit(self, X, *args, **options)
        table: Any = open_table(X)
        until_typed(lambda: fit(self, table.files, *args, **options))
        self._layout.text.update(table.text)
        return self

    @wraps(fit)
    def wrapped(self: Any, X: Any, *args: Any, **options: Any) -> Any:
        if not self.verbose:
            return (fit if type(X) is np.ndarray else on_any_input)(self, X, *args, **options)
        with progress(True):
            return on_any_input(self, X, *args, **options)

    return cast(Method, wrapped)


def lazy(
    shape: Callable[[Any], tuple[int, ...]] = lambda model: (),
    dtype: Callable[[Any], Any] = lambda model: np.float64,
) -> Callable[[Method], Method]:
    """Make a method with a result for each row, of this shape and type, lazy on Dask."""

    def decorate(method: Method) -> Method:
        @wraps(method)
        def wrapped(self: Any, X: Any, **options: Any) -> Any:
            if not is_dask(X):
                return method(self, X, **options)
            table: Any = open_table(X)
            own = partial(getattr(_snapshot(self), method.__name__), **options)
            return table.mapped(own, shape(self), dtype(self))

        return cast(Method, wrapped)

    return decorate


def lazy_copy(method: Method) -> Method:
    """Make a method that returns a copy of X lazy on Dask."""

    @wraps(method)
    def wrapped(self: Any, X: Any) -> Any:
        if not is_dask(X):
            return method(self, X)
        table: Any = open_table(X)
        return table.like(getattr(_snapshot(self), method.__name__))

    return cast(Method, wrapped)


def _snapshot(model: Any) -> Any:
    """Return a copy that later rows cannot change."""
    model._before_rows()
    return copy.deepcopy(model)
