"""What a command prints, and the code that it exits with."""

import json
import math
import sys
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import typer

from dualflat._report import printable


@contextmanager
def outcome() -> Iterator[None]:
    """Send warnings to standard error. Exit with 2 on bad input, and 1 without convergence."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        warnings.simplefilter("ignore", DeprecationWarning)
        try:
            yield
        except BrokenPipeError:
            raise
        except MemoryError as error:
            print(f"Error: There is not enough memory. {error}", file=sys.stderr)
            raise typer.Exit(2) from None
        except (ValueError, OSError) as error:
            message = printable(str(error)).replace(" with columns=", " with --columns")
            print(f"Error: {message}", file=sys.stderr)
            raise typer.Exit(2) from None
    for message in dict.fromkeys(str(warning.message) for warning in caught):
        print(f"Warning: {printable(message)}", file=sys.stderr)
    if any(kind.__name__ == "ConvergenceWarning" for w in caught for kind in w.category.__mro__):
        raise typer.Exit(1)


def print_json(value: Any) -> None:
    """Print strict JSON, in which what is not a finite number is null."""
    print(json.dumps(_plain(value), indent=2, allow_nan=False))


def _plain(value: Any) -> Any:
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, Mapping):
        return {
            ", ".join(map(str, key)) if isinstance(key, tuple) else str(key): _plain(entry)
            for key, entry in value.items()
        }
    if isinstance(value, list | tuple):
        return [_plain(entry) for entry in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return value if isinstance(value, str | int | float | None) else repr(value)
