"""Turns what a dead job left behind into events: Flight Recorder dumps, RAS output and logs."""
