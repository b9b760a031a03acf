"""Solvers that take their steps through a geometry. The public names are in `dualflat` itself."""
