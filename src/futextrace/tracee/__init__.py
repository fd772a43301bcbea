"""Reads live processes, and never changes them."""
