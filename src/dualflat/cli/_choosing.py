"""What a command settles from the rows before it fits: its columns, and their families."""

import warnings
from typing import Any

from dualflat._batch import Key
from dualflat.data._columns import locate
from dualflat.data._input import open_table, until_typed
from dualflat.data._source import Source
from dualflat.families._names import as_family
from dualflat.models._auto import IDENTIFIER, Profile, infer, profile
from dualflat.models._opening import left_out_notes


def numeric_columns(files: Any, sample_weight: str | None) -> list[Any]:
    """Return the columns whose first rows are numbers, other than identifiers."""
    first = next(Source.choose(open_table(files), None, sample_weight).batches())
    reasons: dict[str, list[Key]] = {"text": [], IDENTIFIER: []}
    for j, key in enumerate(first.keys):
        (own := Profile(key)).add(first, j, quick=True)
        if own.text or own.reason_to_skip() == IDENTIFIER:
            reasons["text" if own.text else IDENTIFIER].append(key)
    for reason, keys in reasons.items():
        if keys:
            warnings.warn(f"Left out as {reason}: {', '.join(map(repr, keys))}.", stacklevel=1)
    return [key for key in first.keys if not any(key in keys for keys in reasons.values())]


def families(
    files: Any, family: str | None, columns: list[str] | None, sample_weight: str | None
) -> dict[str, Any]:
    """Return a model's `family` and `columns`. After COLUMN=FAMILY,… the rest are automatic."""
    if family is None or "=" not in family:
        return {"family": family, "columns": columns}
    table, pairs = open_table(files), [entry.rpartition("=") for entry in family.split(",")]
    places = locate(table.keys, [column.strip() for column, _, _ in pairs])
    given = {table.keys[j]: as_family(pair[2]) for j, pair in zip(places, pairs, strict=True)}
    rest = [key for key in Source.choose(table, columns, sample_weight).keys if key not in given]
    if rest:
        source = Source.choose(table, rest, sample_weight)
        found, left_out = infer(until_typed(lambda: profile(source, quick=True)), needed=False)
        given |= found
        for note in left_out_notes(left_out):
            warnings.warn(note, stacklevel=1)
    return {"family": given}
