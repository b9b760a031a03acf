"""Files that a cluster's workers read for themselves."""

import copy
import warnings
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any

from dualflat._batch import Batch
from dualflat._errors import LateText
from dualflat.data._table import Table
from dualflat.data.files._shard import TEXT, Reading, Shard

try:
    from dask.delayed import delayed
    from distributed import Client
except ImportError:
    raise ValueError(
        'A scheduler needs Dask. Install it with: pip install "dask[distributed]"'
    ) from None

_PARTITION_CELLS = 2**24
_MOST_PARTITIONS = 4096  # Unless there are more files. Beyond this the scheduler sets the pace.


class FilePartitions:
    """A text file is one partition, as only reading it shows where its rows begin."""

    def __init__(self, shards: Sequence[Shard], reading: Reading, scheduler: Any) -> None:
        self._keys, self._reading, self._scheduler = shards[0].keys, reading, scheduler
        cells = sum(shard.rows or 0 for shard in shards) * len(self._keys)
        size = max(_PARTITION_CELLS, cells // _MOST_PARTITIONS)
        self._pieces = [piece for shard in shards for piece in shard.split(size)]
        self._warned: set[str] = set()

    def connected(self) -> Any:
        if isinstance(self._scheduler, Client):
            return nullcontext(self._scheduler)
        try:
            return Client(self._scheduler, set_as_default=False, timeout=10)
        except (OSError, ValueError) as error:
            raise ValueError(
                f"No Dask scheduler answers at {self._scheduler}: {error}. Give its address, as "
                "in tcp://host:8786."
            ) from None

    @property
    def lengths(self) -> Sequence[int] | None:
        counts = [piece.rows for piece in self._pieces if piece.rows is not None]
        return counts if len(counts) == len(self._pieces) else None

    def tables(self, positions: Sequence[int]) -> list[Any]:
        # The first rows settle the type of each column, so that the workers agree on it.
        keys = tuple(self._keys[j] for j in positions)
        for piece in self._pieces:
            if next(piece.batches(keys, 2**12), None) is not None:
                break
        return [delayed(partial(_Piece, self._keys, piece))() for piece in self._pieces]

    def heed(self, cautions: Sequence[str], late: LateText | None) -> None:
        if late is not None:
            self._reading.kinds[late.key] = TEXT
        for caution in cautions:
            if caution not in self._warned:
                self._warned.add(caution)
                warnings.warn(caution, stacklevel=2)


class _Piece(Table):
    def __init__(self, keys: Any, shard: Shard) -> None:
        self.keys, self._shard, self.rows = keys, copy.deepcopy(shard), shard.rows
        self._shard.reading.cautions = []

    @property
    def cautions(self) -> Sequence[str]:
        return self._shard.reading.cautions or ()

    def read(self, positions: Sequence[int], cells: int) -> Iterator[Batch]:
        rows = 0
        for batch in self._shard.batches(tuple(self.keys[j] for j in positions), cells):
            rows += len(batch)
            yield batch
        self.rows = rows
