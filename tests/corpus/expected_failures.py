"""Scenarios that futextrace gets wrong, by what it lacks. Each must fail until it is removed."""

_BY_REASON = {}

# "NAME" is a scenario's plain answer, and "NAME:5" its answer under --hang-after 5.
EXPECTED_FAILURES = {name: reason for reason, names in _BY_REASON.items() for name in names}
