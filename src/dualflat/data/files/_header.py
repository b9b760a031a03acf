"""Finding a text file's delimiter and header from its first lines."""

import itertools
import re
from collections import Counter
from contextlib import suppress
from typing import NamedTuple

from dualflat.data.files._records import Chunk, Record

_DELIMITERS = "\t;|,"  # In a tie the comma comes last, since it also stands inside cells.
_SAMPLE = 500  # Records.
_NUMBER = re.compile(r"[-+]?[\d., ]*\d([eE][-+]?\d+)?")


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
            first = 0 if skip is not None else _first_of_table(rows, bool(hint))
            readings.append(Header(own, rows[first], rows[first + 1 :]))
    if not readings:
        list(Chunk(head[start:], name, delimiter or ",", 1 + (skip or 0)).records(final=final))
    return max(readings, key=_merit, default=None)


def _merit(header: Header) -> tuple[bool, bool, float, int]:
    names, rows = header.record.cells, header.sample
    regular = sum(len(row.cells) == len(names) for row in rows) / len(rows) if rows else 1.0
    is_data = _is_numbers(names) and header.record.line > 1
    return (
        not is_data,
        len(names) > 1 and (regular > 0 or header.record.line == 1),
        regular,
        -header.record.line,
    )


def _first_of_table(rows: list[Record], has_hint: bool) -> int:
    """Pass over titles and notes: lines with one cell, and short ones before a blank line."""
    width = Counter(len(row.cells) for row in rows[len(rows) // 2 :]).most_common(1)[0][0]
    filled = max(sum(map(bool, row.cells)) for row in rows[len(rows) // 2 :])
    first = int(has_hint and len(rows) > 1)
    for i, (row, below) in enumerate(itertools.pairwise(rows[:30])):
        used, is_apart = sum(map(bool, row.cells)), below.line > row.line + 1
        is_note = row.cells[0].startswith("#") and (
            len(row.cells) != width or used < filled or width == 1
        )
        is_title = used == 1 < filled and bool(row.cells[0] or filled > 2)
        is_lead = width == 1 and not _is_numbers(row.cells)
        if not (
            is_note or is_title or is_lead or len(row.cells) < width or (is_apart and used < filled)
        ):
            break
        is_sure = (
            is_note
            or is_title
            or (is_apart and i < 10)
            or not any(map(_NUMBER.fullmatch, below.cells))
        )
        if is_sure and not _is_numbers(below.cells) and (width > 1 or is_note or is_apart):
            first = i + 1
    return first


def _is_numbers(cells: list[str]) -> bool:
    return all(_NUMBER.fullmatch(cell) for cell in cells if cell)
