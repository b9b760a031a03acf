"""One delimited file, or worksheet: its columns, and their types."""

import re
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from dualflat._batch import Key, is_number
from dualflat._errors import LateText
from dualflat.data._columns import check_names
from dualflat.data.files import _values as values
from dualflat.data.files._header import Header, find_header, is_spaced
from dualflat.data.files._records import LONGEST_RECORD, Chunk, Record, chunks, composed, too_long
from dualflat.data.files._shard import BOOLEAN, NUMBER, TEXT, Reading, Shard

_TOTAL = re.compile(rb'(?im)^[ ",;|\t]*(?:grand )?(?:totals?|sum)[ ":]*[,;|\t]')
MOST_COLUMNS = 1_000_000
_AS_TEXT = (
    "so the whole column is read as text. If it is numbers, correct the cell or list it with "
    "--missing. If not, say so with --types."
)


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
        self.name, self._pieces, self.reading, self._is_pipe = name, pieces, reading, is_pipe
        self._is_checked = False
        self._missing = values.MISSING if reading.missing is None else ("", *reading.missing)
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
        known = {} if is_sheet else reading.marks.setdefault(self._delimiter, {})
        known.update(self._column_marks(sample[: 1 + 20_000 // self._width]))
        self._marks, found = dict(known), set(known.values())
        self._mark = reading.decimal or (
            found.pop() if len(found) == 1 else "." if self._delimiter == "," else None
        )
        if is_sheet:  # A column's numbers are written with a point, unless its text has commas.
            self._mark = reading.decimal or "."
        elif self._width == 1 and not reading.delimiter and is_spaced(header, sample):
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
                columns = chunk.columns(self._width, places, self._missing if typed else ())
                self._refuse_strays(columns[len(keys) :], chunk)
                del columns[len(keys) :]
                if len(columns[0]):
                    ending = chunk
                    yield [
                        self._typed(text, key, chunk) if typed else pc.utf8_trim_whitespace(text)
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

    def _column_marks(self, sample: list[Record]) -> dict[Key, str]:
        """Return the decimal mark of each column of numbers that shows one."""
        reading, gaps, marks = self.reading, {*self._missing, *values.NOT_A_NUMBER}, {}
        for key, j in zip(self.keys, self._places, strict=True):
            cells = [cell for row in sample for cell in row.cells[j : j + 1] if cell not in gaps]
            if reading.kind(key) != TEXT and (mark := values.decimal_mark(cells)):
                marks[key] = mark
        return {} if reading.decimal else marks

    def _refuse_strays(self, spare: Sequence[Any], chunk: Chunk) -> None:
        """Refuse a cell in a column that had neither a name nor a value in the first rows."""
        for column in spare:
            cells = values.cleaned(column, self._missing)
            if cells.null_count < len(cells):
                row = pc.index(cells.is_valid(), True).as_py()
                raise ValueError(
                    f"{self.name}, line {chunk.line_of(row)}, has {cells[row].as_py()!r} in a "
                    "column with no name. Name the column, or quote any cell that holds "
                    f"{self._delimiter!r}."
                )

    def _typed(self, text: Any, key: Key, chunk: Chunk) -> Any:
        """Convert a column. Its first value settles its kind, until text comes among numbers."""
        reading, kind = self.reading, self.reading.kind(key)
        is_plain = kind in (None, NUMBER) and self._marks.get(key, self._mark) == "."
        if (
            is_plain
            and text.null_count < len(text)
            and (numbers := values.plain_numbers(text)) is not None
        ):
            reading.kinds[key] = NUMBER
            return numbers
        text = values.cleaned(text, self._missing)
        if kind == TEXT or text.null_count == len(text):
            return text if kind == TEXT and text.null_count < len(text) else pa.nulls(len(text))
        rest = text if reading.missing is not None else values.cleaned(text, values.NOT_A_NUMBER)
        if rest.null_count == len(rest):
            reading.unsure.add(key)
            return pa.nulls(len(text))
        for own in [kind] if kind else (NUMBER, BOOLEAN):
            column = self._numbers(rest, key, chunk) if own == NUMBER else values.as_booleans(rest)
            if column is not None:
                reading.kinds[key] = own
                return column
        for row in [pc.index(text, key).as_py()] * (len(self.keys) > 1):
            if row >= 0 and is_number(text[row - 1].as_py() or text[0].as_py() or ""):
                raise ValueError(
                    f"{self.name}, line {chunk.line_of(row)}, repeats the header. Remove it, or "
                    f"give the parts as separate files."
                )
        if kind is None:
            return self._first_text(text, key, chunk)
        raise self._late_text(rest, key, kind, chunk)

    def _first_text(self, text: Any, key: Key, chunk: Chunk) -> Any:
        """Settle a column as text. Start again if other rows may have been read otherwise."""
        reading, caution = self.reading, ""
        reading.kinds[key] = TEXT
        if (row := values.spoiler(text)) is not None:
            caution = f"{self._cell(text, row, key, chunk)}, {_AS_TEXT}"
            caution += " If that line is the header, set --skip." * (chunk.line_of(row) < 30)
        if key in reading.unsure or reading.cautions is not None:
            message = (
                f"{self.name} has text in column {key!r} from about line {chunk.line} on, but the "
                f"rows before seemed to have no value there. Set --types {key}=text."
            )
            raise ValueError(message) if self._is_pipe else LateText(message, key, caution)
        if caution:
            reading.warn(caution)
        return text

    def _numbers(self, text: Any, key: Key, chunk: Chunk) -> Any:
        mark = self._marks.get(key, self._mark)
        if mark is None and (row := pc.index(marked := values.has_marks(text), True).as_py()) >= 0:
            cells = text.filter(marked).to_pylist()
            mark = values.decimal_mark(cells) or (
                "." if self._delimiter != ";" and "," not in "".join(cells) else None
            )
            if mark is None and any(values.as_numbers(text, own) is not None for own in ".,"):
                raise ValueError(
                    f"{self.name}, line {chunk.line_of(row)}, has {cells[0]!r} in column {key!r}, "
                    "which may be a decimal or thousands. Give the decimal mark with --decimal."
                )
            self._mark = mark
        numbers = values.as_numbers(text, mark or ".")
        if numbers is None and mark and key not in self.reading.kinds and not self.reading.decimal:
            other = ",."[mark == ","]
            if (numbers := values.as_numbers(text, other)) is not None:
                self._marks[key] = other
        return numbers

    def _late_text(self, text: Any, key: Key, kind: str, chunk: Chunk) -> ValueError:
        mark, low, high = self._marks.get(key, self._mark) or ".", 0, len(text)
        while high - low > 1:  # Bisect for the first cell that fails.
            middle = (low + high) // 2
            part = text[low:middle]
            is_fine = (
                values.as_numbers(part, mark) if kind == NUMBER else values.as_booleans(part)
            ) is not None
            low, high = (middle, high) if is_fine else (low, middle)
        place = self._cell(text, low, key, chunk)
        if kind == NUMBER and values.has_marks(text[low : low + 1])[0].as_py():
            return ValueError(
                f"{place}, but the decimal mark was taken as {mark!r}. Correct the cell, or set "
                f"--decimal."
            )
        remedy = "Correct the cell, or list it with --missing"
        if key in self.reading.declared:
            return ValueError(f"{place}, which is to hold {kind}s. {remedy}.")
        message = f"{place}, but the rows above are {kind}s. {remedy}, or set --types {key}=text."
        if self._is_pipe:
            return ValueError(message)
        self.reading.kinds[key] = TEXT
        return LateText(message, key, f"{place}, {_AS_TEXT}")

    def _cell(self, text: Any, row: int, key: Key, chunk: Chunk) -> str:
        return (
            f"{self.name}, line {chunk.line_of(row)}, has {text[row].as_py()!r} in column {key!r}"
        )
