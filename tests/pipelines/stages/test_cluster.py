import hypothesis
import numpy as np
import pytest
from hypothesis import strategies as st
from scipy.spatial.distance import pdist

from pipelines.core.segments import segment_windows
from pipelines.data.windows import cut_windows
from pipelines.stages.cluster import Dbscan, cluster_segments
from tests import reference
from tests.clouds import configs, make_drifting_blobs, make_windows, seeds


def compare_with_sklearn(windows, segment_count, dbscan):
    """Return the number of segments compared. Those with a distance within rounding error of eps are skipped."""
    segments = segment_windows(windows, segment_count)
    clusters = cluster_segments(segments, dbscan)
    clouds = [
        cloud
        for index in range(len(windows))
        for cloud in reference.split_into_segments(reference.get_frames(windows, index), segment_count)
    ]
    labels_by_segment = np.split(clusters.labels, segments.offsets[1:-1])
    compared_count = 0
    for index, (points, labels) in enumerate(zip(clouds, labels_by_segment, strict=True)):
        if not (abs(pdist(points * [1, 1, dbscan.alpha]) - dbscan.eps) < 1e-6).any():
            np.testing.assert_array_equal(labels, reference.compute_dbscan_labels(points, dbscan))
            centroids = clusters.centroids[clusters.offsets[index] : clusters.offsets[index + 1]]
            np.testing.assert_allclose(centroids, reference.compute_centroids(points, labels), atol=1e-9)
            compared_count += 1
    return compared_count


@hypothesis.given(seeds, configs, st.sampled_from([1, 8, 30]))
def test_labels_equal_sklearn_on_generated_segments(seed, config, density):
    assert compare_with_sklearn(make_drifting_blobs(seed, density), config.segments.count, config.dbscan)


@pytest.mark.parametrize("dataset_name", ["mars", "mmactivity"])
@pytest.mark.parametrize("dbscan", [Dbscan(), Dbscan(eps=0.13, min_samples=12, alpha=0.9)])
def test_labels_equal_sklearn_on_real_segments(request, dataset_name, dbscan):
    windows = cut_windows(request.getfixturevalue(dataset_name)).subsample(20).windows
    assert compare_with_sklearn(windows, 5, dbscan) > 50


@pytest.mark.parametrize("point_count", [63, 64, 65, 128, 129])
def test_labels_equal_sklearn_at_word_boundaries(point_count):
    points = np.random.default_rng(point_count).normal(0, 0.6, (point_count, 3))
    assert compare_with_sklearn(make_windows([points]), 1, Dbscan(eps=0.3, min_samples=3, alpha=1.0)) == 1


def test_eps_is_inclusive_and_min_samples_includes_the_point():
    segments = segment_windows(make_windows([[(1, 1, 0), (1.5, 1, 0), (3, 1, 0)]]), 1)
    assert cluster_segments(segments, Dbscan(eps=0.5, min_samples=2, alpha=1.0)).labels.tolist() == [0, 0, -1]
