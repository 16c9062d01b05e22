import hypothesis
import numpy as np
from hypothesis import strategies as st
from sklearn.neighbors import NearestNeighbors

from pipelines.pipeline import Pipeline
from tests import reference
from tests.clouds import make_drifting_blobs, seeds, split_by_window


def compute_spacings(frame, neighbour_count):
    if len(frame) < 2:
        return np.full(len(frame), np.nan)
    distances, _ = NearestNeighbors(n_neighbors=min(neighbour_count, len(frame) - 1)).fit(frame).kneighbors()
    return distances.mean(axis=1)


@hypothesis.given(seeds, st.integers(1, 9), st.floats(0, 3))
def test_mask_equals_that_from_sklearn_neighbours(seed, neighbour_count, deviations):
    windows = make_drifting_blobs(seed)[:4]
    pipeline = Pipeline.of("outliers", {"outliers.neighbours": neighbour_count, "outliers.deviations": deviations})
    for index, keep in enumerate(split_by_window(windows, pipeline.keep(windows))):
        frames = reference.get_frames(windows, index)
        spacings = np.concatenate([compute_spacings(frame, neighbour_count) for frame in frames])
        np.testing.assert_array_equal(keep, ~(spacings > np.nanmean(spacings) + deviations * np.nanstd(spacings)))
