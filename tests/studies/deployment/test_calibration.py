"""What an exported model detects and rejects."""

from dataclasses import replace

import numpy as np
import pytest

import millitune
from pipelines.inference.export_format import encode_detector
from pipelines.inference.predict import predict
from pipelines.inference.prediction import NOBODY, UNKNOWN
from pipelines.inference.recognizer import Recognizer
from studies.deployment.candidate import ExportCandidate
from studies.deployment.export import export
from tests.gestures import (
    FPS,
    GESTURE_DISPLACEMENTS,
    join_with_pauses,
    make_clip_dataset,
    make_gesture_dataset,
    simulate_circling,
    simulate_gesture,
    simulate_movement,
)

GESTURES = list(GESTURE_DISPLACEMENTS)
NEW_SUBJECT_DATASET = make_gesture_dataset(1, 20, seed=1)


@pytest.fixture(scope="module")
def recognizer(gesture_model):
    return Recognizer.load(gesture_model)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def predict_labels(recognizer, frames):
    return [window.label for window in predict(recognizer, make_clip_dataset([frames])).windows]


def test_each_new_gesture_is_detected_once_at_its_true_time(recognizer):
    dataset = NEW_SUBJECT_DATASET
    result = predict(recognizer, dataset)
    has_points = np.diff(dataset.offsets)[: dataset.recording_offsets[1]] > 0
    frame_ranges = np.flatnonzero(np.diff(has_points, prepend=False, append=False)).reshape(-1, 2) - [0, 1]
    true_events = {("push", start, end) for start, end in (frame_ranges / FPS).tolist()}
    events = [event for event in result.events if event.recording == dataset.recordings[0].name]
    assert {(event.label, event.start, event.end) for event in events} <= true_events
    assert (result.scores.actions, result.scores.false_alarms) == (60, 0)
    assert result.scores.recall > 0.85


def test_gesture_is_detected_at_a_greater_range(recognizer, rng):
    frames = join_with_pauses(simulate_gesture("lift", rng, centre=(0, 3.5, 1)) for _ in range(20))
    assert predict_labels(recognizer, frames).count("lift") > 16


@pytest.mark.parametrize("run_length", [14, 300])
def test_unseen_movement_is_unknown(recognizer, rng, run_length):
    frames = join_with_pauses(simulate_circling(rng, run_length) for _ in range(600 // run_length))
    assert set(predict_labels(recognizer, frames)) == {UNKNOWN}
    zero_thresholds = {f"events.{name}": 0 for name in ("unclear", "unclear_if_long", "unfamiliar")}
    assert set(predict_labels(recognizer.with_rules(zero_thresholds), frames)) <= set(GESTURES)


def test_gestures_are_detected_when_clutter_fills_the_pauses(recognizer, rng):
    frames = join_with_pauses([*simulate_gesture(label, rng), *[np.empty((0, 5))] * 20] for label in GESTURES * 4)
    cluttered_frames = [frame if len(frame) else np.array([[0.01, 2.01, 1.01, 0, 15]]) for frame in frames]
    result = predict(recognizer, make_clip_dataset([cluttered_frames]))
    assert len(result.windows) == 12
    assert len(result.events) >= 8
    assert all(event.label == GESTURES[round(event.start / 4.2) % 3] for event in result.events)


def test_long_run_without_rests_gets_sliding_windows(recognizer, rng):
    frames = [frame for label in GESTURES * 6 for frame in simulate_gesture(label, rng)]
    model = recognizer.with_rules({"events.unclear_if_long": 0.001, "events.hold": 0})
    result = predict(model, make_clip_dataset([frames]))
    assert {window.last_frame - window.first_frame + 1 for window in result.windows} == {recognizer.window}
    assert len(result.events) > 8
    assert all(1 < event.end - event.start < 2 for event in result.events)


def test_thresholds_do_not_depend_on_the_test_set(gesture_result, recognizer, tmp_path):
    dataset = make_gesture_dataset()
    points = dataset.points.copy()
    points[dataset.offsets[dataset.recording_offsets[9]] :, :3] *= 3
    workspace = millitune.Workspace(replace(dataset, points=points, fingerprint="other"), out=tmp_path)
    result = millitune.ablate(workspace, millitune.AblationRequest(("probe",), ("none",), folds=1))
    actual = export(result, tmp_path, tmp_path / "model", stages="none")
    np.testing.assert_equal(encode_detector(actual.detector), encode_detector(recognizer.detector))
    assert actual.detector
    assert actual.rules.get_values() == recognizer.rules.get_values()


def test_fold_models_exclude_their_validation_subjects(gesture_result, recognizer):
    fold_models = ExportCandidate.select(*gesture_result).prepare_validation().fold_models
    assert len(fold_models) == 3
    for model in fold_models:
        assert not set(model.fold.training_set.subjects) & set(model.fold.test_set.subjects)
        assert not np.array_equal(model.recognizer.state["weights"], recognizer.state["weights"])


def test_recorded_movement_is_rejected_where_synthetic_negatives_fail(gesture_result, recognizer, tmp_path):
    def simulate_slanted_lifts(seed):
        rng = np.random.default_rng(seed)
        trajectory = np.outer(np.linspace(-0.5, 0.5, 14), (0.14, 0, 0.7))
        return join_with_pauses(simulate_movement(trajectory, rng) for _ in range(60))

    model = export(*gesture_result, tmp_path / "model", other=make_clip_dataset([simulate_slanted_lifts(0)]))
    frames = simulate_slanted_lifts(1)
    assert predict_labels(model, frames).count("lift") < predict_labels(recognizer, frames).count("lift") / 2
    assert predict(model, NEW_SUBJECT_DATASET).scores.recall > 0.8


def test_recorded_empty_scene_is_nobody(gesture_result, recognizer, tmp_path):
    def simulate_curtain(seed):
        return join_with_pauses(
            simulate_movement(np.zeros((14, 3)), np.random.default_rng([seed, index]), (1, 4, 2)) for index in range(40)
        )

    model = export(*gesture_result, tmp_path / "model", empty=make_clip_dataset([simulate_curtain(0)]))
    assert predict_labels(recognizer, simulate_curtain(1)).count(NOBODY) < 20
    assert predict_labels(model, simulate_curtain(1)).count(NOBODY) > 37
    assert predict(model, NEW_SUBJECT_DATASET).scores.recall > 0.8


def test_window_model_accepts_short_runs_and_gives_nobody_without_kept_points(workspace, small, tmp_path):
    request = millitune.AblationRequest(("probe",), ("crop",), folds=1, fixed={"crop.radius": 1.5})
    model = export(millitune.ablate(workspace, request), workspace.out, tmp_path / "model")
    fragmented = replace(small, breaks=small.breaks | (np.arange(len(small.breaks)) % 20 == 0))
    assert len(predict(model, fragmented).windows) >= len(small.breaks) // 20
    outside_crop = predict(model, replace(small, points=small.points + np.float32([0, 20, 0, 0, 0])))
    assert {window.label for window in outside_crop.windows} == {NOBODY}
    assert outside_crop.events == []


@pytest.mark.parametrize("points_per_frame", [9, 2])
def test_rare_class_is_neither_unknown_nor_nobody(tmp_path, rng, points_per_frame):
    """It is under 1% of the samples. With 2 points per frame, it is also far quieter than the other classes."""

    def simulate_clip(label, repetition_count):
        point_count = points_per_frame if label == "lift" else None
        runs = ([frame[:point_count] for frame in simulate_gesture(label, rng)] for _ in range(repetition_count))
        return join_with_pauses(runs)

    counts = {"push": 60, "swipe": 60, "lift": 1}
    clips = [simulate_clip(label, count) for _ in range(4) for label, count in counts.items()]
    workspace = millitune.Workspace(make_clip_dataset(clips, [*counts] * 4, np.arange(4).repeat(3)), out=tmp_path)
    result = millitune.ablate(workspace, millitune.AblationRequest(("probe",), ("none",), folds=1))
    model = export(result, tmp_path, tmp_path / "model")
    assert model.detector
    assert predict_labels(model, simulate_clip("lift", 25)).count("lift") >= 15
