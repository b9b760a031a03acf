"""Settling whether each column of a text file is numbers, booleans or text, and converting it."""

from collections.abc import Mapping
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from dualflat._batch import Key, is_number
from dualflat._errors import LateText
from dualflat.data.files import _values as values
from dualflat.data.files._records import Chunk
from dualflat.data.files._shard import BOOLEAN, NUMBER, TEXT, Reading

_AS_TEXT = (
    "so the whole column is read as text. If it is numbers, correct the cell or list it with "
    "--missing. If not, say so with --types."
)


class Kinds:
    """`first` has the first cells of each column, which may show its decimal mark."""

    def __init__(
        self,
        name: str,
        reading: Reading,
        delimiter: str,
        first: Mapping[Key, list[str]],
        *,
        is_pipe: bool,
        is_sheet: bool,
    ) -> None:
        self.name, self.reading, self._delimiter = name, reading, delimiter
        self._width, self._is_pipe = len(first), is_pipe
        self.missing = values.MISSING if reading.missing is None else ("", *reading.missing)
        known = {} if is_sheet else reading.marks.setdefault(self._delimiter, {})
        known.update(self._column_marks(first))
        self._marks, found = dict(known), set(known.values())
        self._mark = reading.decimal or (
            found.pop() if len(found) == 1 else "." if self._delimiter == "," else None
        )
        if is_sheet:  # A column's numbers are written with a point, unless its text has commas.
            self._mark = reading.decimal or "."

    def typed(self, text: Any, key: Key, chunk: Chunk) -> Any:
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
        text = values.cleaned(text, self.missing)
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
        for row in [pc.index(text, key).as_py()] * (self._width > 1):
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

    def _column_marks(self, first: Mapping[Key, list[str]]) -> dict[Key, str]:
        """Return the decimal mark of each column of numbers that shows one."""
        reading, gaps, marks = self.reading, {*self.missing, *values.NOT_A_NUMBER}, {}
        for key, column in first.items():
            cells = [cell for cell in column if cell not in gaps]
            if reading.kind(key) != TEXT and (mark := values.decimal_mark(cells)):
                marks[key] = mark
        return {} if reading.decimal else marks
