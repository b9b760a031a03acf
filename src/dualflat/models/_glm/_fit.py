"""The state of a regression, and the passes that bring it to a fit."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from dualflat._kernels.threads import serial_blas
from dualflat._types import Floats, Indices
from dualflat.data._layout import Layout
from dualflat.data._source import require_weight
from dualflat.data.formula._design import Coded
from dualflat.models._forgetting import as_of_last
from dualflat.models._glm._coordinates import Coordinates
from dualflat.models._glm._estimate import Estimate
from dualflat.models._glm._loss import Loss
from dualflat.models._glm._newton import MOST_PASSES, Ending
from dualflat.models._glm._reader import Reader
from dualflat.models._glm._rows import Rows, join
from dualflat.models._glm._stream import Stream, remembered
from dualflat.models._glm._totals import Totals

_CACHE_CELLS = 2**24  # Up to 128 MB of checked rows are kept from one pass of `fit` to the next.
_IN_MEMORY = 1e-3  # Passes over held rows are cheap, so their tolerance is this much finer.


@dataclass(frozen=True)
class Settings:
    alpha: float
    robust: bool
    half_life: float | None
    tol: float
    threads: int
    seed: int


@dataclass
class State:
    """A copy may take in more rows without changing the original."""

    reader: Reader
    settings: Settings
    stream: Stream | None = None
    exact: Estimate | None = None
    has_warned: bool = False

    def copy(self, settings: Settings) -> "State":
        stream = self.stream and replace(
            self.stream, loss=replace(self.stream.loss, threads=settings.threads)
        )
        return State(replace(self.reader), settings, stream)

    @property
    def layout(self) -> Layout:
        return self.reader.layout

    @property
    def has_drifted(self) -> bool:
        return self.stream is not None and self.stream.has_drifted

    @cached_property
    def estimate(self) -> Estimate:
        """The fit so far. Reading it leaves the stream as it was."""
        if self.exact is not None:
            return self.exact
        stream = self._started().flushed()
        with serial_blas():
            solution = stream.solve(self._order, self.settings.tol * _IN_MEMORY)
            is_exact = stream.absorbed is None or (
                stream.loss.response.is_quadratic and not stream.loss.robust
            )
            return Estimate(self.reader, stream, solution, self._order, passes=1, is_exact=is_exact)

    def add(self, X: Any, y: Any, sample_weight: Any, *, watch: bool) -> list[Rows] | None:
        """Take in each row once. Return the rows, unless they were many or had to be recoded."""
        reader, settings = self.reader, self.settings
        kept: list[Rows] | None = []
        cells, was_swapped = 0, reader.classes.was_swapped
        for rows in reader.learn(X, y, sample_weight, settings.threads):
            if rows.weights is not None:
                with np.errstate(over="ignore"):
                    require_weight(rows.total)
            if self.stream is None:
                coordinates = Coordinates.around(rows, reader.terms.intercept)
                loss = Loss(
                    reader.response,
                    coordinates,
                    settings.alpha,
                    settings.robust,
                    settings.threads,
                    settings.seed,
                )
                self.stream = Stream(
                    loss, Totals.none(reader.response, rows), settings.half_life, 0
                )
            elif reader.classes.was_swapped != was_swapped:
                self.stream.swap_outcomes()
                kept = None
            was_swapped, cells = reader.classes.was_swapped, cells + rows.cells
            self.stream.add(rows, watch=watch)
            kept = [*kept, rows] if kept is not None and cells <= _CACHE_CELLS else None
        return kept

    def fit(self, X: Any, y: Any, sample_weight: Any, max_passes: int | None) -> None:
        """Take a first pass as a stream, and then Newton's steps on all the rows."""
        with serial_blas():
            kept = self.add(X, y, sample_weight, watch=False)
            self.require_rows()
            stream, design = self._started().flushed(), self.reader.design
            is_recoded = isinstance(design, Coded) and not design.is_sorted
            is_algebraic = stream.loss.response.is_quadratic and not stream.loss.robust
            if max_passes == 1 or (not is_recoded and (stream.absorbed is None or is_algebraic)):
                return
            if isinstance(design, Coded) and is_recoded:
                self.reader.design, kept = design.sorted(), None

            def pieces() -> Iterator[Rows]:
                again = kept or self.reader.reread(
                    X, y, sample_weight, self.settings.threads, is_complete=not self.reader.has_gaps
                )
                return _as_they_count(iter(again), stream)

            newton = stream.newton(
                pieces, None, order=self._order, max_passes=(max_passes or MOST_PASSES) - 1
            )
            solution = newton.solve(
                None if is_recoded else _start(stream), self.settings.tol, _worst(stream)
            )
            restarted = stream.restarted(solution)
            self.exact = Estimate(
                self.reader,
                restarted,
                solution,
                self._order,
                passes=solution.passes + 1,
                is_exact=True,
            )
        # The expansion about a runaway coefficient is no use to later rows, but the held rows are.
        if solution.ending is not Ending.SEPARATED or is_recoded or stream.has_drifted:
            self.stream = restarted

    def require_rows(self) -> None:
        """Refuse data from which nothing can be fitted."""
        self._started()
        if len(labels := self.reader.classes.labels) == 1:
            raise ValueError(
                f"The outcome has only one class, {labels[0]!r}, so no coefficient is finite. "
                "Give rows of both."
            )

    def _started(self) -> Stream:
        if self.stream is None and self.reader.dropped:
            raise ValueError(
                "Every row has a missing cell, so none is left to fit. Leave out the columns that "
                "are mostly missing."
            )
        require_weight(float(self.stream is not None))
        assert self.stream is not None
        return self.stream

    @property
    def _order(self) -> Indices:
        """For each coefficient of the report, its place in the fit."""
        assert self.reader.design is not None
        lead = int(self.reader.terms.intercept)
        return np.concatenate([np.arange(lead), lead + self.reader.design.order])


def _start(stream: Stream) -> Floats | None:
    """Return the stream's fit, stopped short of any infinite coefficient."""
    if stream.has_drifted and stream.is_strained:
        return None
    return stream.approach(join(stream.held)).fit.point if stream.held else stream.point


def _worst(stream: Stream) -> float:
    """Return the deviance above which a start is worse than none."""
    null = stream.totals.null_deviance
    return np.inf if not stream.has_drifted else null if np.isfinite(null) else -np.inf


def _as_they_count(pieces: Iterator[Rows], stream: Stream) -> Iterator[Rows]:
    """Fade each row by all that come after it."""
    for rows, weights in as_of_last(pieces, stream.half_life, stream.totals.seen):
        if stream.half_life is not None and weights is not None:
            rows = remembered(replace(rows, weights=weights.mass, squares=weights.variance))
        if len(rows):
            yield rows
