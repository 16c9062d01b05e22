"""Random datasets for tests of windows and splits."""

import numpy as np

from pipelines.data.arrays import from_arrays


def make_random_dataset(lengths, labels=None, subjects=None, **options):
    """Return one recording of each length, with three random points per frame."""
    rng = np.random.default_rng(0)
    return from_arrays([rng.normal(2, 0.3, (length, 3, 3)) for length in lengths], labels, subjects, **options)
