"""The files that a command reads, and the options that say how."""

import inspect
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

import typer

from dualflat.cli._shared import outcome

_PATHS = Annotated[
    list[Path],
    typer.Argument(
        metavar="FILE...", help="CSV, TSV, Parquet or .xlsx files, or - for standard input."
    ),
]
_OPTIONS: dict[str, tuple[Any, str, str]] = {
    "delimiter": (str, "CHAR", "What parts the cells, such as ';' or tab."),
    "decimal": (str, "CHAR", "The decimal mark: . or ,"),
    "encoding": (str, "NAME", "Such as cp1250, if the text is not Unicode or Windows-1252."),
    "skip": (int, "LINES", "The number of lines above the header."),
    "types": (list[str], "A=text,B=number", "The types of some columns: number, boolean or text."),
    "missing": (
        list[str],
        "CELL",
        "A cell that is missing, in place of the usual ones. Repeat it for more.",
    ),
    "sheet": (str, "NAME", "The worksheet."),
}


def reading_files(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command its paths and these options. Its first parameter gets them as `Files`."""

    @wraps(command)
    def run(files: list[Path], **given: Any) -> None:
        from dualflat import Files

        options = {name: given.pop(name) for name in _OPTIONS}
        entries = [
            entry.rpartition("=")
            for own in options["types"] or ()
            for entry in (own.split(",") if own.count("=") > 1 else [own])
        ]
        options["types"] = {name.strip(): kind.strip() for name, _, kind in entries}
        once = given.get("max_passes") == 1 and not (given.get("output") or given.get("plot"))
        with outcome():
            if not all(sign for _, sign, _ in entries):
                raise ValueError("--types takes a column and its type, as in --types zip=text.")
            table = Files(files, once=once, **options)
        command(table, **given)

    first, *rest = inspect.signature(command).parameters.values()
    more = [
        inspect.Parameter(
            name,
            first.KEYWORD_ONLY,
            default=None,
            annotation=Annotated[kind | None, typer.Option(f"--{name}", metavar=shown, help=text)],
        )
        for name, (kind, shown, text) in _OPTIONS.items()
    ]
    parameters = [first.replace(annotation=_PATHS), *rest, *more]
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run
