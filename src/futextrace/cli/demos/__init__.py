"""Small programs that really hang, for `futextrace demo`."""
