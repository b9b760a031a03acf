"""A family's side of a generalised linear model: its links, variance and deviance."""
