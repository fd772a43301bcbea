"""Packages whose own loops hide what a thread waits for. docs/libraries.md lists them."""
