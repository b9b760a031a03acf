"""One delimited file, or worksheet: its columns, block by block."""

import re
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from typing import Any

import pyarrow.compute as pc

from dualflat._batch import Key, is_number
from dualflat.data._columns import check_names
from dualflat.data.files import _values as values
from dualflat.data.files._header import Header, find_header, is_spaced
from dualflat.data.files._kinds import Kinds
from dualflat.data.files._records import LONGEST_RECORD, Chunk, chunks, composed, too_long
from dualflat.data.files._shard import Reading, Shard

_TOTAL = re.compile(rb'(?im)^[ ",;|\t]*(?:grand )?(?:totals?|sum)[ ":]*[,;|\t]')
MOST_COLUMNS = 1_000_000


class TextFile(Shard):
    def __init__(
        self,
        name: str,
        pieces: Callable[[], Any],
        reading: Reading,
        *,
        is_pipe: bool = False,
        is_sheet: bool = False,
    ) -> None:
        self.name, self._pieces, self.reading = name, pieces, reading
        self._is_checked = False
        self._delimiter, header, sample = self._header("," if is_sheet else reading.delimiter)
        self._width, self._start = len(header.cells), header.end
        self._line = header.line + 1 + sum(cell.count("\n") for cell in header.cells)
        if self._width > MOST_COLUMNS:
            raise ValueError(
                f"{name} has {self._width:,} columns, but the limit is {MOST_COLUMNS:,}. Check "
                f"--delimiter."
            )
        # A spreadsheet may leave columns with neither a name nor a value.
        self._places = [
            j
            for j, own in enumerate(header.cells)
            if own or any(any(row.cells[j : j + 1]) for row in sample)
        ]
        self.keys = check_names(
            [composed(header.cells[j].encode()).decode() for j in self._places],
            f"{name}, line {header.line},",
            ", or set --skip if the header is lower down",
        )
        self._spare = sorted({*range(self._width)} - {*self._places})
        first = sample[: 1 + 20_000 // self._width]
        cells = {
            key: [cell for row in first for cell in row.cells[j : j + 1]]
            for key, j in zip(self.keys, self._places, strict=True)
        }
        self._kinds = Kinds(
            name, reading, self._delimiter, cells, is_pipe=is_pipe, is_sheet=is_sheet
        )
        if self._width == 1 and not (is_sheet or reading.delimiter) and is_spaced(header, sample):
            raise ValueError(
                f"{name}, line {self._line}, may be one number, or several parted by spaces. Set "
                "--delimiter to ' ' for several, or to ',' for one."
            )
        if all(is_number(key) for key in self.keys):
            warnings.warn(
                f"The first line of {name} is all numbers, and is read as the names of the "
                "columns. If it is data, add a header above it.",
                stacklevel=2,
            )

    def blocks(self, keys: Sequence[Key], cells: int, *, typed: bool = True) -> Iterator[list[Any]]:
        index = dict(zip(self.keys, self._places, strict=True))
        ending = None
        with closing(self._pieces()) as pieces:
            for chunk in chunks(pieces, self.name, self._delimiter, self._start, self._line):
                places = [*(index[key] for key in keys), *self._spare]
                columns = chunk.columns(self._width, places, self._kinds.missing if typed else ())
                self._refuse_strays(columns[len(keys) :], chunk)
                del columns[len(keys) :]
                if len(columns[0]):
                    ending = chunk
                    yield [
                        self._kinds.typed(text, key, chunk)
                        if typed
                        else pc.utf8_trim_whitespace(text)
                        for text, key in zip(columns, keys, strict=True)
                    ]

        if ending is not None and not self._is_checked:
            chunk = ending
            self._is_checked, last = True, chunk.data.rstrip().rpartition(b"\n")[2]
            if _TOTAL.match(last) and len(_TOTAL.findall(chunk.data)) == 1:
                line = chunk.line + chunk.data.rstrip().count(b"\n")
                self.reading.warn(
                    f"{self.name}, line {line}, looks like a row of totals, but is read as data. "
                    "Remove it if it is one."
                )

    def _header(self, delimiter: str | None) -> Header:
        head, reading = b"", self.reading
        with closing(self._pieces()) as pieces:
            while True:
                piece = next(pieces, None)
                head += piece or b""
                is_enough = (
                    piece is None
                    or head.count(b"\n") > 50 + (reading.skip or 0)
                    or len(head) > LONGEST_RECORD
                )
                if is_enough and (
                    header := find_header(
                        head, self.name, delimiter, reading.skip, final=piece is None
                    )
                ):
                    return header
                if piece is None:
                    raise ValueError(
                        f"{self.name} cannot be read: it is empty, or all its lines are skipped."
                    )
                if len(head) > LONGEST_RECORD:
                    raise too_long(self.name, 1)

    def _refuse_strays(self, spare: Sequence[Any], chunk: Chunk) -> None:
        """Refuse a cell in a column that had neither a name nor a value in the first rows."""
        for column in spare:
            cells = values.cleaned(column, self._kinds.missing)
            if cells.null_count < len(cells):
                row = pc.index(cells.is_valid(), True).as_py()
                raise ValueError(
                    f"{self.name}, line {chunk.line_of(row)}, has {cells[row].as_py()!r} in a "
                    "column with no name. Name the column, or quote any cell that holds "
                    f"{self._delimiter!r}."
                )
