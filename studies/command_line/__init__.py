"""The parts of cli.py: option groups, their registration, millitune.toml and Ctrl-C. Nothing here imports NumPy."""
