"""The multi-person tracker behind the `track` stage, with its smoother, metrics and ground truth."""
