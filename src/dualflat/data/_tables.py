"""Tables in memory, and the one door through which any input becomes a table."""

import os
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from dualflat._batch import BOOLEAN, Batch, Key
from dualflat._errors import DataTypeError, LateText

Result = TypeVar("Result")
BATCH_CELLS = 2**22  # 32 MB of float64.


class Table(Protocol):
    """Anything whose rows can be read in batches, as often as needed."""

    @property
    def keys(self) -> tuple[Key, ...]:
        """The columns' names, or their positions if they have none."""

    def read(self, positions: Sequence[int], cells: int) -> Iterator[Batch]:
        """Yield these columns, about so many cells at a time."""


def open_table(X: Any, *, row_width: int | None = None, sparse: bool = False) -> Table:
    """Open an array, a data frame, a mapping of columns, or files.

    A vector is a column. It is a row instead if its length is `row_width`, or if that is 0.
    A SciPy sparse matrix is taken only if `sparse`.
    """
    if isinstance(X, np.ndarray):
        return _from_array(X, row_width)
    if are_files(X):
        from dualflat.data.files._files import FileTable

        return FileTable(X)
    if hasattr(X, "tocsr"):
        if not sparse:
            raise DataTypeError("Sparse input is not supported here. Convert it with X.toarray().")
        return _Sparse(X, row_width)
    if isinstance(X, Mapping):
        return _Columns(tuple(X), [v if np.ndim(v) else [v] for v in X.values()])
    if isinstance(X, list | tuple | float | int | np.generic):
        return _from_array(_from_list(X), row_width)
    import narwhals as nw

    frame = nw.from_native(X, pass_through=True, allow_series=True)
    if isinstance(frame, nw.LazyFrame):
        raise DataTypeError("X is a lazy frame. Collect it, or give the path of its file.")
    if isinstance(frame, nw.Series):
        if row_width in (0, len(frame)) and len(frame) > 1:  # A row, as from `iterrows`.
            return open_table(X.to_dict() if hasattr(X, "to_dict") else [frame.to_list()])
        return _Columns((frame.name or 0,), [frame])
    if isinstance(frame, nw.DataFrame):
        return _Frame(frame)
    if not hasattr(X, "__array__") and not isinstance(X, Sequence):
        raise DataTypeError(
            f"X is a {type(X).__name__}, but it must be an array, a data frame or the path of a "
            "file. For a stream, pass each batch to partial_fit."
        )
    return _from_array(np.asarray(X), row_width)


def are_files(X: Any) -> bool:
    """Say whether X is a path, a glob, a list of `Path`s, or `Files`."""
    if isinstance(X, list | tuple):
        return (
            bool(X)
            and isinstance(X[0], os.PathLike)
            and all(isinstance(path, os.PathLike | str) for path in X)
        )
    return isinstance(X, str | os.PathLike) or hasattr(type(X), "_shards")


def until_typed(read: Callable[[], Result]) -> Result:
    """Read some files, and start again each time that a column turns out to be text."""
    while True:
        with suppress(LateText):
            return read()


def refuse_ambiguous_row(X: Any) -> None:
    """Refuse, as a stream's first input, a pandas Series that might be a row or a column."""
    is_series = getattr(X, "ndim", 0) == 1 and hasattr(X, "to_frame") and hasattr(X, "index")
    if is_series and len(X) > 1 and all(isinstance(label, str) for label in X.index):
        raise ValueError(
            "A Series indexed by text could be one row or one column. Pass X.to_dict() for a "
            "row, or X.to_frame() for a column."
        )


def check_names(names: Sequence[Any], where: str, more: str = "") -> tuple[Key, ...]:
    """Return column names as keys. The labels 0, 1, … in order are positions; others are text."""
    if all(not isinstance(name, str) and name == j for j, name in enumerate(names)):
        return tuple(range(len(names)))
    names = [str(name) for name in names]
    repeated = [name for name, count in Counter(names).items() if count > 1]
    if repeated:
        raise ValueError(
            f"{where} has several columns named {repeated[0]!r}. Rename all but one{more}."
        )
    return tuple(names)


def _from_list(rows: Any) -> NDArray[Any]:
    try:
        array = np.asarray(rows)
    except ValueError:
        raise ValueError("The rows of X differ in length. Give each the same columns.") from None
    # NumPy would turn the numbers, and NaN, that stand beside text into text.
    return np.array(rows, dtype=object) if array.dtype.kind == "U" else array


def _from_array(array: NDArray[Any], row_width: int | None) -> Table:
    if array.dtype.names:
        return _Columns(array.dtype.names, [array[name] for name in array.dtype.names])
    if array.dtype.kind == "c":
        raise ValueError(
            "Complex data not supported. Give the real and imaginary parts as columns."
        )
    if isinstance(array, np.ma.MaskedArray):
        gap: Any = np.nan if array.dtype.kind in "fiub" else None
        array = np.where(np.ma.getmaskarray(array), gap, array.data)
    array = np.asarray(array)
    if array.ndim > 2:
        raise ValueError(f"X has shape {array.shape}, but it must be rows by columns. Reshape it.")
    if array.ndim < 2:
        array = array.reshape((1, -1) if array.size and row_width in (0, array.size) else (-1, 1))
    if array.shape[1] == 0:
        raise ValueError(
            f"X has 0 feature(s) (shape={array.shape}) while a minimum of 1 is required."
        )
    if array.dtype.kind in "fiub":
        return _Array(array)
    return _Columns(tuple(range(array.shape[1])), list(array.T))


def _spans(rows: int, width: int, cells: int) -> Iterator[slice]:
    height = max(cells // width, 1)
    return (slice(start, start + height) for start in range(0, rows, height))


class Held:
    """Rows that were kept from a stream, with their weights."""

    def __init__(self, batch: Batch) -> None:
        self._batch, self.keys = batch, batch.keys

    def read(self, positions: Sequence[int], cells: int) -> Iterator[Batch]:
        for span in _spans(len(self._batch), len(positions), cells):
            yield self._batch.rows(span.start, span.stop).columns(positions)


class _Array:
    def __init__(self, array: NDArray[Any]) -> None:
        self._array = array
        self.keys: tuple[Key, ...] = tuple(range(array.shape[1]))

    def read(self, positions: Sequence[int], cells: int) -> Iterator[Batch]:
        levels = dict.fromkeys(range(len(self.keys)), BOOLEAN) if self._array.dtype == bool else {}
        for span in _spans(len(self._array), len(positions), cells):
            yield Batch(self._array[span], self.keys, None, levels, span.start).columns(positions)


class _Sparse:
    def __init__(self, matrix: Any, row_width: int | None) -> None:
        from scipy.sparse import csr_array

        if matrix.ndim == 1:
            matrix = matrix.reshape((1, -1) if matrix.shape[0] == row_width else (-1, 1))
        _from_array(np.empty((0, *matrix.shape[1:]), matrix.dtype), None)  # The same checks.
        self._matrix = csr_array(matrix)
        self.keys: tuple[Key, ...] = tuple(range(matrix.shape[1]))

    def read(self, positions: Sequence[int], cells: int) -> Iterator[Batch]:
        rows = self._matrix.shape[0]
        for span in _spans(rows, self._matrix.nnz // max(rows, 1) + 1, cells):
            values = self._matrix[span].astype(np.float64, copy=False)
            values.sum_duplicates()
            yield Batch(values, self.keys, start=span.start).columns(positions)


class _Columns:
    def __init__(self, names: Sequence[Any], columns: Sequence[Any]) -> None:
        if len({len(column) for column in columns}) != 1:
            raise ValueError("X must have at least one column, and all of the same length.")
        self.keys, self._columns = check_names(names, "X"), columns

    def read(self, positions: Sequence[int], cells: int) -> Iterator[Batch]:
        from dualflat.data._arrow import to_arrow, to_batch

        keys = tuple(self.keys[j] for j in positions)
        for span in _spans(len(self._columns[0]), len(positions), cells):
            columns = [to_arrow(self._columns[j][span], self.keys[j]) for j in positions]
            yield to_batch(columns, keys, span.start)


class _Frame:
    def __init__(self, frame: Any) -> None:
        self._frame, self.keys = frame, check_names(frame.columns, "X")

    @property
    def categories(self) -> frozenset[Key]:
        """The columns that are declared as categories, even if their levels are numbers."""
        import narwhals as nw

        kinds = zip(self.keys, self._frame.schema.values(), strict=True)
        return frozenset(key for key, kind in kinds if kind in (nw.Categorical, nw.Enum))

    def read(self, positions: Sequence[int], cells: int) -> Iterator[Batch]:
        import narwhals as nw

        names = self._frame.columns
        chosen = self._frame[:, list(positions)] if len(positions) < len(names) else self._frame
        order = [chosen.columns.index(names[j]) for j in positions]
        keys = tuple(self.keys[j] for j in positions)
        kinds = set(chosen.schema.values())
        if kinds in ({nw.Float64()}, {nw.Float32()}):  # Often a view, with nothing copied.
            for span in _spans(len(chosen), len(positions), cells):
                values = chosen[span].to_numpy()
                values = values if order == sorted(order) else values[:, order]
                yield Batch(values, keys, start=span.start)
        else:
            table = _Columns(self.keys, [self._frame.get_column(name) for name in names])
            yield from table.read(positions, cells)
