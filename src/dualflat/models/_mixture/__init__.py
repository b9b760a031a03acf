"""`Mixture`, and the EM behind it."""
