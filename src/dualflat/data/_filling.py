"""A copy of the input, in its own type, with the missing cells filled in."""

from collections.abc import Callable
from typing import Any

import numpy as np

from dualflat._batch import Batch
from dualflat.data._source import Source

_CELLS = 2**16


def fill_missing(X: Any, source: Source, guess: Callable[[Batch], dict[int, Any]]) -> Any:
    """Fill the source's columns of X. `guess` gives a value for every cell of a batch, by column.

    A data frame comes back as the same kind of frame, a mapping or a file as a dict of columns, and
    anything else as an array.
    """
    import narwhals as nw

    rows: list[list[Any]] = [[] for _ in source.positions]
    values: list[list[Any]] = [[] for _ in source.positions]
    seen = 0
    for batch in source.batches(_CELLS):
        holed = np.flatnonzero(np.isnan(batch.values).any(axis=1))
        for j, column in guess(batch.take(holed)).items() if len(holed) else ():
            missing = np.isnan(batch.values[holed, j])
            rows[j] += (seen + holed[missing]).tolist()
            values[j] += column[missing].tolist()
        seen += len(batch)
    fills = [fill for fill in zip(source.positions, rows, values, strict=True) if fill[1]]
    frame = nw.from_native(X, pass_through=True, eager_only=True)
    if isinstance(frame, nw.DataFrame):
        frame = frame.clone()
        for position, where, what in fills:
            column = frame[:, position]
            if column.dtype.is_integer() and isinstance(what[0], float):
                column = column.cast(nw.Float64)
            frame = frame.with_columns(column.scatter(where, what))
        return frame.to_native()
    columns = _decoded(source)
    for position, where, what in fills:
        columns[position] = columns[position].astype(
            object if isinstance(what[0], str | bool) else np.result_type(columns[position], float)
        )
        columns[position][where] = what
    if isinstance(source.table.keys[0], str):
        return dict(zip(source.table.keys, columns, strict=True))
    whole = np.column_stack(columns)
    return (
        whole.reshape(np.shape(X)) if isinstance(X, np.ndarray | list) and np.ndim(X) < 2 else whole
    )


def _decoded(source: Source) -> list[Any]:
    """Return every column of the table, with its labels in place of their codes."""
    table = source.table
    pieces: list[list[Any]] = [[] for _ in table.keys]
    for batch in table.read(range(len(table.keys)), 2**22):
        for j, column in enumerate(batch.values.T):
            if j in batch.levels:
                labels = np.array([*batch.levels[j], None], dtype=object)
                column = labels[np.nan_to_num(column * 1.0, nan=-1).astype(np.intp)]
            pieces[j].append(column)
    return [np.concatenate(own) for own in pieces]
