"""The state of a `Distribution`: one summary for each part, and how rows and shards join it."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from dualflat._types import Floats
from dualflat.data._batch import Batch
from dualflat.data._layout import Layout
from dualflat.families._base import Params
from dualflat.models._fitted import Fitted
from dualflat.models._forgetting import fading
from dualflat.models._parts import Part

_QUEUE_ROWS = 512
_QUEUE_CELLS = 2**16
_SAFE = 1e100  # No statistic of a smaller value overflows.


@dataclass(frozen=True)
class Stream:
    """Every change makes a new state, so that bad input leaves the old one as it was.

    The exception is `queue`. Summarising costs far more than checking does, so checked rows wait
    there until there are enough of them, or until the fit is read.
    """

    layout: Layout
    parts: tuple[Part, ...]
    half_life: float | None
    priors: tuple[tuple[Params, float] | None, ...]
    summaries: tuple[Any, ...] = ()
    rows: float = 0.0
    queue: list[Floats] = field(default_factory=list)

    def absorb(self, batches: Iterable[Batch], threads: int) -> "Stream":
        """Return the state after these rows."""
        state = self.settled()
        summaries, rows = state.summaries, state.rows
        with np.errstate(all="ignore"):
            for batch in batches:
                weights, factor = fading(batch, self.half_life)
                new = [self._summarize(part, batch, weights, threads) for part in self.parts]
                faded = summaries if factor == 1 else [old.faded(factor) for old in summaries]
                summaries = self._merged(faded, new)
                rows += len(batch) if batch.weights is None else float(batch.weights.sum())
        return replace(state, summaries=summaries, rows=rows, queue=[])

    def _summarize(self, part: Part, batch: Batch, weights: Any, threads: int) -> Any:
        batch = batch.columns(part.positions)
        summary = part.family._summarize(batch, weights, threads)
        if not summary.is_finite():
            sizes = np.abs(np.log(np.abs(batch.values, dtype=np.float64)))
            row, column = np.unravel_index(np.argmax(np.nan_to_num(sizes, posinf=0)), sizes.shape)
            batch.refuse(
                int(row),
                int(column),
                f"is {batch.values[row, column]:g}, and the sums for {part.family!r} overflow. "
                "Change the column's unit, or mark the value as missing.",
            )
        return summary

    def _merged(self, mine: Any, theirs: Any) -> tuple[Any, ...]:
        if not mine:
            return tuple(theirs)
        pairs = zip(self.parts, mine, theirs, strict=True)
        return tuple(part.family._merge(a, b) for part, a, b in pairs)

    def merge(self, other: "Stream") -> "Stream":
        """Return the state after both streams' rows."""
        mine, theirs = self.settled(), other.settled()
        with np.errstate(all="ignore"):
            summaries = self._merged(mine.summaries, theirs.summaries)
        return replace(mine, summaries=summaries, rows=mine.rows + theirs.rows, queue=[])

    def enqueue(self, X: Any) -> bool:
        """Queue a few plain rows, if that is what X is. Anything else is left to `absorb`."""
        x = self._plain_rows(X)
        if x is None or len(self.queue) >= _QUEUE_ROWS:
            return False
        low, high, whole = self._ranges
        if x.size <= 8:  # Python's own floats are quicker here than NumPy's calls.
            for row in x.tolist():
                for value, least, most, integer in zip(row, low, high, whole, strict=True):
                    if not least <= value <= most or (integer and value % 1):
                        return False
        elif not ((x >= low) & (x <= high) & ((x == np.floor(x)) | np.logical_not(whole))).all():
            return False
        for part in self._fussy_parts:
            if not part.family.in_support(x[:, part.positions]).all():
                return False
        self.queue.append(x)
        vars(self).pop("fits", None)
        vars(self).pop("_settled", None)
        return True

    def _plain_rows(self, X: Any) -> Floats | None:
        layout = self.layout
        if type(X) is dict and layout.is_named and len(X) == len(layout.keys):
            X = [X.get(key) for key in layout.keys]
            if not all(isinstance(value, float | int) for value in X):
                return None
        elif not layout.is_named and layout.keys != layout.offered:
            return None
        if type(X) not in (np.ndarray, list, tuple) and not isinstance(X, float | int | np.number):
            return None
        try:
            x = np.asarray(X)
        except ValueError:
            return None
        width = len(layout.keys)
        if x.dtype.kind not in "fiub" or not 0 < x.size <= max(_QUEUE_CELLS // _QUEUE_ROWS, width):
            return None
        fits = x.shape[1:] == (width,) if x.ndim > 1 else width in (1, x.size)
        return x.astype(np.float64).reshape(-1, width) if fits and self._queues else None

    @cached_property
    def _queues(self) -> bool:
        return not any(part.family._one_column_each for part in self.parts)

    @cached_property
    def _ranges(self) -> tuple[Any, ...]:
        ranges: dict[int, tuple[float, float, bool]] = {}
        for part in self.parts:
            support = part.family.support
            low, high = support.ends
            low = 1 / _SAFE if 0 < low < 1 / _SAFE else max(low, -_SAFE)
            ranges |= dict.fromkeys(part.positions, (low, min(high, _SAFE), support.whole))
        return tuple(zip(*(ranges[j] for j in sorted(ranges)), strict=True))

    @cached_property
    def _fussy_parts(self) -> list[Part]:
        return [part for part in self.parts if part.family._has_own_check]

    def settled(self) -> "Stream":
        """Return the state with nothing queued."""
        return self._settled if self.queue else self

    @cached_property
    def _settled(self) -> "Stream":
        queued = Batch(np.concatenate(self.queue), self.layout.keys)
        return replace(self, queue=[]).absorb([queued], 1)

    @cached_property
    def fits(self) -> tuple[Fitted, ...]:
        """The fit of each part, with its prior."""
        fits = []
        for part, summary, prior in zip(
            self.parts, self.settled().summaries, self.priors, strict=True
        ):
            with np.errstate(all="ignore"):
                summary = summary if prior is None else part.family._with_prior(summary, *prior)
            fits.append(Fitted(part, summary))
        return tuple(fits)

    def __getstate__(self) -> Mapping[str, Any]:
        state = {name: getattr(self, name) for name in self.__dataclass_fields__}
        return state | {"queue": list(self.queue)}  # Without the caches, and not shared by a copy.
