from itertools import product
from typing import NamedTuple

import numpy as np
import pytest

from pipelines.core.errors import InputError
from pipelines.data.arrays import from_arrays
from pipelines.data.selection import build_factor_table, select_recordings
from pipelines.data.splits import Split
from pipelines.data.windows import cut_windows


class Condition(NamedTuple):
    subject: str
    distance: str
    label: str


CONDITIONS = [
    Condition(*values)
    for values in product(["ann", "bob", "cy", "di"], ["1.2m", "2.4m", "12m"], ["sit", "wave", "wvae"])
]


@pytest.fixture(scope="module")
def dataset():
    subjects, distances, labels = zip(*CONDITIONS, strict=True)
    points = np.random.default_rng(0).normal(2, 0.3, (len(CONDITIONS), 8, 5, 3))
    return from_arrays(points, labels, subjects, factors={"distance": distances})


def get_conditions(samples):
    return {CONDITIONS[index] for index in samples.recordings}


def test_only_skip_and_rename_combine(dataset):
    rename = {"wvae": "wave"}
    selection = select_recordings(dataset, {"distance": ["1.2", "2.4M"]}, {"subject": "bob", "label": ["sit"]}, rename)
    expected_indices = [
        index
        for index, (subject, distance, label) in enumerate(CONDITIONS)
        if distance != "12m" and subject != "bob" and label != "sit"
    ]
    expected_points = dataset.points.reshape(len(CONDITIONS), -1, 3)[expected_indices].reshape(-1, 3)
    np.testing.assert_array_equal(selection.points, expected_points)
    assert selection.classes == ("wave",)
    assert set(selection.labels) == {0}
    expected_subjects = [CONDITIONS[index].subject for index in expected_indices]
    assert build_factor_table(selection)["subject"].tolist() == expected_subjects
    assert selection.fingerprint != select_recordings(dataset, {}, {}, rename).fingerprint != dataset.fingerprint


@pytest.mark.parametrize(
    ("only", "message"),
    [
        ({"room": ["a"]}, "subject, distance"),
        ({"distance": ["1"]}, "1.2m, 2.4m, 12m"),
        ({"label": ["run"]}, "sit, wave"),
    ],
)
def test_unknown_name_error_lists_valid_names(dataset, only, message):
    with pytest.raises(InputError, match=message):
        select_recordings(dataset, only, {}, {})


@pytest.mark.parametrize(("max_count", "expected_count"), [(None, 12), (5, 4)])
def test_two_factor_split_holds_out_both_and_tests_each_recording_once(dataset, max_count, expected_count):
    folds = Split(cut_windows(dataset), "subject+distance").make_folds(max_count)
    assert len(folds) == expected_count
    assert sorted(row for fold in folds for row in get_conditions(fold.test_set)) == sorted(CONDITIONS)
    for fold in folds:
        subjects, distances, _ = map(set, zip(*get_conditions(fold.test_set), strict=True))
        expected = {row for row in CONDITIONS if row.subject not in subjects and row.distance not in distances}
        assert get_conditions(fold.training_set) == expected


def test_explicit_test_set(dataset):
    (fold,) = Split(cut_windows(dataset), test={"distance": ["12"]}).make_folds()
    assert get_conditions(fold.test_set) == {row for row in CONDITIONS if row.distance == "12m"}
    assert get_conditions(fold.training_set) == {row for row in CONDITIONS if row.distance != "12m"}


def test_explicit_test_set_combines_with_subject_split(dataset):
    samples = cut_windows(dataset)
    split = Split(samples, "subject", {"distance": ["12"]})
    for fold, subject in zip(split.make_folds(), ["di", "cy", "bob", "ann"], strict=True):
        expected_test = {row for row in CONDITIONS if row.subject == subject and row.distance == "12m"}
        expected_training = {row for row in CONDITIONS if row.subject != subject and row.distance != "12m"}
        assert get_conditions(fold.test_set) == expected_test
        assert get_conditions(fold.training_set) == expected_training
    assert split.slug != Split(samples, "subject").slug
