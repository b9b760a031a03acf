"""Estimators in the style of scikit-learn. The public names are in `dualflat` itself."""
