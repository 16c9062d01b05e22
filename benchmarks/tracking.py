"""Score and time the tracker, and its label for each person: python -m benchmarks.tracking DATA [PART ...]

DATA must also hold `walkers`. For the part `norfair`, NORFAIR_PYTHON names the interpreter of an environment with
norfair, scikit-learn and optuna. Times per frame are CPU times.
"""

import json
import os
import shlex
import subprocess
import tracemalloc
from collections import defaultdict
from dataclasses import replace
from functools import partial
from itertools import permutations
from pathlib import Path
from time import process_time

import numpy as np

from benchmarks.gestures import mark_inner_repetitions
from benchmarks.harness import SCRIPT_DIRECTORY, BenchmarkContext, BenchmarkPart, run_parts
from benchmarks.markdown import format_duration, print_header, print_row
from benchmarks.models import train_classifier
from benchmarks.timing import measure_min_seconds
from millitune import Pipeline, Source, Workspace
from pipelines.classifiers.base import Classifier
from pipelines.classifiers.people import PersonSamples
from pipelines.config import PipelineConfig
from pipelines.core.ragged import Windows, compute_offsets, concatenate_ranges
from pipelines.core.types import BoolArray
from pipelines.data.dataset import SUBJECT
from pipelines.data.repetitions import cut_samples
from pipelines.data.sequences import merge_windows_by_recording
from pipelines.data.splits import Split
from pipelines.data.windows import Samples
from pipelines.io.load import load
from pipelines.simulation.overlays import Scene
from pipelines.simulation.perturbations import SCORING, TUNING, Perturber, Stress
from pipelines.stages.track import Track
from pipelines.stages.tracking.ground_truth import load_ground_truth_scenes
from studies.tuning.specs.track import TrackStudy
from studies.tuning.tracking.scoring import create_overlay_sets

SEED_COUNT = 5
PERSON_COUNT_TITLES = ("1 person", "2", "3")
NORFAIR_SCENES_BY_PERSON_COUNT = {1: 2, 2: 4, 3: 6}
"""Norfair is tuned on this many of the overlays of `tune track`. On all of them it would take nearly an hour."""
MARS_SUBJECT_COUNT = 4
PAIRS_PER_TEST_SUBJECT = 15
PAIR_WINDOW_FRAMES = 50
PAIR_STRIDE_FRAMES = 10


def get_walkers_path(context: BenchmarkContext, name: str) -> Path:
    return context.data_directory / "walkers" / name


def benchmark_seeds(context: BenchmarkContext) -> None:
    """Tune on walkers/alone with each seed and score on walkers/scenes. Ablate the tracker with seed 0's values."""
    alone, scenes, paths = (shlex.quote(str(get_walkers_path(context, name))) for name in ("alone", "scenes", "paths"))
    print_header("Seed", *PERSON_COUNT_TITLES, "`tune track` took", "Defaults kept")
    scores_by_seed = {}
    for seed in range(SEED_COUNT):
        tuning_run = context.run_command(f"tune track --data {alone} --seed {seed} --out seed{seed} --json")
        tuning = tuning_run.parse_json()
        ablate_option = "--ablate" if seed == 0 else ""
        line = f"millitune track --data {scenes} --truth {paths} --config {tuning['config']} {ablate_option} --json"
        scores_by_seed[seed] = context.run_command(line).parse_json()["scores"]
        idf1_scores = scores_by_seed[seed][0]["idf1_by_people"].values()
        print_row(seed, *idf1_scores, format_duration(tuning_run.seconds), bool(tuning["kept_paper"]))
    print()
    print_header("Tracker", *PERSON_COUNT_TITLES, "Switches", "Count error", "Change of IDF1, 95%")
    for scores in scores_by_seed[0]:
        interval = "{:+.3f} to {:+.3f}".format(*scores["interval"]) if scores["interval"] else ""
        print_row(
            scores["name"], *scores["idf1_by_people"].values(), scores["switches"], scores["count_error"], interval
        )


def measure_seconds_per_frame(recordings: list[Windows]) -> float:
    config = PipelineConfig()
    seconds = measure_min_seconds(
        lambda: [config.build_group(Track).mark(recording) for recording in recordings], clock=process_time
    )
    return seconds / sum(int(recording.lengths[0]) for recording in recordings)


def create_norfair_tuning_scenes(context: BenchmarkContext) -> list[Scene]:
    workspace = Workspace(get_walkers_path(context, "alone"), out=context.work_directory / "runs")
    overlays = create_overlay_sets(workspace.partition.folds[0].training_set.windows, 1, 0, TUNING)[0]
    scenes = []
    for person_count, scene_count in NORFAIR_SCENES_BY_PERSON_COUNT.items():
        scenes += [scene for scene in overlays if scene.paths.shape[1] == person_count][:scene_count]
    return scenes


def load_test_scenes(context: BenchmarkContext) -> list[Scene]:
    samples = cut_samples(load(Source(get_walkers_path(context, "scenes"))), stride=1)
    return [scenes[0] for scenes in load_ground_truth_scenes(samples, get_walkers_path(context, "paths")).values()]


def write_scenes(scenes: list[Scene], directory: Path, prefix: str) -> None:
    """Write the arrays that scripts/norfair_tracker.py reads."""
    directory.mkdir(exist_ok=True)
    for index, scene in enumerate(scenes):
        np.savez(
            directory / f"{prefix}{index:03}.npz",
            points=scene.recording.cloud(0)[:, :2],
            offsets=compute_offsets(scene.recording.get_frame_sizes()),
            paths=scene.paths,
        )


def benchmark_norfair(context: BenchmarkContext) -> None:
    """Score DBSCAN with Norfair on walkers/scenes, with as many trials as `tune track`, and time both trackers."""
    interpreter = os.environ.get("NORFAIR_PYTHON")
    if not interpreter:
        raise SystemExit("NORFAIR_PYTHON is not set: name an interpreter that has norfair, scikit-learn and optuna")
    directory = context.work_directory / "norfair"
    test_scenes = load_test_scenes(context)
    write_scenes(create_norfair_tuning_scenes(context), directory, "tuning")
    write_scenes(test_scenes, directory, "test")
    trial_count = TrackStudy.default_trials
    script = SCRIPT_DIRECTORY / "norfair_tracker.py"
    document = json.loads(subprocess.check_output([interpreter, script, directory, str(trial_count)]))

    print_header("DBSCAN and Norfair", *PERSON_COUNT_TITLES)
    for name in ("default", "tuned"):
        print_row(name, *document[name].values())
    print(f"Its {trial_count} trials took {format_duration(document['tuning_seconds'])} and gave {document['params']}.")
    baseline_seconds = document["seconds_per_frame"]
    seconds = measure_seconds_per_frame([scene.recording for scene in test_scenes[::4]])
    print(
        f"A frame takes it {format_duration(baseline_seconds)} and `track` {format_duration(seconds)}: "
        f"{baseline_seconds / seconds:,.0f}×."
    )


def benchmark_recording_length(context: BenchmarkContext) -> None:
    """Measure the time and memory per frame on a scene of three people that is repeated up to 200 times."""
    samples = cut_samples(load(Source(get_walkers_path(context, "alone"))))
    scene = create_overlay_sets(samples.windows, 1, 0)[0][-1].recording
    print_header("Frames", "Time per frame", "Peak bytes per frame")
    for repeat_count in (2, 20, 200):
        frame_sizes = np.tile(scene.get_frame_sizes(), repeat_count)
        frame_count = len(frame_sizes)
        points = np.tile(scene.points, (repeat_count, 1))
        recording = Windows.from_contiguous_frames(points, frame_sizes, np.array([frame_count]), scene.channels)
        seconds = measure_seconds_per_frame([recording])
        tracemalloc.start()
        Track().mark(recording)
        _, peak_bytes = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        print_row(f"{frame_count:,}", format_duration(seconds), peak_bytes // frame_count)
    tracker = Track()
    frames = [replace(scene, starts=np.array([index]), lengths=np.array([1])) for index in scene.get_frame_indices()]
    seconds = measure_min_seconds(lambda: [tracker.mark(frame) for frame in frames], clock=process_time)
    print(f"Called from Python for one frame at a time, a frame takes {format_duration(seconds / len(frames))}.")


def mark_correct_samples(classifier: Classifier, pipeline: Pipeline, windows: Windows, test_set: Samples) -> BoolArray:
    """Mark the samples in which the subject's track gets the correct label."""
    people = PersonSamples.from_windows(pipeline, windows, classifier.encode)
    probabilities = people.predict_sample_probabilities(classifier, test_set.labels)
    is_correct: BoolArray = probabilities.argmax(axis=1) == test_set.labels
    return is_correct


def benchmark_gestures(context: BenchmarkContext, model_name: str) -> None:
    """Score mTransSee's inner repetitions of unseen subjects by distance, clean and with a real walker overlaid."""
    samples = cut_samples(context.load_dataset("mTransSee"))
    samples = samples[np.flatnonzero(mark_inner_repetitions(samples))]
    stress = Stress.parse(f"overlay:{get_walkers_path(context, 'alone')}")
    is_correct_by_title: dict[str, list[bool]] = defaultdict(list)
    distances = []
    for fold in Split(samples, "subject").make_folds(4):
        test_set = fold.test_set
        distances += [samples.dataset.recordings[index].factors["distance"] for index in test_set.recordings]
        overlaid_windows = Perturber(test_set).perturb(stress, np.arange(len(test_set)), 0, SCORING)
        for stages in ("none", "track"):
            pipeline = Pipeline.of(stages).fitted(fold.training_set)
            classifier = train_classifier(model_name, pipeline, fold.training_set)
            for condition, windows in (("clean", test_set.windows), ("walker", overlaid_windows)):
                if stages == "track":
                    is_correct = mark_correct_samples(classifier, pipeline, windows, test_set)
                else:
                    is_correct = classifier.predict_proba(classifier.encode(windows)).argmax(axis=1) == test_set.labels
                is_correct_by_title[f"{stages}, {condition}"].extend(is_correct)
    unique_distances = sorted(set(distances))
    print_header(model_name, "all", *unique_distances)
    for title, outcomes in is_correct_by_title.items():
        accuracies = [np.compress(np.array(distances) == distance, outcomes).mean() for distance in unique_distances]
        print_row(title, np.mean(outcomes), *accuracies)


def overlay_recordings(first: Windows, second: Windows, second_label: int, rng: np.random.Generator) -> Windows:
    """Translate two recordings to be 1.5 to 2.5 m apart, merge their frames, and cut the result into windows."""
    frame_count = min(first.lengths[0], second.lengths[0])
    angle = rng.uniform(-np.pi / 3, np.pi / 3)
    half_offset = rng.choice([-1, 1]) * rng.uniform(0.75, 1.25) * np.array([np.cos(angle), np.sin(angle)])
    first = replace(first, lengths=np.array([frame_count])).compact()
    second = replace(second, lengths=np.array([frame_count])).compact()
    midpoint = np.median(first.points[:, :2], axis=0)
    for recording, offset in ((first, half_offset), (second, -half_offset)):
        recording.points[:, :2] += midpoint + offset - np.median(recording.points[:, :2], axis=0)
    # Both arrays are (frames, 2), so their flattened order interleaves the two recordings frame by frame.
    frame_sizes = np.column_stack([first.get_frame_sizes(), second.get_frame_sizes()])
    first_rows = np.column_stack([first.offsets[:-1], second.offsets[:-1] + len(first.points)])
    starts = np.arange(0, frame_count - PAIR_WINDOW_FRAMES + 1, PAIR_STRIDE_FRAMES)
    return Windows(
        points=np.vstack([first.points, second.points])[concatenate_ranges(first_rows.ravel(), frame_sizes.ravel())],
        offsets=compute_offsets(frame_sizes.sum(axis=1)),
        starts=starts,
        lengths=np.full(len(starts), PAIR_WINDOW_FRAMES),
        channels=first.channels,
        recording_starts=np.array([0]),
        fps=first.fps,
        actors=np.repeat(np.tile([SUBJECT, second_label], frame_count), frame_sizes.ravel()),
    )


def benchmark_pairs(context: BenchmarkContext, model_name: str, test_subject_count: int) -> None:
    """Score overlays of two MARS recordings of different classes, by `test_subject_count` (1 or 2) unseen subjects."""
    rng = np.random.default_rng(0)
    is_single_correct: list[bool] = []
    is_pair_correct: list[bool] = []
    split = Split(cut_samples(context.load_dataset("MARS")), "subject")
    for fold in split.make_folds(MARS_SUBJECT_COUNT // test_subject_count):
        test_set = fold.test_set
        pipeline = Pipeline.of("track").fitted(fold.training_set)
        classifier = train_classifier(model_name, pipeline, fold.training_set)
        is_single_correct.extend(mark_correct_samples(classifier, pipeline, test_set.windows, test_set))
        recordings = merge_windows_by_recording(test_set.windows)
        _, first_samples = np.unique(test_set.recordings, return_index=True)
        labels = test_set.labels[first_samples]
        subjects = test_set.subjects[first_samples]
        pairs = [
            (first, second)
            for first, second in permutations(range(len(first_samples)), 2)
            if len({subjects[first], subjects[second]}) == test_subject_count and labels[first] != labels[second]
        ]
        for first, second in rng.permutation(pairs)[: PAIRS_PER_TEST_SUBJECT * test_subject_count]:
            windows = overlay_recordings(
                recordings[first : first + 1], recordings[second : second + 1], labels[second], rng
            )
            people = PersonSamples.from_windows(pipeline, windows, classifier.encode)
            probabilities = people.predict_sample_probabilities(classifier, np.full(len(windows), labels[first]))
            has_second_person = np.bincount(people.samples, people.actors == labels[second]) > 0
            is_pair_correct.extend((probabilities.argmax(axis=1) == labels[first]) & has_second_person)
    print(
        f"Both labels are correct in {np.mean(is_pair_correct):.1%} of {len(is_pair_correct):,} windows. "
        f"With one person, {np.mean(is_single_correct):.1%} are correct."
    )


PARTS: dict[str, BenchmarkPart] = {
    "seeds": benchmark_seeds,
    "norfair": benchmark_norfair,
    "growth": benchmark_recording_length,
    "gestures": partial(benchmark_gestures, model_name="probe"),
    "pairs": partial(benchmark_pairs, model_name="probe", test_subject_count=2),
    "twins": partial(benchmark_pairs, model_name="probe", test_subject_count=1),
    "gestures-temporal": partial(benchmark_gestures, model_name="temporal"),
    "pairs-temporal": partial(benchmark_pairs, model_name="temporal", test_subject_count=2),
    "twins-temporal": partial(benchmark_pairs, model_name="temporal", test_subject_count=1),
}

if __name__ == "__main__":
    run_parts(PARTS, __doc__)
