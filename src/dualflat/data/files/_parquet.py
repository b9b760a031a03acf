"""One Parquet file."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import pyarrow as pa
import pyarrow.parquet

from dualflat._batch import Key
from dualflat.data._tables import check_names
from dualflat.data.files._text import BOOLEAN, NUMBER, TEXT, Reading

_TYPES = {NUMBER: pa.float64(), BOOLEAN: pa.bool_(), TEXT: pa.string()}


class ParquetFile:
    def __init__(self, name: str, reading: Reading) -> None:
        self.name, self._reading = name, reading
        with self._opened() as file:
            names = file.schema_arrow.names
        self.keys = check_names(
            [own for own in names if not own.startswith("__index_level_")], name
        )

    def blocks(self, keys: Sequence[Key], cells: int) -> Iterator[list[Any]]:
        kinds = [self._reading.declared.get(key) for key in keys]
        with self._opened() as file:
            for block in file.iter_batches(
                max(min(cells, 2**21) // len(keys), 1), columns=keys, use_threads=False
            ):
                yield [
                    block[key].cast(_TYPES[kind]) if kind else block[key]
                    for key, kind in zip(keys, kinds, strict=True)
                ]

    @contextmanager
    def _opened(self) -> Iterator[Any]:
        try:
            # With a buffer, Arrow holds a few pages of a column, and not a whole row group.
            with pyarrow.parquet.ParquetFile(
                self.name, buffer_size=2**18, pre_buffer=False
            ) as file:
                yield file
        except (pa.ArrowException, OSError) as error:
            raise ValueError(f"{self.name} cannot be read as Parquet: {error}") from None
