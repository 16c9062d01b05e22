import hypothesis
import numpy as np
from hypothesis import strategies as st

from pipelines.data.windows import cut_windows, partition_into_windows
from tests.pipelines.data.datasets import make_random_dataset


@hypothesis.given(st.lists(st.integers(-1, 1), min_size=1, max_size=8), st.integers(1, 9), st.integers(1, 4))
def test_no_window_spans_label_change_unlabelled_frame_or_recording_boundary(run_labels, window, stride):
    labels = np.repeat([0, *run_labels], 5)
    dataset = make_random_dataset([len(labels), 7], [labels, 0])
    samples = cut_windows(dataset, window, stride)
    for start, length in zip(samples.windows.starts, samples.windows.lengths, strict=True):
        assert set(dataset.labels[start : start + length]) in ({0}, {1})
        assert not dataset.breaks[start + 1 : start + length].any()
    assert partition_into_windows(dataset, window).get_frame_indices().tolist() == list(range(len(labels) + 7))


def test_short_run_is_skipped_unless_it_is_a_whole_recording():
    samples = cut_windows(make_random_dataset([14, 2], [[0] * 3 + [1] * 4 + [0] * 7, 1]), window=10)
    assert samples.windows.lengths.tolist() == [4, 7, 2]
    assert samples.short_run_count == 1


def test_default_window_is_two_seconds_limited_to_median_run():
    assert cut_windows(make_random_dataset([100], fps=15)).window == 30
    assert cut_windows(make_random_dataset([100])).window == 50
    assert cut_windows(make_random_dataset([20, 24, 90])).window == 24
