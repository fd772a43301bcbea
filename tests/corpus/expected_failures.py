"""Scenarios that futextrace gets wrong, by what it lacks. Each must fail until it is removed."""

# "NAME" is a scenario's plain answer, and "NAME:5" its answer under --hang-after 5.
EXPECTED_FAILURES: dict[str, str] = {}
