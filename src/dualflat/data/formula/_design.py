"""The design matrix: a batch's columns as the numbers that coefficients multiply.

It comes in two parts. Numbers are dense. Categories, and the columns of sparse input that are
mostly zero, are sparse. A level that comes late adds columns at the end, and moves none.
"""

import copy
import itertools
import math
import re
from collections.abc import Collection, Sequence
from typing import Any, NoReturn

import numpy as np
from scipy import sparse

from dualflat._batch import Batch, Key, Levels, is_number
from dualflat._types import Indices
from dualflat.data.formula._cells import Cells
from dualflat.data.formula._functions import Basis, Labels
from dualflat.data.formula._terms import Block, Terms, feature_name

MOST_COLUMNS = 10_000  # The information matrix then takes 800 MB.


class Plain:
    """The columns of a numeric matrix, as they are."""

    def __init__(self, keys: Sequence[Key], first: Batch) -> None:
        _refuse_too_many(len(keys), "Choose fewer with columns=, or reduce them first")
        self.names = tuple(map(feature_name, keys))
        self._dense, self._rest = np.arange(len(keys)), np.arange(0)
        if sparse.issparse(first.values):
            head: Any = first.values[:1000, : len(keys)]
            full = 2 * head.count_nonzero(axis=0) > head.shape[0]
            self._dense, self._rest = np.flatnonzero(full), np.flatnonzero(~full)
        self.order: Indices = np.argsort(np.concatenate([self._dense, self._rest]))
        """For each name, the place of its column."""

    def suspects(self, categories: Collection[Key]) -> list[tuple[str, str]]:
        return []

    def grown(self, cells: Cells) -> "Plain":
        return self

    def matrix(self, cells: Cells) -> tuple[Any, Any]:
        """Return the dense part and the sparse part, which may be None."""
        need = "the model takes numbers there. Correct the value"
        x: Any = cells.batch.columns(range(len(self.names))).numbers(need)
        if not self._rest.size:
            return x.toarray() if sparse.issparse(x) else x, None
        x = sparse.csr_array(x, dtype=np.float64)
        return x[:, self._dense].toarray(), x[:, self._rest] if self._dense.size else x


class Coded:
    """The columns of some terms, with the levels of each category in their order of arrival."""

    def __init__(self, terms: Terms, first: Cells) -> None:
        values = [first.factor(factor) for factor in terms.factors]
        self._factors = terms.factors
        self._fields = [value.fields if isinstance(value, Basis) else None for value in values]
        self._levels = {j: _first_levels(v) for j, v in enumerate(values) if isinstance(v, Labels)}
        self._declared = {j for j in self._levels if values[j].declared}
        self._baselines = {j: self._baseline(j, values[j]) for j in self._levels}
        spans = [isinstance(v, Labels) or getattr(v, "spans_constant", False) for v in values]
        self._blocks = terms.blocks(spans)
        self._places: dict[tuple[int, tuple[int, ...]], int] = {}
        self._lay_out()

    def grown(self, cells: Cells) -> "Coded":
        """Return the design with any new levels added. This one is left as it is."""
        levels = dict(self._levels)
        for j in set(levels) - self._declared:
            new = set(self._value(j, cells).present()) - set(levels[j])
            levels[j] += tuple(sorted(new))
        if levels == self._levels:
            return self
        grown = copy.copy(self)
        grown._levels, grown._places = levels, dict(self._places)
        grown._lay_out()
        return grown

    def suspects(self, categories: Collection[Key]) -> list[tuple[str, str]]:
        """Name the text columns that were hardly meant as categories, each with the reason."""
        found = []
        for j, levels in self._levels.items():
            factor = self._factors[j]
            if factor.function or len(levels) < 6 or next(factor.columns) in categories:
                continue
            words = [level for level in levels if not is_number(level)]
            if all(re.match(r"\d{4}-\d\d-\d\d", str(level)) for level in levels):
                found.append((factor.text, "dates"))
            elif 0 < len(words) <= len(levels) / 5:
                found.append((factor.text, f"the text {words[0]!r} among its numbers"))
        return found

    @property
    def is_sorted(self) -> bool:
        """Whether each baseline that was not asked for is the first of its levels."""
        return all(
            own[0] == min(own)
            for j, own in self._levels.items()
            if j not in self._declared and self._baselines[j] is None
        )

    def sorted(self) -> "Coded":
        """Return the design with the first level in sorted order as each baseline."""
        design = copy.copy(self)
        design._levels = {
            j: tuple(own[code] for code in self._shown(j)) for j, own in self._levels.items()
        }
        design._places = {}
        design._lay_out()
        return design

    def matrix(self, cells: Cells) -> tuple[Any, Any]:
        """Return the dense part and the sparse part, which may be None."""
        rows = len(cells.batch)
        values = [self._value(j, cells) for j in range(len(self._factors))]
        codes = {j: self._codes(j, values[j], cells) for j in self._levels}
        dense, places, entries = [], [], []
        for b, block in enumerate(self._blocks):
            categories = [j for j, _ in block if j in codes]
            for fields in itertools.product(*self._choices(block, numeric=True)[::-1]):
                chosen = dict(
                    zip((j for j, _ in block if j not in codes), fields[::-1], strict=True)
                )
                parts = [
                    values[j].values[:, f] if self._fields[j] else values[j]
                    for j, f in chosen.items()
                ]
                with np.errstate(over="ignore"):
                    column = math.prod(parts[1:], start=parts[0]) if parts else np.ones(rows)
                if len(parts) > 1:
                    cells.finite(column, ":".join(self._factors[j].text for j, _ in block))
                if categories:
                    places.append(
                        self._tables[b][tuple(codes.get(j, chosen.get(j)) for j, _ in block)]
                    )
                    entries.append(column)
                else:
                    dense.append(column)
        numbers = np.array(dense).T if dense else np.empty((rows, 0))
        if not self._places:
            return numbers, None
        place, entry = np.column_stack(places), np.column_stack(entries)
        kept = place >= 0
        ends = np.append(0, np.cumsum(kept.sum(axis=1))).astype(np.int32)
        return numbers, sparse.csr_array(
            (entry[kept], place[kept], ends), (rows, len(self._places))
        )

    def _value(self, j: int, cells: Cells) -> Any:
        value, known = cells.factor(self._factors[j]), self._levels.get(j)
        is_text = isinstance(value, Labels) and isinstance(value.levels[0], str)
        if is_text != (known is not None and isinstance(known[0], str)):
            now, before = ("text", "numbers") if is_text else ("numbers", "text")
            cells.refuse(
                0,
                f"has {now} for {self._factors[j].text}, but the model has {before}. Use one type.",
            )
        return cells.factor(self._factors[j], is_category=known is not None)

    def _codes(self, j: int, labels: Labels, cells: Cells) -> Indices:
        index = {level: code for code, level in enumerate(self._levels[j])}
        codes = np.array([index.get(level, -1) for level in labels.levels], np.intp)[labels.codes]
        if codes.min() < 0:
            row = int(codes.argmin())
            cells.refuse(
                row,
                f"has the level {labels.levels[labels.codes[row]]!r} of {self._factors[j].text}, "
                "which the model does not know. Leave the row out, or fit on rows that have it.",
            )
        return codes

    def _baseline(self, j: int, labels: Labels) -> Any:
        if labels.baseline is not None and labels.baseline not in self._levels[j]:
            self._refuse_baseline(j, labels.baseline)
        return labels.baseline

    def _refuse_baseline(self, j: int, baseline: Any) -> NoReturn:
        raise ValueError(
            f"The baseline {baseline!r} of {self._factors[j].text} is not among its first levels, "
            f"{list(self._levels[j][:20])}. Check its spelling, or list them all with levels=[…]."
        )

    def _shown(self, j: int) -> list[int]:
        """Return the codes of a category's levels, in the order of the report."""
        codes = list(range(len(self._levels[j])))
        return codes if j in self._declared else sorted(codes, key=self._levels[j].__getitem__)

    def _choices(self, block: Block, *, numeric: bool = False) -> list[Sequence[int]]:
        """Return the levels or fields that have a column, for each factor or each numeric one."""
        choices: list[Sequence[int]] = []
        for j, reduced in block:
            if j not in self._levels:
                choices.append(range(int(reduced), len(self._fields[j] or [None])))
            elif not numeric:
                baseline = self._baselines[j]
                first = 0 if baseline is None else self._levels[j].index(baseline)
                choices.append([code for code in self._shown(j) if code != first or not reduced])
        return choices

    def _lay_out(self) -> None:
        choices = [self._choices(block) for block in self._blocks]
        sizes = [math.prod(map(len, own)) for own in choices]
        widest = max(zip(sizes, self._blocks, strict=True), default=(0, ()))[1]
        term = ":".join(self._factors[j].text for j, _ in widest)
        _refuse_too_many(sum(sizes), f"Leave out {term}, or merge its rare levels")
        is_coded = [any(j in self._levels for j, _ in block) for block in self._blocks]
        dense = sum(size for size, coded in zip(sizes, is_coded, strict=True) if not coded)
        names, order, numbers = [], [], itertools.count()
        self._tables: dict[int, Any] = {}
        for b, block in enumerate(self._blocks):
            shape = [len(self._levels.get(j) or self._fields[j] or [None]) for j, _ in block]
            self._tables[b] = np.full(shape, -1, np.int32)
            for backwards in itertools.product(*choices[b][::-1]):  # The first varies fastest.
                cell = backwards[::-1]
                names.append(
                    ":".join(self._name(*part, c) for part, c in zip(block, cell, strict=True))
                )
                if is_coded[b]:
                    self._tables[b][cell] = self._places.setdefault((b, cell), len(self._places))
                order.append(dense + self._places[b, cell] if is_coded[b] else next(numbers))
        self.names, self.order = tuple(names), np.array(order, np.intp)

    def _name(self, j: int, reduced: bool, choice: int) -> str:
        text, fields = self._factors[j].text, self._fields[j]
        if j in self._levels:
            return f"{text}[{'T.' * reduced}{self._levels[j][choice]}]"
        return f"{text}[{fields[choice]}]" if fields else text


def _first_levels(labels: Labels) -> Levels:
    return labels.declared or tuple(sorted(labels.present()))


def _refuse_too_many(columns: int, remedy: str) -> None:
    if columns > MOST_COLUMNS:
        raise ValueError(
            f"The model would have {columns:,} coefficients, but the limit is {MOST_COLUMNS:,}, "
            f"as memory grows with their square. {remedy}."
        )
