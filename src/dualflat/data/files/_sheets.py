"""A worksheet as pieces of CSV."""

import csv
import io
import itertools
import warnings
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from typing import Any

from dualflat.data.files._values import decimal_mark


def sheet_pieces(path: str, sheet: str | None, decimal: str | None) -> Iterator[bytes]:
    """Write a worksheet as CSV, so that titles and empty rows are dealt with in one way."""
    try:
        import openpyxl
    except ImportError:
        raise ValueError(
            f"{path} is .xlsx or a zip archive. For .xlsx: pip install openpyxl"
        ) from None
    with open(path, "rb") as file:
        try:
            with warnings.catch_warnings(action="ignore"):  # Of styles, which do not matter here.
                book = openpyxl.load_workbook(file, read_only=True, data_only=True)
            filled = [
                own.title
                for own in book.worksheets
                if any(
                    any(cell is not None for cell in row)
                    for row in own.iter_rows(max_row=100, values_only=True)
                )
            ]
            if sheet not in filled and (sheet is not None or len(filled) != 1):
                raise ValueError(f"{path} has the sheets {filled}. Choose one with --sheet.")
            page = book[sheet or filled[0]]
            page.reset_dimensions()  # Some programs record them wrongly.
            rows, width, commas = page.iter_rows(values_only=True), 0, set[int]()
            while block := list(itertools.islice(rows, 10_000)):
                width, text = width or max(map(len, block)), io.StringIO()
                commas.update(
                    range(width) if decimal == "," else () if decimal else _comma_columns(block)
                )
                if commas:
                    block = [[_written(c, j in commas) for j, c in enumerate(row)] for row in block]
                csv.writer(text, lineterminator="\n").writerows(
                    [*row, *[None] * (width - len(row))] for row in block
                )
                yield text.getvalue().encode()
        except (zipfile.BadZipFile, KeyError, SyntaxError, zlib.error, OSError) as error:
            raise ValueError(
                f"{path} cannot be read as .xlsx: {error}. Save it again, or unzip an archive."
            ) from None


def _comma_columns(rows: Sequence[Sequence[Any]]) -> Iterator[int]:
    """Yield the columns in which numbers that were typed as text have decimal commas."""
    for j, column in enumerate(itertools.zip_longest(*rows)):
        marks = {
            decimal_mark([cell.strip()]) for cell in column if type(cell) is str and "," in cell
        }
        if marks - {None} == {","}:
            yield j


def _written(cell: Any, has_comma: bool) -> Any:
    """Give a true number the mark under which its column will be read."""
    return repr(cell).replace(".", ",") if has_comma and isinstance(cell, float) else cell
