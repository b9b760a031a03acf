"""What every kind of file has in common: one of several, read under the same options."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from dualflat._batch import Batch, Key, is_number
from dualflat.data._arrow import to_batch

NUMBER, BOOLEAN, TEXT = KINDS = ("number", "boolean", "text")


@dataclass
class Reading:
    """What the user said of some files, and the kind of each column as far as it is known."""

    delimiter: str | None
    decimal: str | None
    skip: int | None
    missing: Sequence[str] | None
    declared: dict[Key, str]
    kinds: dict[Key, str] = field(default_factory=dict)
    marks: dict[str, dict[Key, str]] = field(default_factory=dict)  # Decimal ones, by delimiter.
    unsure: set[Key] = field(default_factory=set)  # Taken for gaps, but their words may be labels.
    cautions: list[str] | None = None  # On a worker, warnings are kept here for the client.

    def kind(self, key: Key) -> str | None:
        return self.declared.get(key) or self.kinds.get(key)

    def warn(self, caution: str) -> None:
        if self.cautions is None:
            warnings.warn(caution, stacklevel=3)
        else:
            self.cautions.append(caution)


class Shard(ABC):
    """A file, or the part of one from row `start` on."""

    name: str
    keys: tuple[Key, ...]
    reading: Reading
    start = 0
    rows: int | None = None

    @abstractmethod
    def blocks(self, keys: Sequence[Key], cells: int, *, typed: bool = True) -> Iterator[list[Any]]:
        """Yield some columns in Arrow's form: as they were written, unless `typed`."""

    def split(self, cells: int) -> Sequence["Shard"]:
        """Return parts of about so many cells that can be read apart, if the format allows."""
        return [self]

    def batches(self, keys: tuple[Key, ...], cells: int) -> Iterator[Batch]:
        start = self.start
        for columns in self.blocks(keys, cells):
            batch = to_batch(columns, keys, start, self.name)
            if self.reading.missing:
                _mark_missing(batch, self.reading.missing)
            yield batch
            start += len(columns[0])


def _mark_missing(batch: Batch, missing: Sequence[str]) -> None:
    """A number that stands for a gap does so however it is written, and in Parquet too."""
    numbers = np.array([float(cell) for cell in missing if is_number(cell)])
    with np.errstate(over="ignore"):
        rounded = numbers.astype(np.float32)
    for j, column in enumerate(batch.values.T):
        levels = batch.levels.get(j)
        gaps: Any = rounded if batch.keys[j] in batch.coarse else numbers
        gaps = gaps if levels is None else [c for c, own in enumerate(levels) if own in missing]
        column[np.isin(column, gaps)] = np.nan
