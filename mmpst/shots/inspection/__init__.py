"""Faults in a data directory that would degrade a model, for `inspect` and `train`."""
