"""Score exported models with their default thresholds: python -m benchmarks.deployment DATA [PART ...]"""

import copy
import subprocess
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean
from typing import Self

import numpy as np

from benchmarks.gestures import mark_inner_repetitions
from benchmarks.harness import REPOSITORY_ROOT, SCRIPT_DIRECTORY, BenchmarkContext, BenchmarkPart, run_parts
from millitune import AblationRequest, Dataset, Event, Recognizer, Source, Workspace, ablate, export, tune
from pipelines.core.ragged import Windows, compute_offsets
from pipelines.core.types import BoolArray, FloatArray
from pipelines.data.dataset import UNLABELLED, RecordingInfo
from pipelines.data.folds import mark_covered_frames
from pipelines.data.windows import Samples, partition_into_windows
from pipelines.inference.event_scores import EventScores, match_events
from pipelines.inference.open_set.negatives import remove_person
from pipelines.inference.prediction import NOBODY, UNKNOWN
from pipelines.inference.windowed_dataset import WindowedDataset
from pipelines.io.load import load
from pipelines.simulation.perturbations import SCORING, Perturber, Stress

MODEL_NAMES = ("temporal", "probe")
REMOVAL_RADIUS_METRES = 1.0
SPLICED_ACTION_FRAMES = 300
SPLICED_EMPTY_FRAMES = 150
CALIBRATION_BIN_COUNT = 15
COMPARED_SAMPLE_COUNT = 500
# The subjects of DATA/everyday, by the numbers in their file names.
CALIBRATION_SUBJECTS = ("804", "806", "814")
TEST_SUBJECTS = ("818", "822", "826")


@dataclass(frozen=True)
class CalibrationSamples:
    """A recognizer's output on a test set, with one element per sample."""

    confidences: FloatArray
    is_correct: BoolArray
    is_action: BoolArray
    """Whether the prediction is an action, and neither unknown nor nobody."""

    @classmethod
    def from_test_set(cls, recognizer: Recognizer, test_set: Samples) -> Self:
        probabilities = recognizer.predict_probabilities(test_set.windows)
        is_action = np.array([prediction.is_action for prediction in recognizer.predict(test_set.windows)])
        return cls(probabilities.max(axis=1), probabilities.argmax(axis=1) == test_set.labels, is_action)


def compute_calibration_error(confidences: FloatArray, is_correct: BoolArray) -> float:
    """Return the expected calibration error over `CALIBRATION_BIN_COUNT` bins of equal width."""
    bin_indices = np.minimum(confidences * CALIBRATION_BIN_COUNT, CALIBRATION_BIN_COUNT - 1).astype(int)
    return float(np.abs(np.bincount(bin_indices, confidences - is_correct)).sum() / len(bin_indices))


def format_calibration(folds: Sequence[CalibrationSamples]) -> str:
    confidences = np.concatenate([fold.confidences for fold in folds])
    is_correct = np.concatenate([fold.is_correct for fold in folds])
    is_action = np.concatenate([fold.is_action for fold in folds])
    return (
        f"calibration error {compute_calibration_error(confidences, is_correct):.3f}, "
        f"of the actions {compute_calibration_error(confidences[is_action], is_correct[is_action]):.3f}; "
        f"{is_action.mean():.1%} get an action"
    )


def export_folds(
    workspace: Workspace, model_name: str, stages: str, fold_count: int | None, other: Dataset | None = None
) -> Iterator[tuple[Recognizer, Samples]]:
    """Yield each fold's model, exported and loaded again, with the fold's test set. None takes the default folds."""
    result = ablate(workspace, AblationRequest(models=(model_name,), stages=(stages,), folds=fold_count))
    directory = workspace.out / "model"
    for fold_index, fold_id in enumerate(workspace.partition.list_fold_ids(fold_count)):
        fold_result = copy.replace(result, cells=[cell for cell in result.cells if cell.fold == fold_index])
        export(fold_result, workspace.out, directory, other=other, force=True)
        yield Recognizer.load(directory), workspace.partition.get_fold(fold_id).test_set


def export_first_fold(workspace: Workspace, model_name: str, stages: str) -> tuple[Recognizer, Samples]:
    return next(export_folds(workspace, model_name, stages, fold_count=1))


def detect_events(
    recognizer: Recognizer, dataset: Dataset, frame_mask: BoolArray | None = None
) -> tuple[WindowedDataset, list[Event]]:
    windowed = WindowedDataset.from_dataset(replace(dataset, fps=recognizer.fps), recognizer.windowing, frame_mask)
    predictions = recognizer.predict(windowed.samples.windows, windowed.in_long_runs)
    return windowed, windowed.detect_events(predictions, recognizer.rules)


def get_hours(windowed: WindowedDataset) -> float:
    if windowed.hours is None:
        raise ValueError(f"{windowed.dataset.name} has no frame rate, so its duration is unknown")
    return windowed.hours


def count_inner_detections(recognizer: Recognizer, test_set: Samples) -> tuple[int, int]:
    """Return how many inner repetitions match an event, and how many there are."""
    _, events = detect_events(recognizer, test_set.dataset, mark_covered_frames(test_set))
    inner_frames = mark_covered_frames(test_set[mark_inner_repetitions(test_set)])
    windowed = WindowedDataset.from_dataset(test_set.dataset, recognizer.windowing, inner_frames)
    actions = windowed.list_actions(recognizer.classes)
    return len(match_events(events, actions)), len(actions)


def print_gesture_scores(
    workspace: Workspace, model_name: str, negatives: Dataset, other: Dataset | None = None
) -> None:
    """Print the recall on the test sets, and the false alarms on `negatives`. `other` is passed to `export`."""
    detection_counts = []
    false_alarm_rates = []
    calibrations = []
    for recognizer, test_set in export_folds(workspace, model_name, "none", None, other):
        detection_counts.append(count_inner_detections(recognizer, test_set))
        windowed, events = detect_events(recognizer, negatives)
        hours = get_hours(windowed)
        false_alarm_rates.append(len(events) / hours)
        calibrations.append(CalibrationSamples.from_test_set(recognizer, test_set))
    title = f"{model_name}, with other movement" if other else model_name
    detected_count, action_count = np.sum(detection_counts, axis=0)
    fold_recalls = " ".join(f"{detected / total:.1%}" for detected, total in detection_counts)
    fold_rates = " ".join(f"{rate:.1f}" for rate in false_alarm_rates)
    print(
        f"{title}: recall {detected_count / action_count:.1%} ({fold_recalls}); "
        f"{fmean(false_alarm_rates):.1f} false alarms per hour ({fold_rates}) in {hours:.2f} h; "
        f"{format_calibration(calibrations)}"
    )


def load_everyday_movement(context: BenchmarkContext, subjects: Sequence[str]) -> Dataset:
    source = Source(context.data_directory / "everyday", pattern="point_{subject}_tiny.csv", fps=10)
    return Workspace(load(source), only={"subject": list(subjects)}).dataset


def benchmark_gestures(context: BenchmarkContext) -> None:
    """Score mTransSee's gestures as events, and count false alarms on everyday movement."""
    all_movement = load_everyday_movement(context, CALIBRATION_SUBJECTS + TEST_SUBJECTS)
    calibration_movement = load_everyday_movement(context, CALIBRATION_SUBJECTS)
    test_movement = load_everyday_movement(context, TEST_SUBJECTS)
    for model_name in MODEL_NAMES:
        print_gesture_scores(context.create_workspace("mTransSee", jobs=None), model_name, all_movement)
        print_gesture_scores(context.create_workspace("mTransSee"), model_name, test_movement, calibration_movement)


def remove_subject(windows: Windows) -> Windows:
    return remove_person(windows, np.full(len(windows), REMOVAL_RADIUS_METRES))


def print_empty_scene_scores(workspace: Workspace, model_name: str, stages: str, fold_count: int | None) -> None:
    labels = []
    calibrations = []
    for recognizer, test_set in export_folds(workspace, model_name, stages, fold_count):
        labels += [prediction.label for prediction in recognizer.predict(remove_subject(test_set.windows))]
        calibrations.append(CalibrationSamples.from_test_set(recognizer, test_set))
    nobody_fraction = labels.count(NOBODY) / len(labels)
    unknown_fraction = labels.count(UNKNOWN) / len(labels)
    print(
        f"{workspace.dataset.name}, {model_name} after {stages}: "
        f"without the person {nobody_fraction + unknown_fraction:.1%} get no action, "
        f"{nobody_fraction:.1%} as nobody present; with the person: {format_calibration(calibrations)}"
    )


def benchmark_empty_scenes(context: BenchmarkContext) -> None:
    """Score test windows from which the points near the person are removed, which leaves clutter and multipath."""
    tune(context.create_workspace("MMActivity"), "all")
    for model_name in MODEL_NAMES:
        for stages in ("none", "best"):
            print_empty_scene_scores(context.create_workspace("MMActivity"), model_name, stages, fold_count=1)
        print_empty_scene_scores(context.create_workspace("MARS", jobs=None), model_name, "none", fold_count=None)


def benchmark_shifted_subjects(context: BenchmarkContext) -> None:
    """Score the probe after `tune all`, with the person shifted 0.9 to 3 m from the position in training."""
    for dataset_name in ("MARS", "MMActivity"):
        workspace = context.create_workspace(dataset_name)
        tune(workspace, "all")
        recognizer, test_set = export_first_fold(workspace, "probe", "best")
        classes = np.array(recognizer.classes)
        shifted_windows = Perturber(test_set).perturb(Stress.parse("shift:3"), np.arange(len(test_set)), 0, SCORING)
        for condition, windows in (("unshifted", test_set.windows), ("shifted", shifted_windows)):
            labels = [prediction.label for prediction in recognizer.predict(windows)]
            correct_fraction = np.mean(classes[test_set.labels] == labels)
            wrong_fraction = np.isin(labels, classes).mean() - correct_fraction
            print(
                f"{dataset_name} after {recognizer.point_pipeline.stages}, {condition}: "
                f"{correct_fraction:.1%} correct, {wrong_fraction:.1%} wrong"
            )


def splice_recordings(test_set: Samples) -> Dataset:
    """Concatenate the start of each recording in random order, each followed by frames of it without the person."""
    dataset = test_set.dataset
    windows = partition_into_windows(dataset, test_set.window)
    pieces = []
    labels = []
    for recording_index in np.random.default_rng(0).permutation(np.unique(test_set.recordings)):
        start, stop = dataset.recording_offsets[recording_index : recording_index + 2]
        is_selected = (windows.starts >= start) & (windows.starts < min(stop, start + SPLICED_ACTION_FRAMES))
        action_windows = windows[np.flatnonzero(is_selected)]
        empty_windows = remove_subject(action_windows[: SPLICED_EMPTY_FRAMES // test_set.window + 1])
        pieces += [action_windows.compact(), empty_windows]
        labels += [dataset.labels[start], UNLABELLED]
    frame_sizes = np.concatenate([piece.get_frame_sizes() for piece in pieces])
    frame_numbers = np.arange(len(frame_sizes))
    return replace(
        dataset,
        points=np.concatenate([piece.points for piece in pieces]),
        offsets=compute_offsets(frame_sizes),
        frame_numbers=frame_numbers,
        times=None,
        breaks=frame_numbers == 0,
        labels=np.repeat(labels, [piece.lengths.sum() for piece in pieces]),
        recordings=(RecordingInfo("spliced", None, ""),),
        recording_offsets=np.array([0, len(frame_sizes)]),
        subsets=None,
    )


def print_withheld_class_scores(recognizer: Recognizer, recording: Dataset, withheld_label: int) -> None:
    windowed, events = detect_events(recognizer, recording)
    windows = windowed.samples.windows
    is_withheld_frame = recording.labels == withheld_label
    is_withheld = is_withheld_frame[windows.starts] & is_withheld_frame[windows.starts + windows.lengths - 1]
    unknown_fraction = fmean(prediction.label == UNKNOWN for prediction in recognizer.predict(windows[is_withheld]))
    actions = windowed.list_actions(recognizer.classes)
    scores = EventScores.from_events(events, actions, windowed.hours)
    matches = match_events(events, actions)
    start_error = np.median([event.start - action.start for event, action in matches if event.start is not None])
    end_error = np.median([event.end - action.end for event, action in matches if event.end is not None])
    print(
        f"Without {recording.classes[withheld_label]}: {unknown_fraction:.1%} unknown; "
        f"{scores.true_positives} of {scores.actions} detected, "
        f"{scores.false_alarms} false alarms in {60 * get_hours(windowed):.0f} min, delay {scores.delay:.1f} s, "
        f"median error of start and end {start_error:+.2f} and {end_error:+.2f} s"
    )


def benchmark_withheld_classes(context: BenchmarkContext) -> None:
    """Train `temporal` on MMActivity without each class in turn, and detect events in a recording of all classes."""
    workspace = context.create_workspace("MMActivity")
    recording = splice_recordings(workspace.partition.folds[0].test_set)
    for label, class_name in enumerate(recording.classes):
        reduced_workspace = replace(workspace, skip={"label": [class_name]})
        tune(reduced_workspace, "all")
        recognizer, _ = export_first_fold(reduced_workspace, "temporal", "best")
        print_withheld_class_scores(recognizer, recording, label)


def benchmark_small_install(context: BenchmarkContext) -> None:
    """Install the runtime package in a new environment, time a network there, and compare it with torch."""
    environment = context.work_directory / "small"
    subprocess.run([sys.executable, "-m", "venv", "--clear", environment], check=True)
    subprocess.run(
        [environment / "bin/pip", "install", "--quiet", "--no-compile", REPOSITORY_ROOT / "runtime"], check=True
    )
    workspace = context.create_workspace("MMActivity")
    recognizer, _ = export_first_fold(workspace, "temporal", "none")
    model_directory = context.work_directory / "small-model"
    probabilities_path = context.work_directory / "small.npy"
    recognizer.save(model_directory, force=True)
    command: list[str | Path] = [environment / "bin/python", "-I", SCRIPT_DIRECTORY / "small_install.py"]
    command += [model_directory, context.get_dataset_path("MMActivity"), str(COMPARED_SAMPLE_COUNT), probabilities_path]
    subprocess.run(command, cwd=context.work_directory, env={"MILLITUNE_THREADS": "1"}, check=True)

    windows = workspace.samples.subsample(COMPARED_SAMPLE_COUNT).windows
    torch_probabilities = replace(recognizer, graph=None).predict_probabilities(windows)
    print(
        f"Its probabilities differ from torch's by {abs(np.load(probabilities_path) - torch_probabilities).max():.1e}"
    )
    files = [path for path in environment.rglob("*") if path.is_file() and not path.is_symlink()]
    print(f"The environment takes {sum(path.stat().st_size for path in files) / 1e6:.0f} MB after use.")


PARTS: dict[str, BenchmarkPart] = {
    "gestures": benchmark_gestures,
    "room": benchmark_empty_scenes,
    "further": benchmark_shifted_subjects,
    "withheld": benchmark_withheld_classes,
    "small": benchmark_small_install,
}

if __name__ == "__main__":
    run_parts(PARTS, __doc__)
