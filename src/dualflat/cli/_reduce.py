"""`dualflat reduce`."""

import csv
import warnings
from pathlib import Path
from typing import Annotated, Any

import typer

from dualflat.cli._shared import (
    Columns,
    Files,
    HalfLife,
    Jobs,
    Json,
    MaxPasses,
    Weights,
    column_names,
    outcome,
    print_json,
    writing,
)


def reduce(
    files: Files,
    components: Annotated[
        int, typer.Option("-k", "--components", metavar="K", help="The number of components.")
    ] = 2,
    columns: Columns = None,
    sample_weight: Weights = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Write each row's scores as CSV.")
    ] = None,
    plot: Annotated[
        Path | None,
        typer.Option(help="Draw the scores and variances, as a picture such as out.png."),
    ] = None,
    half_life: HalfLife = None,
    max_passes: MaxPasses = None,
    jobs: Jobs = None,
    as_json: Json = False,
) -> None:
    """Find the principal components of the numeric columns, and print what each explains."""
    from dualflat import Subspace

    with (
        outcome(),
        writing(output, files) as scores_path,
        writing(plot, files, output) as plot_path,
    ):
        if plot_path:  # First, so that a missing extra costs no fit.
            from dualflat.cli._plot import draw_subspace
        model = Subspace(
            components,
            columns=column_names(columns, files) or _numeric_columns(files, sample_weight),
            half_life=half_life,
            max_passes=max_passes,
            n_jobs=jobs,
        ).fit(files, sample_weight=sample_weight)
        if scores_path:
            _write_scores(model, files, scores_path)
        if plot_path:
            draw_subspace(model, model._scores(next(model._batches(files)))[:20_000], plot_path)
        if as_json:
            print_json(_described(model))
        else:
            print(model.summary())


def _numeric_columns(files: Files, sample_weight: str | None) -> list[Any]:
    from dualflat._batch import BOOLEAN
    from dualflat.data._source import Source
    from dualflat.data._tables import open_table

    first = next(Source.choose(open_table(files), None, sample_weight).batches())
    text = [first.keys[j] for j, levels in first.levels.items() if levels != BOOLEAN]
    if text:
        warnings.warn(f"Left out as text: {', '.join(map(repr, text))}.", stacklevel=1)
    return [key for key in first.keys if key not in text]


def _write_scores(model: Any, files: Files, path: Path) -> None:
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(model.get_feature_names_out())
        for batch in model._batches(files):
            writer.writerows(model._scores(batch).tolist())


def _described(model: Any) -> dict[str, Any]:
    names = "mean components explained_variance explained_variance_ratio noise_variance converged"
    return {
        "columns": model.feature_names_in_,
        "rows": model.n_samples_seen_,
        "passes": model.n_passes_,
        **{name: getattr(model, f"{name}_") for name in names.split()},
    }
