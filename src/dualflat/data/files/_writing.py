"""Arrow tables, one after another, as a CSV, TSV or Parquet file."""

import csv
import gzip
import io
import itertools
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from dualflat._replacing import replacing

_FORMULA = r"^(\s*[=+\-@]|[\t\r])"
_NUMBER = r"^\s*[-+]([0-9.,]+([eE][-+]?[0-9]+)?)?$"


def check_format(path: Path | None) -> None:
    if path is not None and path.suffix.lower() in (
        ".xlsx",
        ".xls",
        ".json",
        ".bz2",
        ".xz",
        ".zip",
    ):
        raise ValueError(f"{path} cannot be written. End its name in .csv, .tsv, .gz or .parquet.")


def write_tables(tables: Iterator[Any], path: Path | None) -> None:
    """Write in the format that the name suggests, or as CSV to standard output."""
    if path is None or str(path) == "-":
        _write_text(tables, sys.stdout.buffer, ",")
        sys.stdout.buffer.flush()
        return
    endings = [suffix.lower() for suffix in path.suffixes[-2:]]
    with replacing(path) as scratch, scratch.open("wb") as file:
        delimiter = "\t" if ".tsv" in endings else ","
        if endings[-1:] in ([".parquet"], [".pq"]):
            first = next(tables)
            with pyarrow.parquet.ParquetWriter(file, first.schema) as writer:
                for table in itertools.chain([first], tables):
                    writer.write_table(table)
        elif endings[-1:] == [".gz"]:
            with gzip.GzipFile(path.stem, "wb", 6, file) as packed:
                _write_text(tables, packed, delimiter)  # type: ignore[arg-type]
        else:
            _write_text(tables, file, delimiter)


def _write_text(tables: Iterator[Any], file: IO[bytes], delimiter: str) -> None:
    options = pyarrow.csv.WriteOptions(include_header=False, delimiter=delimiter)
    for count, table in enumerate(tables):
        if not count:
            header, names = io.StringIO(), _inert(pa.array(table.column_names)).to_pylist()
            csv.writer(header, delimiter=delimiter, lineterminator="\n").writerow(names)
            file.write(header.getvalue().encode())
        text = pa.BufferOutputStream()
        try:
            pyarrow.csv.write_csv(pa.table(list(map(_inert, table.columns)), names), text, options)
        except pa.ArrowException as error:
            raise ValueError(
                f"A column cannot be written as text: {error}. Use .parquet."
            ) from None
        file.write(text.getvalue())


def _inert(column: Any) -> Any:
    """Put an apostrophe before any text that a spreadsheet would take for a formula."""
    if pa.types.is_primitive(column.type) or pa.types.is_decimal(column.type):
        return column
    text = column.cast(pa.string())
    is_formula = pc.and_not(*(pc.match_substring_regex(text, own) for own in (_FORMULA, _NUMBER)))
    return pc.if_else(is_formula, pc.utf8_replace_slice(text, 0, 0, "'"), text)
