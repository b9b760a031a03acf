"""Finding a text file's delimiter and header from its first lines."""

import itertools
import re
from contextlib import suppress
from typing import NamedTuple

from dualflat.data.files._records import Chunk, Record
from dualflat.data.files._values import MISSING, NOT_A_NUMBER, SPACES

_DELIMITERS = "\t;|,"  # In a tie the comma comes last, since it also stands inside cells.
_SAMPLE = 500  # Records.
_NUMBER = re.compile(rf"[-+−]?[\d.,{SPACES}]*\d([eE][-+]?\d+)?")


class Header(NamedTuple):
    delimiter: str
    record: Record
    sample: list[Record]  # The rows below it.


def find_header(
    head: bytes, name: str, delimiter: str | None, skip: int | None, *, final: bool
) -> Header | None:
    """Return the reading under which the rows are most regular, or None if there is no header."""
    if hint := re.match(rb'"?sep=(.)"?\n', head):  # Excel's own note.
        delimiter, skip = (
            delimiter or hint[1].decode("latin-1"),
            max(skip or 0, 1) if skip is not None else None,
        )
    start = 0
    for _ in range(skip or 0):  # Lines that are skipped on request may hold anything.
        start = head.find(b"\n", start) + 1 or len(head)
    readings = []
    for own in delimiter or _DELIMITERS:
        records, chunk = [], Chunk(head[start:], name, own, 1 + (skip or 0))
        with suppress(ValueError):  # A fault is reported when its line is read.
            for record in itertools.islice(chunk.records(final=final), _SAMPLE):
                records.append(record._replace(end=record.end + start))
        if rows := [record for record in records if any(record.cells)]:
            first = (
                0 if skip is not None else _first_of_table(rows, int(bool(hint) and len(rows) > 1))
            )
            readings.append(Header(own, rows[first], rows[first + 1 :]))
    if not readings:
        list(Chunk(head[start:], name, delimiter or ",", 1 + (skip or 0)).records(final=final))
    return max(readings, key=_merit, default=None)


def _merit(header: Header) -> tuple[bool, bool, float, int]:
    names, rows = header.record.cells, header.sample
    regular = sum(len(row.cells) == len(names) for row in rows) / len(rows) if rows else 1.0
    is_data = all(names) and _is_numbers(names) and header.record.line == 2
    return (
        not is_data,
        len(names) > 1 and (regular > 0 or header.record.line == 1),
        regular,
        -header.record.line,
    )


def _first_of_table(rows: list[Record], first: int) -> int:
    """Pass over titles and notes. In doubt a line is kept, since a wrong header loses a row."""
    body = [row.cells for row in rows[max(2 * len(rows) // 3, min(first + 1, len(rows) - 1)) :]]
    columns = [
        [c for c in own if c not in MISSING] for own in itertools.zip_longest(*body, fillvalue="")
    ]
    filled, width = (
        sum(map(bool, columns)),
        max((j + 1 for j, own in enumerate(columns) if own), default=1),
    )
    numeric = [j for j, own in enumerate(columns) if own and _is_numbers(own)]
    for row, below in itertools.pairwise(rows[first:30]):
        used, is_short = sum(map(bool, row.cells)), len(row.cells) < width
        is_marked = below.line > row.line + 1 or row.cells[0].startswith("#")
        is_title = used == 1 and (filled > 2 or (is_short and (is_marked or bool(numeric))))
        # With words where numbers belong, and no fewer than here, the next line can be the header.
        if _words(below, numeric) >= (1 if is_short else max(_words(row, numeric), 1)):
            is_title |= is_marked or is_short or used < sum(map(bool, below.cells))
        if not (is_title or (is_short and is_marked)):
            break
        first += 1
    return first


def is_spaced(header: Record, rows: list[Record]) -> bool:
    """Say whether a file of one column looks like several columns of numbers, parted by spaces."""
    count, parts = len(header.cells[0].split()), [row.cells[0].split(" ") for row in rows]
    return count > 1 and bool(rows) and all(len(own) == count and _is_numbers(own) for own in parts)


def _words(row: Record, columns: list[int]) -> int:
    cells = [cell for j in columns for cell in row.cells[j : j + 1]]
    return sum(
        any(map(str.isalpha, cell)) and not _is_numbers([cell])
        for cell in cells
        if cell not in (*MISSING, *NOT_A_NUMBER)
    )


def _is_numbers(cells: list[str]) -> bool:
    return all(_NUMBER.fullmatch(cell) for cell in cells if cell)
