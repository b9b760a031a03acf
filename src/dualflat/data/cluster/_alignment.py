"""Outcomes and weights that were given apart from X, cut where its partitions are."""

from bisect import bisect_right
from collections.abc import Callable, Sequence
from functools import partial
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from dask.delayed import delayed

from dualflat.data._input import is_dask
from dualflat.data.cluster._collections import known_lengths, pieces_of


def is_shared(values: Any) -> bool:
    """Say whether one value, such as a column's name, serves every partition."""
    return values is None or np.isscalar(values)


def aligned(
    name: str, values: Any, lengths: Sequence[int], compute: Callable[[Any], Any]
) -> list[Any]:
    """Return a delayed run of the values for each partition."""
    if is_dask(values):
        pieces = pieces_of(values)
        own = known_lengths(values) or compute(delayed([delayed(len)(piece) for piece in pieces]))
    else:
        own = [len(values)]
    if sum(own) != sum(lengths):
        raise ValueError(f"{name} has {sum(own)} entries, but X has {sum(lengths)} rows.")
    spans = pairwise([0, *accumulate(lengths)])
    if not is_dask(values):
        return [delayed(_rows(values, *span), traverse=False) for span in spans]
    starts, runs = [0, *accumulate(own)][:-1], []
    for start, stop in spans:
        first = bisect_right(starts, start) - 1
        cut = partial(_joined, start - starts[first], stop - starts[first])
        runs.append(delayed(cut)(*pieces[first : max(bisect_right(starts, stop - 1), first + 1)]))
    return runs


def _rows(values: Any, start: int, stop: int) -> Any:
    return getattr(values, "iloc", values)[start:stop]


def _joined(start: int, stop: int, *pieces: Any) -> Any:
    if not hasattr(pieces[0], "iloc"):
        return np.concatenate(pieces)[start:stop]
    import pandas as pd

    return _rows(pd.concat(pieces), start, stop)
