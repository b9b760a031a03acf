"""`dualflat cluster`."""

import csv
from pathlib import Path
from typing import Annotated, Any

import typer

from dualflat.cli._shared import (
    Columns,
    Files,
    Jobs,
    Json,
    Weights,
    column_names,
    outcome,
    print_json,
    writing,
)


def cluster(
    files: Files,
    components: Annotated[
        str,
        typer.Option(
            "-k",
            "--components",
            metavar="K",
            help="The number of groups, or auto to choose by BIC.",
        ),
    ] = "auto",
    columns: Columns = None,
    family: Annotated[
        str, typer.Option(help="One family for all the columns, such as gaussian:diag.")
    ] = "auto",
    sample_weight: Weights = None,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", help="Write each row's group and its probability as CSV."),
    ] = None,
    plot: Annotated[
        Path | None, typer.Option(help="Draw the groups, as a picture such as out.png.")
    ] = None,
    seed: Annotated[int, typer.Option(help="The seed of the random starts.")] = 0,
    max_iter: Annotated[int, typer.Option(help="The most passes over the rows.")] = 1000,
    jobs: Jobs = None,
    as_json: Json = False,
) -> None:
    """Find groups among the rows, and print each one's share and profile."""
    from dualflat import Mixture

    with (
        outcome(),
        writing(output, files) as labels_path,
        writing(plot, files, output) as plot_path,
    ):
        if plot_path:
            from dualflat.cli._plot import (
                draw_mixture,
            )  # First, so that a missing extra costs no fit.
        model = Mixture(
            int(components) if components.isdecimal() else components,
            family,
            columns=column_names(columns, files),
            max_iter=max_iter,
            random_state=seed,
            n_jobs=jobs,
        ).fit(files, sample_weight=sample_weight)
        if labels_path:
            _write_labels(model, files, labels_path)
        if plot_path:
            draw_mixture(model, plot_path)
        if as_json:
            print_json(_described(model))
        else:
            print(model.summary())


def _write_labels(model: Any, files: Files, path: Path) -> None:
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(["cluster", "probability"])
        for _, shares in model._map_rows(lambda batch: model._posterior(batch)[0].T, files):
            writer.writerows(
                zip(
                    shares.argmax(axis=1).tolist(),
                    shares.max(axis=1).round(6).tolist(),
                    strict=True,
                )
            )


def _described(model: Any) -> dict[str, Any]:
    return {
        "n_components": model.n_components_,
        "columns": model.feature_names_in_,
        "left_out": model._fitted_state().left_out,
        "family": model.family_,
        "rows": model.n_samples_seen_,
        "weights": model.weights_,
        "params": model.params_,
        "mean_loglik": model.lower_bound_,
        "bic": model.bic_scores_,
        "converged": model.converged_,
        "collapsed": model.collapsed_,
    }
