"""A batch: some rows of a table, as one matrix of numbers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NoReturn, TypeAlias

import numpy as np
from numpy.typing import NDArray

from dualflat._types import Floats

Key: TypeAlias = str | int
"""A column's name or, in an array, its position."""

Levels: TypeAlias = tuple[Any, ...]
BOOLEAN: Levels = (False, True)


@dataclass(frozen=True)
class Batch:
    """Rows by columns, with NaN for a missing cell.

    `values` keeps an array's own numeric dtype. A column of text or booleans holds indices into
    its `levels`, which belong to this batch alone. `start` is the first row's number in `origin`,
    a file, or else in the whole input.
    """

    values: NDArray[Any]
    keys: tuple[Key, ...]
    weights: Floats | None = None
    levels: Mapping[int, Levels] = field(default_factory=dict)
    start: int = 0
    origin: str | None = None

    def __len__(self) -> int:
        return len(self.values)

    def rows(self, start: int, stop: int) -> "Batch":
        """Return a run of rows."""
        weights = None if self.weights is None else self.weights[start:stop]
        values = self.values[start:stop]
        return Batch(values, self.keys, weights, self.levels, self.start + start, self.origin)

    def columns(self, positions: Sequence[int]) -> "Batch":
        """Return some of the columns."""
        if tuple(positions) == tuple(range(len(self.keys))):
            return self
        return replace(
            self,
            values=self.values[:, list(positions)],
            keys=tuple(self.keys[j] for j in positions),
            levels={i: self.levels[j] for i, j in enumerate(positions) if j in self.levels},
        )

    def describe(self, row: int, column: int | None = None) -> str:
        """Name a row or a cell for a message. A file's rows count from 1, below its header."""
        row += self.start
        place = f"row {row}" if self.origin is None else f"row {row + 1} of {self.origin}"
        return f"R{place[1:]}" if column is None else f"Column {self.keys[column]!r}, {place},"

    def refuse(self, row: int, column: int | None, problem: str) -> NoReturn:
        """Raise the error for a bad cell, or a bad row."""
        raise ValueError(f"{self.describe(row, column)} {problem}")

    def numbers(self, need: str) -> NDArray[Any]:
        """Return the values, or refuse any text in them. `need` says why, and what to do."""
        for column, levels in self.levels.items():
            if levels and levels != BOOLEAN:
                words = [code for code, level in enumerate(levels) if not is_number(level)]
                found = np.flatnonzero(np.isin(self.values[:, column], words or range(len(levels))))
                if found.size:
                    level = levels[int(self.values[found[0], column])]
                    self.refuse(int(found[0]), column, f"is the text {level!r}, but {need}.")
        return self.values


def is_number(text: Any) -> bool:
    """Say whether some text reads as a number."""
    try:
        float(text)
    except ValueError:
        return False
    return True
