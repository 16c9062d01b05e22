from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

import millitune
from pipelines.core.errors import InputError
from pipelines.core.files import write_text
from pipelines.core.ragged import compute_offsets
from pipelines.data.arrays import from_arrays
from pipelines.data.dataset import GHOST, PERSON, Dataset
from pipelines.data.source import Source
from pipelines.inference.predict import predict
from pipelines.inference.prediction import NOBODY, NOT_READY
from pipelines.inference.recognizer import Recognizer
from pipelines.io.load import load
from tests.pipelines.io.clips import format_table

RECORDING_NAME = "subject99/high/1.csv"


class TiltedSensorModel(NamedTuple):
    recognizer: Recognizer
    training_data: Dataset
    recording_path: Path


@pytest.fixture(scope="module")
def recognizer(shared_export_directory):
    return Recognizer.load(shared_export_directory)


@pytest.fixture(scope="module")
def tilted_sensor_model(tmp_path_factory):
    """A model of repetitions, from a tilted radar that faces along x and reports centimetres."""
    directory = tmp_path_factory.mktemp("tilted")
    rng = np.random.default_rng(0)
    frame_numbers = np.flatnonzero(np.arange(200) % 25 < 13).repeat(9)
    for subject, (label, y, z) in product((97, 98, 99), [("low", -400, -80), ("high", 400, 20)]):
        rows = np.column_stack([frame_numbers, rng.normal((200, y, z), 20, (len(frame_numbers), 3))])
        write_text(directory / f"data/subject{subject}/{label}/1.csv", format_table(rows.tolist(), ["frame", *"xyz"]))
    source = Source(directory / "data", fps=10, units="cm", height=2, tilt=20)
    workspace = millitune.Workspace(source, out=directory / "runs")
    result = millitune.ablate(workspace, millitune.AblationRequest(folds=1, models=("probe",), stages=("none",)))
    millitune.export(result, workspace.out, directory / "model", stages="none")
    return TiltedSensorModel(
        Recognizer.load(directory / "model"), workspace.dataset, directory / "data" / RECORDING_NAME
    )


def get_frame(dataset, index):
    return dataset.points[dataset.offsets[index] : dataset.offsets[index + 1]]


def test_live_predictions_equal_batch_predictions(recognizer, small):
    live = recognizer.live()
    live_predictions = [live.push(get_frame(small, index)) for index in range(70)]
    for expected in predict(recognizer, small).windows[:3]:
        actual = live_predictions[expected.last_frame - small.frame_numbers[0]]
        assert (actual.label, actual.confidence) == (expected.label, pytest.approx(expected.confidence))


def test_scene_with_only_clutter_and_noise_is_nobody(recognizer, small):
    keep = ~np.isin(small.origins, [PERSON, GHOST])
    empty_scene = replace(small, points=small.points[keep], offsets=compute_offsets(keep)[small.offsets])
    assert {window.label for window in predict(recognizer, empty_scene).windows} == {NOBODY}
    assert NOBODY not in {window.label for window in predict(recognizer, small).windows}
    live = recognizer.live()
    assert [live.push([]).label for _ in range(recognizer.window)][-1] == NOBODY


def test_live_is_not_ready_until_the_window_fills_at_the_start_and_after_a_pause(recognizer, small):
    live = recognizer.live()
    frame_numbers = [*range(60), *range(90, 145)]
    labels = {number: live.push(get_frame(small, index), number).label for index, number in enumerate(frame_numbers)}
    assert [number for number, label in labels.items() if label != NOT_READY] == [*range(49, 60), *range(139, 145)]


def test_new_files_are_read_with_the_options_of_training(tilted_sensor_model):
    recognizer, training_data, path = tilted_sensor_model
    index = [recording.name for recording in training_data.recordings].index(RECORDING_NAME)
    start, stop = training_data.offsets[training_data.recording_offsets[index : index + 2]]
    dataset = load(recognizer.configure_source(Source(path)))
    np.testing.assert_array_equal(dataset.points, training_data.points[start:stop])
    assert recognizer.configure_source(Source(path, units="m", height=0)).height == 0


@pytest.mark.parametrize("sends_empty_frames", [False, True])
def test_live_labels_each_repetition_once_as_predict_does(tilted_sensor_model, sends_empty_frames):
    recognizer = tilted_sensor_model.recognizer.with_rules({"events.unclear": 0, "events.unfamiliar": 0})
    path = tilted_sensor_model.recording_path
    rows = np.loadtxt(path, delimiter=",", skiprows=1)
    frame_numbers = range(201) if sends_empty_frames else [*np.unique(rows[:, 0]).astype(int), 200]
    live = recognizer.live()
    predictions = [live.push(rows[rows[:, 0] == number, 1:], number) for number in frame_numbers]
    expected = predict(recognizer, load(recognizer.configure_source(Source(path)))).windows
    assert [(prediction.label, prediction.confidence) for prediction in predictions if prediction.confidence] == [
        (window.label, pytest.approx(window.confidence)) for window in expected
    ]
    assert (len(expected), len({window.label for window in expected})) == (8, 2)


def test_wrong_frame_rate_and_missing_channel_are_rejected(recognizer, small):
    with pytest.raises(InputError, match="frames per second"):
        predict(recognizer, replace(small, fps=10))
    with pytest.raises(InputError, match="needs doppler"):
        predict(recognizer, from_arrays([np.ones((60, 2, 3))]))
