"""Turns events into findings. Never reads /proc, a binary or the clock."""
