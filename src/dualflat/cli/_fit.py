"""`dualflat fit`."""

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
)


def fit(
    files: Files,
    family: Annotated[
        str, typer.Option(help="Such as poisson, gaussian or binomial:10.", show_default=False)
    ],
    columns: Columns = None,
    sample_weight: Weights = None,
    half_life: Annotated[
        float | None, typer.Option(help="Rows after which a row counts half.")
    ] = None,
    jobs: Jobs = None,
    as_json: Json = False,
) -> None:
    """Fit a distribution, with standard errors."""
    from dualflat import Distribution

    with outcome():
        names = column_names(columns, files)
        model = Distribution(family, columns=names, half_life=half_life, n_jobs=jobs)
        model.fit(files, sample_weight=sample_weight)
        if as_json:
            print_json(_described(model))
        else:
            print(model.summary())


def _described(model: Any) -> dict[str, Any]:
    return {
        "columns": model.feature_names_in_,
        "rows": model.n_samples_seen_,
        "mean": model.mean_,
        "params": model.params_,
        "stderr": model.stderr_,
        "confint": model.confint(),
        "on_boundary": model.on_boundary_,
    }
