"""Columns of any type, turned into numbers through Arrow."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dualflat._batch import BOOLEAN, Batch, Key, Levels
from dualflat._errors import DataTypeError
from dualflat._types import Floats


def to_arrow(column: Any, key: Key) -> Any:
    """Convert a sequence, or a Narwhals series, in which None and NaN are missing."""
    try:
        if hasattr(column, "to_arrow"):
            native = column.to_native() if hasattr(column, "to_native") else column
            if type(getattr(native, "dtype", None)).__name__ == "SparseDtype":  # From pandas.
                return pa.array(native.sparse.to_dense(), from_pandas=True)
            array = column.to_arrow()
            if isinstance(getattr(array.type, "value_type", None), pa.ExtensionType):
                # Categories that are objects, such as the intervals of pandas.cut, become text.
                cells = zip(column.to_list(), array.is_null().to_pylist(), strict=True)
                return pa.array([None if gap else str(cell) for cell, gap in cells])
            return array
        return pa.array(column, from_pandas=True)
    except (pa.ArrowException, TypeError) as error:
        raise DataTypeError(
            f"Column {key!r} mixes types: the argument must be all strings or all numbers. "
            f"Convert it to one type. ({error})"
        ) from None


def to_batch(
    columns: Sequence[Any], keys: tuple[Key, ...], start: int, origin: str | None = None
) -> Batch:
    """Join Arrow columns into a batch."""
    # Arrow's pool reuses its pages, where the system would clear new ones for each batch.
    buffer = pa.allocate_buffer(8 * len(columns) * len(columns[0]))
    values = np.frombuffer(buffer, np.float64).reshape(len(columns), len(columns[0])).T
    levels = {}
    for j, column in enumerate(columns):
        values[:, j], found = _encode(column, keys[j])
        if found is not None:
            levels[j] = found
    coarse = frozenset(k for k, c in zip(keys, columns, strict=True) if pa.types.is_float32(c.type))
    return Batch(values, keys, None, levels, start, origin, coarse)


def _encode(column: Any, key: Key) -> tuple[Floats, Levels | None]:
    kind, types = column.type, pa.types
    if types.is_dictionary(kind):
        kind = kind.value_type
        if types.is_string_view(kind):  # Arrow cannot yet expand a dictionary of these.
            kind = pa.large_string()
            column = column.cast(pa.dictionary(column.type.index_type, kind))
        column = column.cast(kind)
    numeric = (types.is_integer, types.is_floating, types.is_decimal, types.is_null)
    if types.is_boolean(kind) or any(test(kind) for test in numeric):
        return _floats(column), BOOLEAN if types.is_boolean(kind) else None
    try:
        text = column.cast(pa.large_string())
    except pa.ArrowException:
        raise DataTypeError(
            f"Column {key!r} holds {kind}, but a cell must be one number or one label. "
            "Leave it out, or split it into plain columns."
        ) from None
    levels = pc.unique(text.drop_null())
    return _floats(pc.index_in(text, levels)), tuple(levels.to_pylist())


def _floats(column: Any) -> Floats:
    return np.asarray(column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False))
