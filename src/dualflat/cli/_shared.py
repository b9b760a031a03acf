"""The options, the output and the exit codes that the commands share."""

import json
import math
import os
import sys
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer

Files = Any  # A `dualflat.Files`, which takes too long to import for --help.
Columns = Annotated[
    list[str] | None,
    typer.Option("--columns", "-c", metavar="A,B", help="The columns to use. All by default."),
]
Weights = Annotated[
    str | None,
    typer.Option(
        "--sample-weight",
        "--weights",
        metavar="COLUMN",
        help="A column that counts each row's repeats.",
    ),
]
HalfLife = Annotated[
    float | None, typer.Option(metavar="ROWS", help="Let a row count half after so many more.")
]
MaxPasses = Annotated[
    int | None, typer.Option(help="The most times to read the rows. 1 is approximate.")
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON in place of the report.")]
Jobs = Annotated[int | None, typer.Option("--jobs", help="Threads to use. All cores by default.")]


def column_names(columns: Sequence[str] | None, files: Files) -> list[str] | None:
    """Split at commas, unless the whole is the name of a column."""
    if not columns:
        return None
    from dualflat.data._tables import open_table

    known = open_table(files).keys
    return [
        name if name in known else name.strip()
        for entry in columns
        for name in ([entry] if entry in known else entry.split(","))
    ]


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
        except (ValueError, OSError) as error:
            print(f"Error: {error}", file=sys.stderr)
            raise typer.Exit(2) from None
    for message in dict.fromkeys(str(warning.message) for warning in caught):
        print(f"Warning: {message}", file=sys.stderr)
    if any(kind.__name__ == "ConvergenceWarning" for w in caught for kind in w.category.__mro__):
        raise typer.Exit(1)


@contextmanager
def writing(path: Path | None, files: Files, *others: Path | None) -> Iterator[Path | None]:
    """Yield a scratch path that replaces `path` at the end, so no file is left half done."""
    if path is None or (path.exists() and not path.is_file() and not path.is_dir()):
        yield path  # Nothing, or a device or a pipe, which cannot be replaced.
        return
    if any(
        other is not None and other.resolve() == path.resolve()
        for other in (*map(Path, files._paths), *others)
    ):
        raise ValueError(
            f"{path} would overwrite another of this command's files. Choose another name."
        )
    if path.is_dir() or not path.parent.is_dir():
        raise ValueError(f"{path} cannot be written. Give a file's name, in a folder that exists.")
    path = path.resolve()
    scratch = path.with_name(f".{path.stem}.{os.getpid()}.part{path.suffix}")
    try:
        scratch.touch()
        yield scratch
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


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
