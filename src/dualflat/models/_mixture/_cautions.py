"""What a user should be told about a fit that is not as good as it looks."""

from collections.abc import Iterator

import numpy as np

from dualflat._types import Flags
from dualflat.models._mixture._data import Survey
from dualflat.models._mixture._em import Run
from dualflat.models._mixture._engine import Engine
from dualflat.models._mixture._state import State


def cautions(
    engine: Engine, state: State, broken: Flags, scores: dict[int, float], seen: Survey
) -> Iterator[str]:
    """Yield a message for each way in which the fit lies on, or was pushed by, a boundary."""
    if broken.any():
        yield (
            f"Components {np.flatnonzero(broken).tolist()} are empty, or hold too few distinct "
            "rows to estimate their spread, and no start avoided that. Remove outliers, use fewer "
            "components, or choose a simpler family, such as Gaussian('diag') or Gaussian('tied')."
        )
    for part, components, own in zip(engine.parts, engine.components, state.parts, strict=True):
        for c, j in np.argwhere(components.pinned(own) & ~broken[:, None])[:1].tolist():
            yield (
                f"Component {c} sits on one repeated value of column {part.keys[j]!r}, which "
                "inflates its likelihood. If that value is a code and not a group, mark it as "
                "missing, or give the column another family."
            )
    larger = [bic for k, bic in scores.items() if k > state.k]
    ample = seen.rows > 20 * (state.k + 1) * max(part.least_rows for part in engine.components)
    if larger and np.isnan(larger).all() and ample and any(p.least_rows for p in engine.components):
        yield (
            f"Every fit with more than {state.k} components collapsed, so BIC could not compare "
            "them. A far outlier does that: look for the lowest score_samples, and remove it."
        )
    if len(scores) > 1 and seen.weight < seen.rows / 2:
        yield (
            f"Weights count repeats, so BIC takes these {seen.rows:,} rows as {seen.weight:.3g}, "
            "and its choice means little. Scale the weights to sum to the number of rows."
        )


def slow_note(run: Run) -> str:
    return (
        f"EM did not converge in {run.passes} passes: about {run.remaining:.1e} of the mean "
        "log-likelihood may be left to gain. Raise max_iter or tol, or use fewer components."
    )
