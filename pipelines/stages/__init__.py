"""The pipeline's stages, one per module.

A kernel never calls a kernel in another module, because Numba's cache would not detect an edit to the callee.
"""
