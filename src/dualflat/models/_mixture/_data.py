"""A mixture's data: one pass to check and sample it, and then as many passes as EM needs."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dualflat._batch import Batch, concatenate
from dualflat._types import Floats
from dualflat.data._source import Source, require_weight
from dualflat.families._summary import RowWeights
from dualflat.models._forgetting import as_of_last
from dualflat.models._mixture._engine import Engine, Rows
from dualflat.models._parts import Part

_BATCH_CELLS = 2**22
_SAMPLE_CELLS = 2**19
_FEW_ROWS = 200
_KEPT_BYTES = 2**25  # Prepared rows are kept between passes up to this size.


@dataclass(frozen=True)
class Reader:
    """A source whose weights include any forgetting, as of its last row."""

    source: Source
    half_life: float | None

    def batches(self) -> Iterator[Batch]:
        if self.half_life is None:
            yield from self.source.batches(_BATCH_CELLS)
        else:
            total = sum(batch.total for batch in self.source.batches(_BATCH_CELLS))
            for batch, weights in as_of_last(
                self.source.batches(_BATCH_CELLS), self.half_life, total
            ):
                yield batch if weights is None else replace(batch, weights=weights.mass)


@dataclass(frozen=True)
class Survey:
    """What one pass tells. The sample is in random order, and is all the rows if `complete`."""

    sample: Batch
    complete: bool
    rows: int
    weight: float
    whole: bool  # Whether no cell is missing.
    sparse: Batch | None  # Rows that have the columns which most rows lack.
    summaries: tuple[Any, ...]  # For the parts that must see every row, to learn their labels.


def survey(
    reader: Reader,
    parts: Sequence[Part],
    rng: np.random.Generator,
    least: int,
    *,
    lenient: bool = False,
) -> Survey:
    """Check every row, and sample at least `least` rows in proportion to their weights."""
    size = max(_SAMPLE_CELLS // len(reader.source.keys), least)
    summaries: list[Any] = [None] * len(parts)
    pool: list[Batch] = []
    ranks, cutoff = np.zeros(0), np.inf
    rows, weight, whole = 0, 0.0, True
    rare: list[Batch] = []
    seen = np.zeros(len(reader.source.keys), dtype=np.intp)  # Rows with a value, up to a few.
    for batch in reader.batches():
        for j, part in enumerate(parts):
            summaries[j] = check(part, batch, summaries[j])
        repeats = batch.repeats
        holed = bool(np.isnan(batch.values.sum(dtype=np.float64)))
        if (seen < _FEW_ROWS).any():
            present = ~np.isnan(batch.values) & (repeats > 0)[:, None] if holed else None
            counts: Any = np.count_nonzero(repeats) if present is None else present.sum(axis=0)
            for column in (
                np.flatnonzero((seen < _FEW_ROWS) & (counts < len(batch) / 4)) if holed else ()
            ):
                rare.append(batch.take(np.flatnonzero(present[:, column])[:_FEW_ROWS]))  # type: ignore[index]
            seen += counts
        rows, weight = rows + int(np.count_nonzero(repeats)), weight + batch.total
        whole = whole and not holed
        # Priority sampling: keep the rows with the least uniform / weight.
        new = rng.random(len(batch)) / repeats
        if len(ranks) + len(new) > size:
            cutoff = min(cutoff, float(np.partition(np.r_[ranks, new], size)[size]))
        chosen = np.flatnonzero(new < cutoff)
        pool, ranks = [concatenate([*pool, batch.take(chosen)])], np.r_[ranks, new[chosen]]
        kept = np.flatnonzero(ranks < cutoff)
        pool, ranks = [pool[0].take(kept)], ranks[kept]
    require_weight(weight)
    if not seen.all() and not lenient:
        raise ValueError(
            f"Column {reader.source.keys[int(seen.argmin())]!r} has no values: all are missing. "
            "Leave it out with columns=."
        )
    sample = pool[0].take(np.argsort(ranks))
    if sample.weights is not None:
        sample = replace(sample, weights=np.maximum(sample.weights, 1 / cutoff))
    sparse = concatenate(rare) if rare else None
    return Survey(sample, cutoff == np.inf, int(rows), weight, whole, sparse, tuple(summaries))


def check(part: Part, batch: Batch, summary: Any = None) -> Any:
    """Refuse a bad cell. For a family of labels, return the tally so far."""
    own, family = batch.columns(part.positions), part.family
    if family._one_column_each:
        weights = None if own.weights is None else RowWeights.repeats(own.weights)
        tally = family._summarize(own, weights, 1)
        return tally if summary is None else family._merge(summary, tally)
    for start in range(0, len(own), 2**15):
        block = own.rows(start, start + 2**15)
        x = family._checked(block)
        if max(np.fmax.reduce(x, axis=None), -np.fmin.reduce(x, axis=None)) > 1e150:
            row, column = np.argwhere(np.abs(x) > 1e150)[0]
            block.refuse(
                int(row), int(column), "is so large that its square overflows. Change its unit."
            )
    return None


def distinct(batch: Batch) -> Batch:
    """Return each row once, in sorted order, weighted by its repeats.

    A fit to these cannot depend on the order of the rows, nor tell a weight from repeats.
    """
    values = np.where(np.isnan(batch.values), np.inf, batch.values)
    order = np.argsort(values[:, 0])
    new = np.r_[True, np.diff(values[order, 0]) > 0]
    if not new.all():  # The first column alone does not settle the order.
        order = np.lexsort(values.T[::-1])
        new = np.r_[True, (values[order[1:]] != values[order[:-1]]).any(axis=1)]
    weights = np.add.reduceat(batch.repeats[order], np.flatnonzero(new))
    return replace(batch.take(order[new]), weights=None if (weights == 1).all() else weights)


class Passes:
    """The rows, prepared for the kernel, as often as they are asked for."""

    def __init__(
        self, batches: Callable[[], Iterator[Batch]], engine: Engine, *, whole: bool = False
    ) -> None:
        self._batches, self._engine, self._whole = batches, engine, whole
        self._kept: list[list[Rows]] | None = None

    def __iter__(self) -> Iterator[list[Rows]]:
        if self._kept is not None:
            yield from self._kept
            return
        kept: list[list[Rows]] = []
        size = 0
        for batch in self._batches():
            # Features multiply the columns, so the pieces are smaller than the batches.
            height = (
                len(batch) if self._is_plain(batch) else max(_SAMPLE_CELLS // len(batch.keys), 1)
            )
            for start in range(0, len(batch), height):
                rows = self._engine.prepare(batch.rows(start, start + height), whole=self._whole)
                size += sum(one.values.nbytes for one in rows)
                kept = [*kept, rows] if size <= _KEPT_BYTES else []
                yield rows
        self._kept = kept or None

    def _is_plain(self, batch: Batch) -> bool:
        """Say whether preparing copies nothing."""
        first: Floats = self._engine.prepare(batch.rows(0, 1), whole=True)[0].values
        return self._whole and np.shares_memory(first, batch.values[:1])
