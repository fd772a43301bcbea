"""Recognises what a thread waits on and decodes its state."""
