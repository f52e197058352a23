"""Sweeps over recipes, and the statistics that compare them.

A sweep passes through three representations:

1. `specification.SweepSpec`: what the sweep files and the call say.
2. `planning.SweepPlan`: the validated rows, with every run and evaluation that they need.
3. `results.SweepResults`: the metrics of the runs, and their summary for each row.
"""
