"""Columns of text as numbers, booleans or labels."""

import re
from collections.abc import Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

MISSING = (
    "",
    "NA",
    "N/A",
    "n/a",
    "N.A.",
    "n.a.",
    "NaN",
    "nan",
    "NULL",
    "null",
    "#N/A",
    "<NA>",
    "\\N",
    ".",
    "-",
    "--",
    "–",
    "—",
    "?",
)
NOT_A_NUMBER = (
    "None",
    "none",
    "na",
    "Null",
    "nil",
    "missing",
    "#DIV/0!",
    "#VALUE!",
    "#NUM!",
    "#REF!",
    "#NAME?",
    "#NULL!",
)
"""These are missing among numbers and booleans, but may well be labels."""

SPACES = " \u00a0\u202f\u2009'’"


def _shape(mark: str) -> str:
    group = "[" + SPACES + ",."[mark == ","] + "]"
    whole = rf"(?:[1-9]\d{{0,2}}(?:{group}\d{{2,3}})*{group}\d{{3}}|\d*)"
    return rf"^[-+−]?{whole}(?:[{mark}]\d*)?(?:[eE][-+]?\d+)?$"


_SHAPES = {mark: re.compile(_shape(mark), re.ASCII) for mark in ".,"}


def decimal_mark(cells: Sequence[str]) -> str | None:
    """Return the one mark under which all the cells are numbers, if there is just one."""
    fits = [mark for mark, shape in _SHAPES.items() if all(map(shape.match, cells))]
    return fits[0] if len(fits) == 1 else None


def has_marks(text: Any) -> Any:
    """Flag the cells that are numbers with a point or a comma, in one reading or the other."""
    return pc.and_(_are_numbers(text), pc.match_substring_regex(text, "[.,]"))


def _are_numbers(text: Any) -> Any:
    return pc.or_(*(pc.match_substring_regex(text, _shape(mark)) for mark in ".,"))


def cleaned(text: Any, missing: Sequence[str]) -> Any:
    """Remove the padding, and mark what is missing."""
    text = pc.utf8_trim_whitespace(text)
    return pc.if_else(pc.is_in(text, pa.array(missing, pa.string())), None, text)


def plain_numbers(text: Any) -> Any:
    """Return numbers as Python writes them, or None. Hexadecimal is text."""
    try:
        return text.cast(pa.float64())
    except pa.ArrowInvalid:
        return None


def as_numbers(text: Any, mark: str) -> Any:
    """Return cleaned text as numbers with this decimal mark and any grouping, or None."""
    is_shaped = pc.match_substring_regex(text, _shape(mark))
    if pc.any(pc.and_not(pc.match_substring_regex(text, r"\d"), is_shaped)).as_py():
        return None
    bare = pc.replace_substring_regex(text, "[" + SPACES + ",."[mark == ","] + "]", "")
    return plain_numbers(pc.replace_substring(pc.replace_substring(bare, mark, "."), "−", "-"))


def spoiler(text: Any) -> int | None:
    """Return the row of a cell that keeps a column from being numbers, if it mostly is."""
    head = text[:10_000]
    bare = pc.replace_substring_regex(head, r"[$€£] ?| ?(%|[$€£]|[a-zµ°]{1,3})$", "")
    is_amount = pc.and_(_are_numbers(bare), pc.match_substring_regex(bare, r"\d"))
    if pc.count_distinct(head.filter(is_amount)).as_py() < 6 or pc.mean(is_amount).as_py() < 0.8:
        return None
    row = pc.index(_are_numbers(head), False).as_py()
    return None if row < 0 else int(row)


def as_booleans(text: Any) -> Any:
    lower = pc.ascii_lower(text)
    is_known = pc.all(pc.is_in(lower.drop_null(), pa.array(["true", "false"]))).as_py()
    return None if is_known is False else pc.equal(lower, "true")
