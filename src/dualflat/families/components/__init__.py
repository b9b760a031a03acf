"""A family as the components of a mixture: its logits, its sums and its M-step, for all at once."""
