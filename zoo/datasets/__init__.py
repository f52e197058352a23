"""Label tables, public datasets, splits and leakage prevention."""
