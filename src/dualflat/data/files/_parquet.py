"""One Parquet file."""

import copy
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import pyarrow as pa
import pyarrow.parquet

from dualflat._batch import Key
from dualflat.data._columns import check_names
from dualflat.data.files._shard import BOOLEAN, NUMBER, TEXT, Reading, Shard

_CELLS = 2**20  # Several batches are in hand at once, and each is copied.
_STRINGS = (pa.string(), pa.large_string(), pa.string_view())
_TYPES = {NUMBER: pa.float64(), BOOLEAN: pa.bool_(), TEXT: pa.string()}


class ParquetFile(Shard):
    def __init__(self, name: str, reading: Reading) -> None:
        self.name, self.reading, self._path = name, reading, os.path.abspath(name)
        with self._opened() as file:
            schema, groups = file.schema_arrow, range(file.num_row_groups)
            self._groups = {group: file.metadata.row_group(group).num_rows for group in groups}
        self.rows = sum(self._groups.values())
        self.keys = check_names(
            [own for own in schema.names if not own.startswith("__index_level_")], name
        )
        for own in schema:  # Text files beside this one, and after it, are to be read likewise.
            if getattr(own.type, "value_type", own.type) in _STRINGS:
                reading.kinds[own.name] = TEXT

    def blocks(self, keys: Sequence[Key], cells: int, *, typed: bool = True) -> Iterator[list[Any]]:
        height = max(min(cells, max(_CELLS, 1024 * len(keys))) // len(keys), 1)
        with self._opened() as file:
            for block in file.iter_batches(height, list(self._groups), keys, use_threads=False):
                yield [self._typed(block[key], key) if typed else block[key] for key in keys]

    def _typed(self, column: Any, key: Key) -> Any:
        kind = self.reading.declared.get(key)
        try:
            return column.cast(_TYPES[kind]) if kind else column
        except pa.ArrowException as error:
            raise ValueError(
                f"Column {key!r} of {self.name} cannot be read as {kind}: {error}. Change --types."
            ) from None

    def split(self, cells: int) -> Sequence[Shard]:
        runs: list[dict[int, int]] = [{}]
        for group, rows in self._groups.items():
            if sum(runs[-1].values()) * len(self.keys) >= cells:
                runs.append({})
            runs[-1][group] = rows
        parts, start = [], self.start
        for run in runs:
            part = copy.copy(self)
            part._groups, part.start, part.rows = run, start, sum(run.values())
            parts.append(part)
            start += part.rows
        return parts

    @contextmanager
    def _opened(self) -> Iterator[Any]:
        try:
            # With a buffer, Arrow holds a few pages of a column, and not a whole row group.
            with pyarrow.parquet.ParquetFile(
                self._path, buffer_size=2**18, pre_buffer=False, page_checksum_verification=True
            ) as file:
                yield file
        except (pa.ArrowException, OSError) as error:
            raise ValueError(f"{self.name} cannot be read as Parquet: {error}") from None
