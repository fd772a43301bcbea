"""Turns each thread's wait into a link to whoever can end it."""
