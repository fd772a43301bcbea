"""Chooses the job, watches it and emits events."""
