"""`dualflat regress`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from dualflat.cli._shared import (
    Files,
    HalfLife,
    Jobs,
    Json,
    MaxPasses,
    Weights,
    outcome,
    print_json,
    writing,
)


def _column(purpose: str) -> Any:
    return typer.Option(metavar="COLUMN", help=f"A column that {purpose}.")


def regress(
    files: Files,
    formula: Annotated[str, typer.Argument(help='Such as "deaths ~ smokes + age".')],
    family: Annotated[
        str,
        typer.Option(
            help="gaussian, bernoulli, binomial, poisson, negative_binomial:0.5, gamma or "
            "inverse_gaussian."
        ),
    ] = "gaussian",
    link: Annotated[str | None, typer.Option(help="Such as log or probit.")] = None,
    exposure: Annotated[str | None, _column("multiplies the mean")] = None,
    offset: Annotated[str | None, _column("is added to the linear predictor")] = None,
    var_weight: Annotated[str | None, _column("divides each row's variance")] = None,
    sample_weight: Weights = None,
    alpha: Annotated[float, typer.Option(help="The ridge penalty.")] = 0.0,
    robust: Annotated[bool, typer.Option("--robust", help="Give sandwich errors (HC0).")] = False,
    half_life: HalfLife = None,
    max_passes: MaxPasses = None,
    plot: Annotated[
        Path | None, typer.Option(help="Draw the coefficients, as a picture such as out.png.")
    ] = None,
    jobs: Jobs = None,
    as_json: Json = False,
) -> None:
    """Fit a regression, and print its coefficients with their standard errors."""
    from dualflat import GLM

    with outcome(), writing(plot, files) as plot_path:
        if not formula.partition("~")[0].strip() or "~" not in formula:
            raise ValueError(
                f'The last argument, {formula!r}, must be a formula in quotes, such as "y ~ a + b".'
            )
        if plot_path:  # First, so that a missing extra costs no fit.
            from dualflat.cli._plot import draw_coefficients
        model = GLM(
            family,
            link=link,
            formula=formula,
            exposure=exposure,
            offset=offset,
            var_weight=var_weight,
            alpha=alpha,
            robust=robust,
            half_life=half_life,
            max_passes=max_passes,
            n_jobs=jobs,
        ).fit(files, sample_weight=sample_weight)
        if plot_path:
            draw_coefficients(model, plot_path)
        if as_json:
            print_json(_described(model))
        else:
            print(model.summary())


def _described(model: Any) -> dict[str, Any]:
    names = "coef_names coef stderr pvalues intercept intercept_stderr intercept_pvalue dispersion "
    names += "deviance null_deviance df_resid loglik aic bic converged"
    return {
        "formula": model.formula,
        "family": model.family,
        "link": model._estimate.loss.response.link.name,
        "classes": getattr(model, "classes_", None),
        "rows": model.n_samples_seen_,
        "dropped": model.n_dropped_,
        "passes": model.n_passes_,
        **{name: getattr(model, f"{name}_") for name in names.split()},
        "confint": model.confint(),
        "notes": model.summary().notes,
    }
