"""Comma-separated files with one header row, plain or compressed, read as a stream."""

import glob
import os
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from dualflat._batch import Batch, Key, is_number
from dualflat.data._arrow import to_batch
from dualflat.data._tables import check_names

_BLOCK_BYTES = 2**22  # Also the longest line.
_TRUE, _FALSE = ["true", "True", "TRUE"], ["false", "False", "FALSE"]


class CsvFiles:
    """Files, or glob patterns, read one after another as one table."""

    def __init__(self, patterns: Sequence[str]) -> None:
        self._paths = [path for pattern in patterns for path in _expand(pattern)]
        first, *others = self._paths
        self.keys: tuple[Key, ...] = _header(first)
        for path in others:
            if odd := set(_header(path)) ^ set(self.keys):
                raise ValueError(
                    f"{path} and {first} have different columns: {sorted(odd)[0]!r} is in only "
                    "one of them. Give files with the same header."
                )
        if all(is_number(name) for name in self.keys):
            warnings.warn(
                f"The first line of {first} is all numbers, and is read as the names of the "
                "columns. If it is data, add a header above it.",
                stacklevel=2,
            )

    def read(self, positions: Sequence[int], cells: int) -> Iterator[Batch]:
        keys = tuple(self.keys[j] for j in positions)
        # Everything is read as text: Arrow's own guess fails on a decimal that comes late.
        options = pyarrow.csv.ConvertOptions(
            column_types=dict.fromkeys(keys, pa.string()),
            include_columns=keys,
            strings_can_be_null=True,
        )
        kinds: dict[Key, str] = {}
        for path in self._paths:
            start = 0
            with _reader(path, options) as reader:
                for block in reader:
                    columns = [_typed(block[key], key, kinds, path, start) for key in keys]
                    if len(block):
                        yield to_batch(columns, keys, start, path)
                    start += len(block)


def _expand(pattern: str) -> list[str]:
    if os.path.isdir(pattern):
        raise ValueError(f"{pattern} is a folder. Name its files, as in '{pattern}/*.csv'.")
    paths = [pattern] if os.path.exists(pattern) else sorted(glob.glob(pattern))
    if not paths:
        raise FileNotFoundError(f"No file is named {pattern}. Check the path.")
    return paths


@contextmanager
def _reader(path: str, options: Any = None) -> Iterator[Any]:
    try:
        with pyarrow.csv.open_csv(
            path,
            read_options=pyarrow.csv.ReadOptions(block_size=_BLOCK_BYTES, use_threads=False),
            parse_options=pyarrow.csv.ParseOptions(newlines_in_values=True),
            convert_options=options,
        ) as reader:
            yield reader
    except (pa.ArrowException, OSError, UnicodeError) as error:
        raise ValueError(
            f"{path} cannot be read as comma-separated UTF-8 text with one header row: {error}"
        ) from None


def _header(path: str) -> tuple[Key, ...]:
    with _reader(path) as reader:
        return check_names(reader.schema.names, path)


def _typed(text: Any, key: Key, kinds: dict[Key, str], path: str, start: int) -> Any:
    """Convert a column of text. The first block with a value in it settles its kind."""
    if text.null_count == len(text):
        return pa.nulls(len(text))
    for kind in [kinds[key]] if key in kinds else ["numbers", "true or false", "text"]:
        column = _convert(text, kind)
        if column is not None:
            kinds[key] = kind
            return column
    low, high = 0, len(text)
    while high - low > 1:  # Bisect for the first cell that fails.
        middle = (low + high) // 2
        low, high = (low, middle) if _convert(text[low:middle], kind) is None else (middle, high)
    raise ValueError(
        f"Column {key!r}, row {start + low + 1} of {path}, is the text {text[low].as_py()!r}, but "
        f"the rows above it are {kind}. Correct the cell, or empty it."
    )


def _convert(text: Any, kind: str) -> Any:
    if kind == "text":
        return text
    if kind == "true or false":
        known = pc.is_in(text.drop_null(), pa.array(_TRUE + _FALSE))
        return pc.starts_with(pc.ascii_lower(text), "t") if known.false_count == 0 else None
    for padded in (False, True):
        try:
            return (pc.ascii_trim_whitespace(text) if padded else text).cast(pa.float64())
        except pa.ArrowInvalid:
            continue
    return None
