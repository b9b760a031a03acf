"""A model's first look at its input: its columns, and the family of each."""

from collections.abc import Mapping
from typing import Any

from dualflat.data._layout import Layout
from dualflat.data._source import Source
from dualflat.data._tables import open_table
from dualflat.families._names import as_family
from dualflat.models._parts import Part, mapped_columns, parts_of


def open_parts(
    X: Any, family: Any, columns: Any, sample_weight: Any
) -> tuple[Source, Layout, tuple[Part, ...]]:
    """Open X, choose its columns, and resolve `family` on them."""
    single = not isinstance(family, Mapping)
    table = open_table(X, row_width=as_family(family)._row_width() if single else None)
    if isinstance(family, Mapping) and columns is None:
        named = {key for group in mapped_columns(family, table.keys) for key in group}
        columns = [key for key in table.keys if key in named]
    source = Source.choose(table, columns, sample_weight)
    return source, Layout(source.keys, table.keys), parts_of(family, source.keys, table.keys)
