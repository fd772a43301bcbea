"""Reads a CPython interpreter's threads, frames and objects from outside."""
