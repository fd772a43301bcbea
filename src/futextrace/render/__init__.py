"""Snapshots as text, Markdown, JSON and export formats."""
