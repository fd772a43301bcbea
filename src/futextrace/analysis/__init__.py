"""Turns events into typed causes. It makes no prose, and never reads /proc, a binary or the clock.

`solver.py` opens with the policy.
"""
