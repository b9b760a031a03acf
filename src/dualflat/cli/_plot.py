"""Pictures for the command line."""

from pathlib import Path
from typing import Any

import numpy as np

from dualflat._types import Floats

try:
    from matplotlib.backend_bases import FigureCanvasBase
    from matplotlib.figure import Figure
    from matplotlib.patches import Ellipse
except ImportError:
    raise ValueError("A plot needs Matplotlib. Install it with: pip install matplotlib") from None


def check_picture(path: Path) -> None:
    """Refuse a name whose ending is no format of picture."""
    if path.suffix[1:].lower() not in FigureCanvasBase.get_supported_filetypes():
        raise ValueError(f"{path} cannot be drawn. End its name in .png, .svg or .pdf.")


def draw(model: Any, files: Any, path: Path) -> None:
    if hasattr(model, "coef_"):
        draw_coefficients(model, path)
    elif hasattr(model, "weights_"):
        draw_mixture(model, path)
    else:
        draw_subspace(model, model._scores(next(model._batches(files)))[:20_000], path)


def draw_mixture(model: Any, path: Path) -> None:
    """Draw a sample of the rows, by group, on the two numeric columns that part the groups best."""
    figure = Figure(figsize=(7, 5), layout="constrained")
    axes, sample, weights = figure.add_subplot(), model._fit.sample, model.weights_
    groups = model._posterior(sample)[0].argmax(axis=0)
    names = [f"group {c} ({100 * weight:.0f}%)" for c, weight in enumerate(weights)]
    chosen = _telling_columns(model)
    labels = [str(sample.keys[j]).replace("$", r"\$") for j in chosen]
    if len(chosen) == 2:
        for c, name in enumerate(names):
            x, y = sample.values[groups == c][:, chosen].T
            axes.scatter(x, y, s=10, alpha=0.6, color=f"C{c}", label=name)
        _ellipses(axes, model, chosen)
        axes.set(xlabel=labels[0], ylabel=labels[1])
    elif chosen:
        values = sample.values[:, chosen[0]].astype(float)
        each = [(groups == c) & ~np.isnan(values) for c in range(len(names))]
        axes.hist(
            [values[rows] for rows in each],
            40,
            weights=[sample.repeats[rows] for rows in each],
            stacked=True,
            label=names,
        )
        axes.set(xlabel=labels[0], yticks=[])
    else:
        axes.bar(
            range(len(names)), weights, color=[f"C{c}" for c in range(len(names))], label=names
        )
        axes.set(xlabel="group", ylabel="share", xticks=range(len(names)))
    axes.legend(loc="upper left", bbox_to_anchor=(1, 1))
    figure.savefig(path, dpi=110)


def _telling_columns(model: Any) -> list[int]:
    """Choose the column whose variance the groups explain best, and the best one unlike it."""
    engine, sample, weights = model._fit.engine, model._fit.sample, model.weights_
    numeric = [
        j for part in engine.parts if not part.family._one_column_each for j in part.positions
    ]
    if len(numeric) <= 2:
        return numeric
    values = sample.values[:, numeric].astype(float)
    scale = np.maximum(np.nanstd(values, axis=0), 1e-300)
    means = np.array([component.mean_[numeric] for component in model.components_])
    apart = (means - weights @ means) / scale * np.sqrt(weights)[:, None]
    first = int((apart**2).sum(axis=0).argmax())
    rest = apart - np.outer(apart[:, first], apart[:, first] @ apart) / (
        apart[:, first] @ apart[:, first] or 1
    )
    score = (rest**2).sum(axis=0) + 1e-6 * (apart**2).sum(axis=0)
    score[first] = -1
    return [numeric[first], numeric[int(score.argmax())]]


def _ellipses(axes: Any, model: Any, chosen: list[int]) -> None:
    """Outline where 95% of each group lies, if the two columns are in one Gaussian part."""
    fit = model._fit
    for part, components, state in zip(
        fit.engine.parts, fit.engine.components, fit.run.state.parts, strict=True
    ):
        deviations = components.deviations(state)
        if "covariance" not in components.params(state) or not set(chosen) <= set(part.positions):
            continue
        assert deviations is not None
        own, params = [part.positions.index(j) for j in chosen], components.params(state)
        for c, mean in enumerate(params["mean"]):
            full: Floats = (
                params["covariance"][c]
                if params["covariance"].ndim == 3
                else np.diag(deviations[c] ** 2)
            )
            sizes, directions = np.linalg.eigh(full[np.ix_(own, own)])
            width, height = 2 * np.sqrt(-2 * np.log(0.05) * np.maximum(sizes, 0))
            angle = np.degrees(np.arctan2(directions[1, 0], directions[0, 0]))
            axes.add_patch(
                Ellipse(tuple(mean[own]), width, height, angle=angle, fill=False, color=f"C{c}")
            )


def draw_coefficients(model: Any, path: Path) -> None:
    """Draw each coefficient with its 95% interval. Those without one are named, and left blank."""
    intervals = model.confint()
    names = model.coef_names_ or list(intervals)
    ends = np.array([intervals[name] for name in names])
    ends[~np.isfinite(ends).all(axis=1)] = np.nan
    figure = Figure(figsize=(7, min(1.2 + 0.3 * len(names), 150)), layout="constrained")
    axes, places = figure.add_subplot(), np.arange(len(names))
    axes.axvline(0, color="0.6", linewidth=1)
    axes.hlines(places, *ends.T)
    axes.plot(ends.mean(axis=1), places, "o")
    axes.set_yticks(places, [name.replace("$", r"\$") for name in names])
    axes.set(ylim=(len(names) - 0.5, -0.5), xlabel="coefficient, with its 95% interval")
    figure.savefig(path, dpi=110)


def draw_subspace(model: Any, scores: Floats, path: Path) -> None:
    """Draw each component's share of the variance, beside some rows' first two scores."""
    figure = Figure(figsize=(10, 4), layout="constrained")
    left, right = figure.subplots(1, 2)
    shares, places = 100 * model.explained_variance_ratio_, np.arange(model.n_components_)
    left.bar(places, shares, label="each")
    left.plot(places, shares.cumsum(), "o-", color="C1", label="in all")
    left.set(xlabel="component", ylabel="share of the variance (%)", ylim=(0, 103))
    left.xaxis.get_major_locator().set_params(integer=True, min_n_ticks=1)
    left.legend()
    if scores.shape[1] > 1:
        right.scatter(*scores[:, :2].T, s=8, alpha=0.5)
        right.set(xlabel="component 0", ylabel="component 1")
    else:
        right.hist(scores[:, 0], 40)
        right.set(xlabel="component 0", ylabel="rows")
    figure.savefig(path, dpi=110)
