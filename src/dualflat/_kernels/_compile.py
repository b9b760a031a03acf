"""How every kernel is compiled."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])


def kernel(*, fast: bool = False, signature: Any = None) -> Callable[[Function], Function]:
    """Compile a serial function of arrays and scalars, to run on Python threads.

    `fast` lets sums be reordered and products fused. NaN and infinity keep their meaning.
    With a `signature` it is compiled at once, and for nothing else.
    Numba's disk cache notices edits to a kernel's own file only, so helpers stay beside it.
    """
    options = {
        "nogil": True,
        "error_model": "numpy",
        "fastmath": {"reassoc", "contract", "nsz"} if fast else False,
    }

    def decorate(function: Function) -> Function:
        jit: Any = partial(numba.njit, signature)
        try:
            return cast(Function, jit(cache=True, **options)(function))
        except RuntimeError:  # No folder is writable, so each process compiles for itself.
            return cast(Function, jit(**options)(function))

    return decorate


def read_only(array: Any) -> Any:
    """Return a view that cannot be written, so that one compiled form serves both kinds."""
    view = array.view()
    view.flags.writeable = False
    return view
