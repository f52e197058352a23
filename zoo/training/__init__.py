"""Training and pre-training.

Both use the step loop in `engine`, the resumable state in `state`, and the run life cycle in
`lifecycle`. `supervised` and `pretraining` each define a `Task` for what differs.
"""
