"""Puts the analysis's typed causes into words, and makes a snapshot of them."""
