import hypothesis
import numpy as np
import pytest
from hypothesis import strategies as st

from pipelines.combinations import PAPER_COMBINATIONS, Stages
from pipelines.config import PipelineConfig
from pipelines.core import ragged
from pipelines.core.errors import InputError
from pipelines.data.windows import cut_windows
from pipelines.preprocess import preprocess, preprocess_stacked
from pipelines.stream import Stream
from tests import reference
from tests.clouds import configs, make_drifting_blobs, make_windows, seeds, split_by_window

PAPER = PipelineConfig.paper()
CONFIG_WITH_ZONE = PAPER.with_values({"zone.x": 0, "zone.y": 2})
COMBINATIONS = [
    *PAPER_COMBINATIONS,
    *map(Stages.parse, ["thin", "outliers", "crop+static+hg", "static+ds+hg+km+zone+rivals"]),
]


def assert_equals_reference(windows, config, stages):
    for index, keep in enumerate(split_by_window(windows, preprocess(windows, config, stages))):
        anchor = None if windows.anchors is None else windows.anchors[index]
        expected = reference.compute_keep_mask(reference.get_frames(windows, index), config, stages, anchor)
        assert np.array_equal(keep, expected), f"window {index}"


def get_frame(dataset, index):
    return dataset.points[dataset.offsets[index] : dataset.offsets[index + 1]]


@pytest.mark.parametrize("stages", PAPER_COMBINATIONS, ids=str)
@hypothesis.settings(max_examples=20)
@hypothesis.given(seeds, configs)
def test_mask_equals_reference(stages, seed, config):
    assert_equals_reference(make_drifting_blobs(seed), config, stages)


@pytest.mark.parametrize("dataset_name", ["mars", "mmactivity"])
def test_mask_equals_reference_on_real_data(request, dataset_name):
    samples = cut_windows(request.getfixturevalue(dataset_name), window=15).subsample(100)
    assert_equals_reference(samples.windows, PAPER, "ds+hg+km")


@hypothesis.given(seeds, configs, st.sampled_from(COMBINATIONS))
def test_mask_is_independent_of_chunks_threads_and_shared_frames(seed, config, stages):
    windows = make_drifting_blobs(seed)
    original_points = windows.points.copy()
    expected = preprocess(windows, config, stages)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ragged, "CHUNK_POINTS", 100)
        patch.setenv("MILLITUNE_THREADS", "3")
        np.testing.assert_array_equal(preprocess(windows, config, stages), expected)
    np.testing.assert_array_equal(preprocess(windows.compact(), config, stages), expected)
    np.testing.assert_array_equal(windows.compact(expected).points, original_points[windows.get_point_rows()[expected]])
    np.testing.assert_array_equal(windows.points, original_points)


@pytest.mark.parametrize("stages", COMBINATIONS, ids=str)
def test_empty_and_degenerate_windows(stages):
    assert len(preprocess(make_windows([[], [], []]), CONFIG_WITH_ZONE, stages)) == 0
    assert len(preprocess(make_windows([[(0, 2, 1)]], [[(0, 2, 1)] * 9] * 5), CONFIG_WITH_ZONE, stages)) == 46


@pytest.mark.parametrize("stages", COMBINATIONS, ids=str)
def test_stream_equals_batch(small, stages):
    windows = cut_windows(small, window=20, stride=1).windows[:30]
    expected = windows.compact(preprocess(windows, CONFIG_WITH_ZONE, stages))
    stream = Stream(CONFIG_WITH_ZONE, 20, stages, small.channels)
    clouds = [stream.push(get_frame(small, index)) for index in range(49)]
    for index, cloud in enumerate(clouds[19:]):
        np.testing.assert_array_equal(cloud, expected.cloud(index))


def test_stream_counts_lost_frames_and_restarts_after_a_pause():
    stream = Stream(PAPER, 4, "none")
    sizes = [len(stream.push([(1, 1, 1), (0, 0, 0), (np.nan, 1, 1)], number)) for number in (1, 2, 3, 6, 7, 30, 31, 0)]
    assert sizes == [1, 2, 3, 2, 2, 1, 2, 1]


def test_stream_rejects_invalid_arguments():
    with pytest.raises(InputError, match="columns x, y, z"):
        Stream(PAPER, 4, "none").push(np.ones((2, 5)))
    with pytest.raises(InputError, match="finite, not nan"):
        Stream(PAPER, 4, "none").push(np.ones((2, 3)), seconds=np.nan)
    with pytest.raises(InputError, match="at least 1 frame, not 0"):
        Stream(PAPER, 0)


@pytest.mark.parametrize("newest_first", [True, False])
@pytest.mark.parametrize("stages", PAPER_COMBINATIONS, ids=str)
def test_stacked_arrays_are_segmented_before_padding_is_removed(small, stages, newest_first):
    stacked = np.zeros((3, 50, 22, 3), np.float32)
    for index, padded_frame in enumerate(stacked.reshape(-1, 22, 3)):
        points = get_frame(small, index)[:22, :3]
        padded_frame[: len(points)] = points
    stacked = stacked.reshape(3, 1100, 3)
    cleaned = preprocess_stacked(stacked, PAPER, stages, newest_first)
    for sample, result in zip(stacked, cleaned, strict=True):
        segment_rows = [rows[sample[rows].any(axis=1)] for rows in np.split(np.arange(1100), 5)]
        if newest_first:
            segment_rows.reverse()
        keep = reference.compute_keep_mask([sample[rows].astype(float) for rows in segment_rows], PAPER, stages)
        kept_rows = np.concatenate(segment_rows)[keep]
        np.testing.assert_array_equal(result, sample * np.isin(np.arange(1100), kept_rows)[:, None])


@pytest.mark.parametrize("array", [np.zeros((5, 3)), np.zeros((1, 5, 2)), np.full((1, 5, 3), np.nan)])
def test_invalid_stacked_arrays_are_rejected(array):
    with pytest.raises(InputError):
        preprocess_stacked(array, PAPER)
