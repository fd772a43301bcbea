"""A job on many nodes: one look at all of them, or a watch over their recorders."""
