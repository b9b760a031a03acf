"""Generalised linear models, by the accumulated natural gradient."""
