"""Readers of binary arrays: NumPy files, pickles and raw frames."""
