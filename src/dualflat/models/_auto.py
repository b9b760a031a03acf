"""`family="auto"`: what each column looks like, and the family that follows."""

import re
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from dualflat._batch import Batch, Key
from dualflat.data._source import Source, require_weight
from dualflat.families._categorical import Categorical
from dualflat.families._gaussian import Gaussian

MOST_WHOLE_LEVELS = 10
IDENTIFIER = "an identifier"
_MOST_TEXT_LEVELS = 1000
_EVIDENCE_ROWS = 20  # With fewer rows, all being different is no sign of an identifier.
_ID_NAME = re.compile(r"^(|unnamed: \d+|index|(.*[ _.-])?id)$", re.IGNORECASE)


@dataclass
class Profile:
    """What one pass shows of a column. `levels` stops growing once it is too many to matter."""

    key: Key
    rows: int = 0
    repeated: float = 0.0  # The rows that weights add.
    text: bool = False
    whole: bool = True
    repeats: bool = False
    low: float = np.inf
    high: float = -np.inf
    levels: set[Any] = field(default_factory=set)

    def add(self, batch: Batch, column: int, *, quick: bool = False) -> None:
        """Read a batch. If `quick`, stop once the column is known to be real."""
        if self.low < self.high and not self.whole and quick:
            return
        if quick and len(batch) > 1000:  # A few rows settle most real columns.
            probe = Profile(self.key)
            probe.add(batch.rows(0, 1000), column)
            if probe.low < probe.high and not probe.whole:
                self.add(batch.rows(0, 1000), column)
                return
        x = np.asarray(batch.values[:, column], dtype=np.float64)
        x = x[~np.isnan(x) if batch.weights is None else ~np.isnan(x) & (batch.weights > 0)]
        if not len(x):
            return
        labels = batch.levels.get(column)
        self.repeated += float(np.maximum(batch.repeats - 1, 0).sum())
        self.rows += len(x)
        self.text |= labels is not None and isinstance(labels[0], str)
        self.whole = self.whole and bool((x == np.floor(x)).all())
        self.low, self.high = min(self.low, x.min()), max(self.high, x.max())
        if len(self.levels) <= (_MOST_TEXT_LEVELS if self.text else MOST_WHOLE_LEVELS):
            found = np.unique(x if self.whole else x[:_EVIDENCE_ROWS])
            known = len(self.levels)
            self.levels |= {labels[int(v)] for v in found} if labels else set(found.tolist())
            self.repeats |= self.whole and len(self.levels) < known + len(x)

    def merged(self, other: "Profile") -> "Profile":
        """Return the profile of both sets of rows."""
        whole, levels = self.whole and other.whole, self.levels | other.levels
        is_full = len(self.levels) > _MOST_TEXT_LEVELS
        return Profile(
            self.key,
            self.rows + other.rows,
            self.repeated + other.repeated,
            self.text or other.text,
            whole,
            self.repeats or other.repeats or (whole and bool(self.levels & other.levels)),
            min(self.low, other.low),
            max(self.high, other.high),
            self.levels if is_full else levels,
        )

    def reason_to_skip(self) -> str | None:
        """Say why the column describes nothing about its rows, if that is so."""
        if self.rows == 0:
            return "empty"
        if len(self.levels) == 1 if self.text else self.low == self.high:
            return "constant"
        if self.rows < _EVIDENCE_ROWS:
            return None
        if self.text:
            crowded = len(self.levels) > min((self.rows + self.repeated) / 2, _MOST_TEXT_LEVELS)
            return "an identifier, or free text" if crowded else None
        counts_rows = self.high - self.low + 1 == self.rows
        named = isinstance(self.key, str) and _ID_NAME.match(self.key)
        if self.whole and not (self.repeats or self.repeated) and (counts_rows or named):
            return IDENTIFIER
        return None

    @property
    def is_categorical(self) -> bool:
        return self.text or (self.whole and len(self.levels) <= MOST_WHOLE_LEVELS)


def profile(source: Source, *, quick: bool = False) -> list[Profile]:
    """Read every row, and describe each column."""

    def describe(own: Source) -> tuple[list[Profile], float]:
        profiles, weight = [Profile(key) for key in own.keys], 0.0
        for batch in own.batches():
            weight += batch.total
            for column, one in enumerate(profiles):
                one.add(batch, column, quick=quick)
        return profiles, weight

    profiles, weight = source.merge(
        describe, lambda a, b: (list(map(Profile.merged, a[0], b[0])), a[1] + b[1])
    )
    require_weight(weight)
    return profiles


def refuse_infinite(batch: Batch) -> None:
    """Refuse what no family takes, before the families are known."""
    for row, column in np.argwhere(np.isinf(batch.values))[:1].tolist():
        batch.refuse(row, column, "is infinite. Correct the value, or mark it as missing.")


def infer(
    profiles: list[Profile], *, lenient: bool = False, needed: bool = True
) -> tuple[dict[Any, Any], dict[Key, str]]:
    """Return a mapping of columns to families, and the columns left out with their reasons.

    Real columns are one full Gaussian. Text, booleans and a few whole numbers are categorical.
    If a column is `needed`, leaving them all out is an error.
    """
    skipped = {one.key: reason for one in profiles if (reason := one.reason_to_skip())}
    skipped = {} if lenient else skipped
    kept = [one for one in profiles if one.key not in skipped]
    if needed and not kept:
        reasons = "; ".join(f"{key!r} is {reason}" for key, reason in list(skipped.items())[:5])
        raise ValueError(
            f"No column is left to fit, with {max(one.rows for one in profiles)} sample(s): "
            f"{reasons}. Give more rows, or name the family."
        )
    real = tuple(one.key for one in kept if not one.is_categorical)
    mapping: dict[Any, Any] = {real: Gaussian()} if real else {}
    return mapping | {one.key: Categorical() for one in kept if one.is_categorical}, skipped
