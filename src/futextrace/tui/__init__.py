"""The terminal UI, fed snapshots."""
