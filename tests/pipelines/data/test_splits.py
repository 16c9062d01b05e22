from dataclasses import replace

import hypothesis
import numpy as np
import pytest
from hypothesis import strategies as st

from pipelines.core.errors import InputError
from pipelines.data.arrays import from_arrays
from pipelines.data.dataset import Dataset
from pipelines.data.duplicates import group_duplicate_recordings
from pipelines.data.folds import mark_covered_frames
from pipelines.data.splits import DEFAULT_FOLD_COUNT, Split, make_validation_folds
from pipelines.data.windows import cut_windows
from tests.pipelines.data.datasets import make_random_dataset


def add_official_split(dataset: Dataset, training_frame_count, test_frame_count):
    return replace(dataset, subsets=np.repeat([0, 1], [training_frame_count, test_frame_count]))


def get_default_kind(dataset):
    return Split(cut_windows(dataset)).kind


def test_default_split_is_strictest_possible():
    labels = ["a", "b", "a", "b"]
    assert get_default_kind(make_random_dataset([60] * 4, labels, [1, 1, 2, 2])) == "subject"
    assert get_default_kind(add_official_split(make_random_dataset([60] * 4, labels), 120, 120)) == "official"
    assert get_default_kind(make_random_dataset([60] * 4, labels)) == "recording"
    assert get_default_kind(make_random_dataset([600] * 2, labels[:2])) == "time"


def test_official_split_takes_precedence_over_subjects_unless_it_divides_a_recording():
    dataset = make_random_dataset([60] * 4, ["a", "b"] * 2, [1, 2, 2, 1])
    assert get_default_kind(add_official_split(dataset, 120, 120)) == "official"
    assert get_default_kind(add_official_split(dataset, 200, 40)) == "subject"


def test_first_fold_tests_last_subject_in_natural_order():
    samples = cut_windows(make_random_dataset([60] * 3, ["a"] * 3, ["s10", "s2", "s1"]))
    assert [fold.name for fold in Split(samples, "subject").make_folds()] == ["subject s10", "subject s2", "subject s1"]


@pytest.mark.parametrize("max_count", [None, DEFAULT_FOLD_COUNT])
@pytest.mark.parametrize("kind", ["subject", "recording", "time", "shuffled"])
def test_folds_test_each_sample_once(small, kind, max_count):
    samples = cut_windows(small, window=12, stride=2)
    folds = Split(samples, kind).make_folds(max_count)
    assert sorted(np.concatenate([fold.test for fold in folds])) == list(range(len(samples)))


def test_default_shuffled_folds_are_the_tenths_of_the_paper(small):
    split = Split(cut_windows(small, window=12, stride=2), "shuffled")
    assert [fold.key for fold in split.make_folds(DEFAULT_FOLD_COUNT)] == [fold.key for fold in split.make_folds()]


@pytest.mark.parametrize("kind", ["subject", "recording", "time", "shuffled"])
def test_overlap_between_training_set_and_test_set(small, kind):
    samples = cut_windows(small, window=12, stride=2)
    for fold in Split(samples, kind).make_folds():
        training_frames = set(samples[fold.train].windows.get_frame_indices())
        test_frames = set(samples[fold.test].windows.get_frame_indices())
        assert fold.shared_frame_count == len(training_frames & test_frames)
        assert (fold.shared_frame_count > 0) == (kind == "shuffled")
        assert bool(fold.find_shared_recordings()) == (kind in ("time", "shuffled"))
        for validation_fold in make_validation_folds(samples[fold.train]):
            assert validation_fold.shared_frame_count == 0
            assert not validation_fold.find_shared_recordings()


@pytest.mark.parametrize("kind", ["subject", "official", "recording", "random"])
def test_impossible_split_is_rejected(kind):
    with pytest.raises(InputError, match=kind):
        Split(cut_windows(make_random_dataset([60], ["a"])), kind).make_folds()


@hypothesis.given(st.sampled_from(["subject", "recording", "time"]), st.integers(1, 30), st.integers(1, 30))
def test_stride_never_moves_a_frame_between_subsets(small, kind, tuning_stride, test_stride):
    test_folds = {fold.name: fold for fold in Split(cut_windows(small, 20, test_stride), kind).make_folds()}
    for tuning_fold in Split(cut_windows(small, 20, tuning_stride), kind).make_folds():
        if test_fold := test_folds.get(tuning_fold.name):
            assert not (mark_covered_frames(tuning_fold.training_set) & mark_covered_frames(test_fold.test_set)).any()
            assert tuning_fold.key == test_fold.key


def test_twelve_subjects_are_each_tested_once_in_five_folds():
    samples = cut_windows(make_random_dataset([30] * 24, ["a", "b"] * 12, np.repeat(np.arange(12), 2)))
    test_subjects = [set(fold.test_set.subjects) for fold in Split(samples).make_folds(5)]
    assert sorted(map(len, test_subjects)) == [2, 2, 2, 3, 3]
    assert len(set.union(*test_subjects)) == 12


def make_overlapping_clips(subjects=None):
    """Return shuffled, overlapping clips of eight recordings, and the source recording of each clip."""
    rng = np.random.default_rng(0)
    recordings = rng.normal(2, 0.3, (8, 30, 6, 3))
    order = rng.permutation(8 * 5)
    clips = np.array(
        [recording[start : start + 10, rng.permutation(6)] for recording in recordings for start in range(0, 25, 5)]
    )
    sources = np.repeat(np.arange(8), 5)[order]
    return cut_windows(from_arrays(clips[order], sources % 2, subjects)), sources


def test_recordings_with_duplicate_frames_stay_in_one_subset():
    samples, sources = make_overlapping_clips()
    for outer_fold in Split(samples).make_folds():
        for fold in (outer_fold, *make_validation_folds(outer_fold.training_set)):
            assert not set(sources[fold.training_set.recordings]) & set(sources[fold.test_set.recordings])
            assert fold.shared_frame_count == 0
    assert Split(samples, "shuffled").make_folds()[0].shared_frame_count > 0


def test_duplicate_of_test_recording_under_another_subject_is_excluded():
    samples, sources = make_overlapping_clips(subjects=["ann"] * 3 + ["bob"] * 37)
    fold = Split(samples, "subject").make_folds()[-1]
    assert set(sources[fold.training_set.recordings]) == set(range(8)) - set(sources[:3])


def test_repeated_static_frames_are_not_duplicates():
    static_frames = np.broadcast_to(np.random.default_rng(0).normal(2, 0.3, (6, 3)), (10, 6, 3))
    recordings = np.random.default_rng(1).normal(2, 0.3, (4, 10, 6, 3))
    dataset = from_arrays([np.concatenate([static_frames, frames]) for frames in recordings])
    assert len(set(group_duplicate_recordings(dataset))) == 4


def test_subject_split_tolerates_recordings_without_subject():
    dataset = make_random_dataset([60] * 6, ["a", "b", "a", "b", "empty", "a"], [1, 1, 2, 2, None, None])
    split = Split(cut_windows(dataset))
    assert split.kind == "subject"
    assert [set(fold.training_set.recordings) for fold in split.make_folds()] == [{0, 1, 4}, {2, 3, 4}]
    always_trained, excluded = split.find_unassigned_recordings()
    assert always_trained.tolist() == [4]
    assert excluded.tolist() == [5]


@hypothesis.given(st.integers(2, 12), st.integers(2, 7), st.booleans())
def test_recording_split_trains_on_every_class(class_count, take_count, sorted_by_class):
    classes = np.arange(class_count)
    labels = np.repeat(classes, take_count) if sorted_by_class else np.tile(classes, take_count)
    recordings = np.random.default_rng(0).normal(2, 0.3, (len(labels), 6, 4, 3))
    for fold in Split(cut_windows(from_arrays(recordings, labels)), "recording").make_folds():
        assert set(fold.training_set.labels) == set(range(class_count))
