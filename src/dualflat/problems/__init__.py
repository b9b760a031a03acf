"""Ready-made convex problems. The public names are in `dualflat` itself."""
