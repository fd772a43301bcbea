"""Builds the graph: for each thread that is not advancing, its ways out."""
