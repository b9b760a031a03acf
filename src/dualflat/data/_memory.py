"""Tables in memory: arrays, sparse matrices, columns and data frames."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dualflat._batch import BOOLEAN, Batch, Key
from dualflat.data._columns import check_names
from dualflat.data._table import Table


def list_as_array(rows: Any) -> NDArray[Any]:
    try:
        array = np.asarray(rows)
    except ValueError:
        raise ValueError("The rows of X differ in length. Give each the same columns.") from None
    # NumPy would turn the numbers, and NaN, that stand beside text into text.
    return np.array(rows, dtype=object) if array.dtype.kind == "U" else array


def array_table(array: NDArray[Any], row_width: int | None) -> Table:
    if array.dtype.names:
        return ColumnTable(array.dtype.names, [array[name] for name in array.dtype.names])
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
        return _ArrayTable(array)
    return ColumnTable(tuple(range(array.shape[1])), list(array.T))


def _spans(rows: int, width: int, cells: int) -> Iterator[slice]:
    height = max(cells // width, 1)
    return (slice(start, start + height) for start in range(0, rows, height))


class Held(Table):
    """Rows that were kept from a stream, with their weights."""

    def __init__(self, batch: Batch) -> None:
        self._batch, self.keys, self.rows = batch, batch.keys, len(batch)

    def read(self, positions: Sequence[int], cells: int) -> Iterator[Batch]:
        for span in _spans(len(self._batch), len(positions), cells):
            yield self._batch.rows(span.start, span.stop).columns(positions)


class _ArrayTable(Table):
    def __init__(self, array: NDArray[Any]) -> None:
        self._array, self.keys, self.rows = array, tuple(range(array.shape[1])), len(array)

    def read(self, positions: Sequence[int], cells: int) -> Iterator[Batch]:
        levels = dict.fromkeys(range(len(self.keys)), BOOLEAN) if self._array.dtype == bool else {}
        for span in _spans(len(self._array), len(positions), cells):
            yield Batch(self._array[span], self.keys, None, levels, span.start).columns(positions)


class SparseTable(Table):
    def __init__(self, matrix: Any, row_width: int | None) -> None:
        from scipy.sparse import csr_array

        if matrix.ndim == 1:
            matrix = matrix.reshape((1, -1) if matrix.shape[0] == row_width else (-1, 1))
        array_table(np.empty((0, *matrix.shape[1:]), matrix.dtype), None)  # The same checks.
        self._matrix = csr_array(matrix)
        self.keys, self.rows = tuple(range(matrix.shape[1])), matrix.shape[0]

    def read(self, positions: Sequence[int], cells: int) -> Iterator[Batch]:
        rows = self._matrix.shape[0]
        for span in _spans(rows, self._matrix.nnz // max(rows, 1) + 1, cells):
            values = self._matrix[span].astype(np.float64, copy=False)
            values.sum_duplicates()
            yield Batch(values, self.keys, start=span.start).columns(positions)


class ColumnTable(Table):
    def __init__(self, names: Sequence[Any], columns: Sequence[Any]) -> None:
        if len({len(column) for column in columns}) != 1:
            raise ValueError("X must have at least one column, and all of the same length.")
        self.keys, self._columns, self.rows = check_names(names, "X"), columns, len(columns[0])

    def read(self, positions: Sequence[int], cells: int) -> Iterator[Batch]:
        from dualflat.data._arrow import to_arrow, to_batch

        keys = tuple(self.keys[j] for j in positions)
        for span in _spans(len(self._columns[0]), len(positions), cells):
            columns = [to_arrow(self._columns[j][span], self.keys[j]) for j in positions]
            yield to_batch(columns, keys, span.start)

    def text(self, keys: Sequence[Key]) -> set[Key]:
        columns = dict(zip(self.keys, self._columns, strict=True))
        return {key for key in keys if any(isinstance(cell, str) for cell in columns[key][:100])}


class FrameTable(Table):
    def __init__(self, frame: Any) -> None:
        self._frame, self.keys, self.rows = frame, check_names(frame.columns, "X"), len(frame)

    @property
    def categories(self) -> frozenset[Key]:
        import narwhals as nw

        kinds = zip(self.keys, self._frame.schema.values(), strict=True)
        return frozenset(key for key, kind in kinds if kind in (nw.Categorical, nw.Enum))

    def text(self, keys: Sequence[Key]) -> set[Key]:
        import narwhals as nw

        def is_text(column: Any) -> bool:
            if column.dtype not in (nw.Categorical, nw.Enum):
                return bool(column.dtype == nw.String)
            return any(isinstance(cell, str) for cell in column.drop_nulls()[:1])

        names = dict(zip(self.keys, self._frame.columns, strict=True))
        return {key for key in keys if is_text(self._frame.get_column(names[key]))}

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
            table = ColumnTable(self.keys, [self._frame.get_column(name) for name in names])
            yield from table.read(positions, cells)
