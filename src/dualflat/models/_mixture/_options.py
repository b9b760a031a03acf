"""A `Mixture`'s settings, checked."""

from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

from dualflat._kernels.threads import thread_count
from dualflat.models._forgetting import check_half_life


@dataclass(frozen=True)
class Options:
    """`sizes` are the numbers of components to try, or None to go up until BIC stops improving."""

    sizes: tuple[int, ...] | None
    n_init: int | None
    max_iter: int
    tol: float | None
    reg_covar: float
    start: tuple[Any, Any, Any]  # Weights, means and precisions.
    half_life: float | None
    threads: int

    @classmethod
    def of(cls, model: Any) -> "Options":
        check_half_life(model.half_life)
        if model.n_init is not None:
            _count("n_init", model.n_init)
        for name in ("tol", "reg_covar"):
            value = getattr(model, name)
            if value is not None and not (
                isinstance(value, Real) and 0 <= float(value) < float("inf")
            ):
                raise ValueError(f"{name} is {value!r}, but it must be a number, zero or more.")
        options = cls(
            _sizes(model.n_components),
            model.n_init,
            _count("max_iter", model.max_iter),
            model.tol,
            model.reg_covar or 0.0,
            (model.weights_init, model.means_init, model.precisions_init),
            model.half_life,
            thread_count(model.n_jobs),
        )
        if options.has_start and options.is_choosing:
            raise ValueError("Starting values need one number of components. Set n_components.")
        return options

    @property
    def largest(self) -> int:
        """The number of components to plan for."""
        return 8 if self.sizes is None else max(self.sizes)

    @property
    def is_choosing(self) -> bool:
        return self.sizes is None or len(self.sizes) > 1

    @property
    def has_start(self) -> bool:
        return any(value is not None for value in self.start)


def _count(name: str, value: Any) -> int:
    if not isinstance(value, Integral) or int(value) < 1:
        raise ValueError(f"{name} is {value!r}, but it must be a whole number from 1 up.")
    return int(value)


def _sizes(given: Any) -> tuple[int, ...] | None:
    if isinstance(given, str) and given == "auto":
        return None
    several = hasattr(given, "__len__") and not isinstance(given, str) and len(given)
    try:
        return tuple(sorted({_count("", size) for size in (given if several else [given])}))
    except ValueError:
        raise ValueError(
            f"n_components is {given!r}, but it must be a whole number from 1 up, a list of them, "
            "or 'auto'."
        ) from None
