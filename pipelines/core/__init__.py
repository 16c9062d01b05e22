"""Ragged arrays, kernels, parameters, errors, atomic files and plugins. Imports nothing else from the project."""
