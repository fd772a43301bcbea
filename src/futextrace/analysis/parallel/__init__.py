"""Ranks, collectives and GPUs, as links of the graph."""
