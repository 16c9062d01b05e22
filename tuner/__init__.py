"""Hyperparameter search: samplers, storage, resuming and workers. Knows Optuna, not radar."""
