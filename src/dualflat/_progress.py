"""A progress bar for passes over rows. It is drawn only on a terminal or in a notebook."""

import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sized
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

Piece = TypeVar("Piece", bound=Sized)


class _Bar:
    def __init__(self, display: Any) -> None:
        self._display, self._task = display, display.add_task("Starting", total=None, pace="")
        self._passes, self._rows = 0, 0
        self.is_busy = False

    @contextmanager
    def one_pass(self, total: int | None) -> Iterator[Callable[[int], None]]:
        """A file's length is not known until it has been read once."""
        began, done, self._passes = time.perf_counter(), 0, self._passes + 1
        self._display.reset(
            self._task, total=total or self._rows or None, description=f"Pass {self._passes}"
        )

        def advance(rows: int) -> None:
            nonlocal done
            done += rows
            pace = done / max(time.perf_counter() - began, 1e-6)
            self._display.update(
                self._task, completed=done, pace=f"{done:,} rows, {pace:,.0f} rows/s"
            )

        self.is_busy = True
        try:
            yield advance
            self._rows = max(self._rows, done)
        finally:
            self.is_busy = False


_bar: ContextVar[_Bar | None] = ContextVar("bar", default=None)


@contextmanager
def progress(verbose: bool) -> Iterator[None]:
    """Show the passes that are made inside this block, and clear the bar at its end."""
    if not verbose or _bar.get() is not None or not _is_watched():
        yield
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, SpinnerColumn, TimeRemainingColumn

    columns = ("{task.description}", BarColumn(), "{task.fields[pace]}", TimeRemainingColumn())
    with Progress(
        SpinnerColumn(),
        *columns,
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
    ) as display:
        token = _bar.set(_Bar(display))
        try:
            yield
        finally:
            _bar.reset(token)


@contextmanager
def one_pass(total: int | None) -> Iterator[Callable[[int], None] | None]:
    """Yield a function that counts rows, or None if nobody is watching."""
    bar = _bar.get()
    if bar is None or bar.is_busy:
        yield None
    else:
        with bar.one_pass(total) as advance:
            yield advance


def watched(pieces: Iterable[Piece], total: int | None = None) -> Iterator[Piece]:
    """Count some runs of rows as one pass."""
    return iter(pieces) if _bar.get() is None else _counted(pieces, total)


def _counted(pieces: Iterable[Piece], total: int | None) -> Iterator[Piece]:
    with one_pass(total) as advance:
        for piece in pieces:
            yield piece
            if advance:
                advance(len(piece))


def _is_watched() -> bool:
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
