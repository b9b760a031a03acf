"""A formula's outcome and terms, as formulaic parses them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from dualflat._batch import Key
from dualflat.data.formula._expression import QUOTED, Expression

Block = tuple[tuple[int, bool], ...]
"""Some columns of a design: the factors that are multiplied, and if each loses its baseline."""

_SPELLINGS = {"^": "**", "&": " and ", "&&": " and ", "|": " or ", "||": " or ", "!": " not "}
_LONGEST = 100_000  # Characters.
_MOST_PRODUCTS = 100_000


@dataclass(frozen=True)
class Terms:
    """Each of the `products` lists the `factors` of one term."""

    factors: tuple[Expression, ...]
    products: tuple[tuple[int, ...], ...]
    intercept: bool
    outcome: Expression | None = None
    offsets: tuple[Expression, ...] = ()

    @classmethod
    def of_columns(cls, keys: Sequence[Key], intercept: bool) -> "Terms":
        """Take each column as it is."""
        factors = tuple(Expression.column(key, feature_name(key)) for key in keys)
        return cls(factors, tuple((j,) for j in range(len(keys))), intercept)

    @classmethod
    def parse(cls, formula: Any, available: Sequence[Key], intercept: bool) -> "Terms":
        """Read "y ~ a + b". A dot stands for the available columns, less the outcome's."""
        if not isinstance(formula, str) or len(formula) > _LONGEST:
            raise ValueError(
                f"formula must be text such as 'y ~ a + b', of up to {_LONGEST:,} characters."
            )
        masked = re.sub(QUOTED, lambda match: "_" * len(match[0]), formula)
        left, right = formula[: max(masked.find("~"), 0)].strip(), formula[masked.find("~") + 1 :]
        outcome = None
        if left:  # As in R, the left side is arithmetic.
            bare = left[1:-1] if left[0] + left[-1] == "{}" else left
            outcome = (
                Expression.column(left, left)
                if left in available
                else Expression.parse(_as_python(bare, 1))
            )
        taken = set(outcome.columns) if outcome else set()
        factors: dict[str, Expression] = {}
        products, offsets, constant = [], [], False
        for term in _parsed(_as_python(right, 0), [key for key in available if key not in taken]):
            parts = [_expression(factor) for factor in term.factors if not _is_one(factor)]
            if len(parts) == 1 and parts[0].function == "offset":
                offsets.append(parts[0])
            elif parts:
                factors |= {part.text: part for part in parts}
                products.append([part.text for part in parts])
            constant |= not parts
        index = {text: j for j, text in enumerate(factors)}
        for factor in factors.values():
            if outcome is not None and factor.tree == outcome.tree:
                raise ValueError(
                    f"{factor.text} is on both sides of the formula. Remove it from the right."
                )
            if factor.function in ("offset", "cbind") or not any(True for _ in factor.columns):
                raise ValueError(f"{factor.text} cannot be a term, or part of one. Remove it.")
        return cls(
            tuple(factors.values()),
            tuple(tuple(index[text] for text in product) for product in products),
            constant and intercept,
            outcome,
            tuple(offsets),
        )

    @cached_property
    def columns(self) -> list[Key]:
        """The columns that a prediction needs."""
        parts = (*self.factors, *self.offsets)
        return list(dict.fromkeys(key for part in parts for key in part.columns))

    def blocks(self, spans_constant: Sequence[bool]) -> tuple[Block, ...]:
        """Choose which categories lose their baseline, so that no column repeats the others."""
        if all(len(product) == 1 for product in self.products):
            spanning = [j for (j,) in self.products if spans_constant[j]]
            reduced = set(spanning if self.intercept else spanning[1:])
            return tuple(((j, j in reduced),) for (j,) in self.products)
        import pandas as pd
        from formulaic import Formula

        # formulaic works this out from data, so it is shown stand-ins of the right kinds.
        table = pd.DataFrame(
            {f"f{j}": pd.Categorical([0]) if s else [0.0] for j, s in enumerate(spans_constant)}
        )
        terms = [":".join(f"f{j}" for j in product) for product in self.products]
        formula: Any = Formula(" + ".join([str(int(self.intercept)), *terms]))
        return tuple(
            tuple((int(part.factor.expr[1:]), part.reduced) for part in scoped.factors)
            for entry in formula.get_model_matrix(table).model_spec.structure
            for scoped in entry.scoped_terms
            if scoped.factors
        )


def feature_name(key: Key) -> str:
    """Name a column. Those of an array are x0, x1, …, as in scikit-learn."""
    return key if isinstance(key, str) else f"x{key}"


def _as_python(text: str, depth: int) -> str:
    """Inside calls, respell ^, &, | and ! so that they bind as they do in R."""
    calls: list[bool] = [True] * depth

    def respelt(match: re.Match[str]) -> str:
        token = match[0]
        if token[0] not in "`'\"" and token[-1] in "({":
            calls.append(token != "(")
        elif token in ")}":
            del calls[-1:]
        return _SPELLINGS.get(token, token) if any(calls) else token

    return re.sub(rf"{QUOTED}|\w?\(|[{{}})^]|&&?|\|\|?|!(?!=)", respelt, text)


def _parsed(text: str, available: Sequence[Key]) -> Any:
    from formulaic import Formula, SimpleFormula
    from formulaic.errors import FormulaicError

    _refuse_explosion(re.sub(QUOTED, "_", text), len(available))
    try:
        formula = Formula(text, _context={"__formulaic_variables_available__": available})
    except (FormulaicError, SyntaxError, RecursionError, MemoryError) as error:
        reason = str(error).splitlines()[0] if str(error) else "It is nested too deeply."
        raise ValueError(f"The formula cannot be read: {reason}") from None
    if not isinstance(formula, SimpleFormula):
        raise ValueError("The formula has several parts. Write one ~, and no |.")
    return formula


def _refuse_explosion(text: str, available: int) -> None:
    """Refuse crossings and powers that formulaic would take too long to multiply out."""
    calls = re.compile(r"[\w.]+\([^()]*\)|\{[^{}]*\}")
    while "(" in text or "{" in text:  # Arithmetic inside a call makes no terms.
        text, found = calls.subn("_", text)
        if not found:  # Fold the innermost group into its number of terms.
            text, found = re.subn(
                r"\(([^()]*)\)", lambda m: f"#{_count(m[1], available):.0f}", text, count=1
            )
        if not found:
            return
    _count(text, available)


def _count(text: str, available: int) -> float:
    total = 0.0
    for summand in re.split(r"[+-]", text):
        product = 1.0
        for sign, atom in re.findall(r"(\*\*|\^|[*:/]|^)\s*([^*^:/]+)", summand):
            atom = atom.strip()
            size = (
                float(atom[1:]) if re.fullmatch(r"#\d+", atom) else available if atom == "." else 1
            )
            if sign in ("**", "^"):
                product **= min(int(atom[:3]), 30) if atom.isdecimal() else 1
            else:
                product = (product + 1) * (size + 1) - 1 if sign == "*" else product * size
            product = min(product, 1e9)
        total += product
    if total > _MOST_PRODUCTS:
        raise ValueError("The formula multiplies out to too many terms. Cross fewer columns.")
    return total


def _is_one(factor: Any) -> bool:
    return bool(factor.eval_method.value == "literal" and factor.expr == "1")


def _expression(factor: Any) -> Expression:
    if factor.eval_method.value == "lookup":
        return Expression.column(factor.expr, factor.expr)
    return Expression.parse(factor.expr)
