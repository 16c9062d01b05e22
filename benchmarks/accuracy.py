"""Measure the results of docs/results.md: python -m benchmarks.accuracy DATA [PART ...]"""

from collections import defaultdict
from statistics import fmean
from typing import TypedDict

import numpy as np
import optuna

from benchmarks import gestures, reliability, tuning
from benchmarks.harness import DATASET_DIRECTORIES, BenchmarkContext, BenchmarkPart, run_parts
from benchmarks.markdown import format_duration, print_row
from millitune import Pipeline
from pipelines.classifiers.base import FEATURES, ModelSpec
from pipelines.classifiers.probe import Probe
from pipelines.config_file import ConfigFile
from pipelines.core.ragged import Windows
from pipelines.core.types import FloatArray, IntArray
from pipelines.data.folds import Fold
from studies.tuning.objectives.base import ValidationSet
from studies.tuning.objectives.filtering import Likelihood
from tuner.samplers import SAMPLERS

STRESSES = "bystander,passerby,bystander+shift,clutter,ghosts,dropout,shift"
MIN_MOVING_POINTS = 5
MAX_SELECTION_ERROR_METRES = 0.6
LABEL_PERMUTATION_COUNT = 20
SAMPLER_SEED_COUNT = 5
REPORTED_TRIAL_COUNTS = (1, 10, 20, 40, 60)


class CellRecord(TypedDict):
    """The keys of a cell in `ablate --json` that this module reads."""

    stages: str
    model: str
    stress: str
    accuracy: float
    points_kept: float


def _print_cells(title: str, cells: list[CellRecord]) -> None:
    """Print a line for each row and model: its mean accuracy by stress, then each accuracy without stress."""
    groups: dict[tuple[str, str], dict[str, list[CellRecord]]] = defaultdict(lambda: defaultdict(list))
    for cell in cells:
        groups[cell["stages"], cell["model"]][cell["stress"]].append(cell)
    for (stages, model_name), cells_by_stress in groups.items():
        mean_accuracies = ", ".join(
            f"{stress} {fmean(cell['accuracy'] for cell in stress_cells):.1%}"
            for stress, stress_cells in cells_by_stress.items()
        )
        clean_accuracies = " ".join(f"{cell['accuracy']:.1%}" for cell in cells_by_stress["none"])
        kept_fraction = fmean(cell["points_kept"] for cell in cells_by_stress["none"])
        print(f"{title}, {stages}, {model_name}: kept {kept_fraction:.0%}; {mean_accuracies} ({clean_accuracies})")


def _compute_selection_accuracy(windows: Windows, pipeline: Pipeline) -> float:
    """Return the fraction of windows whose selected track is near the mean of the points with nonzero Doppler.

    Only windows with `MIN_MOVING_POINTS` such points count. The pipeline itself reads only x, y and z.
    """
    selection_pipeline = Pipeline(pipeline.stages.with_changes(removed=["rivals"]), pipeline.config)
    kept_windows = windows.compact(selection_pipeline.keep(windows))
    doppler_column = windows.channels.index("doppler")
    is_correct = []
    for index in range(len(windows)):
        cloud = windows.cloud(index)
        moving_points = cloud[cloud[:, doppler_column] != 0, :3]
        if len(moving_points) < MIN_MOVING_POINTS:
            continue
        track_points = kept_windows.cloud(index)[:, :3]
        error = np.linalg.norm(track_points.mean(axis=0) - moving_points.mean(axis=0)) if len(track_points) else np.inf
        is_correct.append(bool(error <= MAX_SELECTION_ERROR_METRES))
    return fmean(is_correct)


def benchmark_selection(context: BenchmarkContext) -> None:
    """Print how often each `select.rule` selects the person on MMActivity, with the paper's values."""
    windows = context.create_workspace("MMActivity").samples.windows
    for rule in ("motion", "largest"):
        print(f"{rule}: {_compute_selection_accuracy(windows, Pipeline.of(values={'select.rule': rule})):.1%}")


def benchmark_kalman(context: BenchmarkContext) -> None:
    """Print, for each held-out subject of MARS, the prediction errors and the normalized innovations squared."""
    line = f"tune kalman --sampler gp {context.format_data_option('MARS')} --folds all --out kalman --json"
    document = context.run_command(line).parse_json()
    folds = context.create_workspace("MARS").partition.folds
    for fold_document, fold in zip([document, *document["further_folds"]], folds, strict=True):
        objective = Likelihood(ValidationSet.from_folds([fold], Pipeline(), FEATURES))
        tuned = objective(Pipeline.of(values=fold_document["values"])).diagnostics
        paper = objective(Pipeline()).diagnostics
        unfiltered = objective.score_raw().diagnostics
        errors = (f"{diagnostics['prediction_error']:.3f}" for diagnostics in (tuned, paper, unfiltered))
        print_row(fold.name, *errors, f"{tuned['nis']:.2f}", f"{paper['nis']:.4f}")


def benchmark_samplers(context: BenchmarkContext) -> None:
    """Print each sampler's best validation score of `tune all` after each of `REPORTED_TRIAL_COUNTS`.

    The strides give a tenth of the default windows, so that the forty studies take minutes.
    """
    storage = f"sqlite:///{context.work_directory}/samplers/studies.db"
    for dataset_name, stride in (("MARS", 50), ("MMActivity", 100)):
        options = f"{context.format_data_option(dataset_name)} --stride {stride} --trials {REPORTED_TRIAL_COUNTS[-1]}"
        for sampler in (name for name in SAMPLERS if name != "grid"):
            curves = []
            durations = []
            for seed in range(SAMPLER_SEED_COUNT):
                run = context.run_command(f"tune all {options} --sampler {sampler} --seed {seed} --out samplers --json")
                trials = optuna.load_study(study_name=run.parse_json()["name"], storage=storage).trials
                best_values = np.maximum.accumulate(np.array([trial.value for trial in trials], float))
                curves.append([best_values[trial_count - 1] for trial_count in REPORTED_TRIAL_COUNTS])
                durations.append(run.seconds)
            cells = [f"{score:.1f}" for score in 100 * np.mean(curves, axis=0)]
            cells[-1] += f" ± {100 * np.std(curves, axis=0, ddof=1)[-1]:.1f}"
            print_row(dataset_name, f"`{sampler}`", *cells, f"{fmean(durations):.0f} s")


def benchmark_stresses(context: BenchmarkContext) -> None:
    """Score the probe under each stress, on raw input, after `tune all`, and with the paper's values."""
    for dataset_name in DATASET_DIRECTORIES:
        options = f"{context.format_data_option(dataset_name)} --out room --json"
        config_path = context.run_command(f"tune all {options}").parse_json()["config"]
        ablate_line = f"ablate --models probe --stress {STRESSES} {options}"
        tuned = context.run_command(f"{ablate_line} --stages none,best").parse_json()
        print(f"{dataset_name}: chosen by fold {tuned['best_stages']}. {tuned['recommendation']['text']}")
        _print_cells(f"{dataset_name}, tuned", tuned["cells"])
        untuned = context.run_command(f"{ablate_line} --config paper --stages ds+hg+km,crop").parse_json()
        _print_cells(f"{dataset_name}, the paper's values", untuned["cells"])
        if dataset_name == "MMActivity":
            pipeline = ConfigFile.read(context.work_directory / config_path).create_pipeline("best")
            test_set = context.create_workspace(dataset_name).partition.folds[0].test_set
            accuracy = _compute_selection_accuracy(test_set.windows, pipeline)
            print(f"MMActivity: the tuned pipeline selects the person in {accuracy:.1%}")


def _compute_balanced_accuracy(probe: Probe, inputs: FloatArray, labels: IntArray, folds: list[Fold]) -> float:
    predicted_labels = np.empty(len(labels), np.int64)
    for fold in folds:
        probe.fit_rows(inputs, labels, fold.train)
        predicted_labels[fold.test] = probe.predict_proba(inputs[fold.test]).argmax(axis=1)
    return float(np.mean(np.bincount(labels, predicted_labels == labels) / np.bincount(labels)))


def benchmark_leakage(context: BenchmarkContext) -> None:
    """Print the probe's accuracy on MARS under each split, with true labels and with labels permuted by recording."""
    samples = context.create_workspace("MARS").samples
    probe = Probe(ModelSpec("probe", len(samples.dataset.classes), FEATURES))
    inputs = probe.encode(samples.windows)
    recording_labels = samples.dataset.labels[samples.dataset.recording_offsets[:-1]]
    rng = np.random.default_rng(0)
    for split in ("subject", "recording", "time", "shuffled"):
        folds = context.create_workspace("MARS", split=split).partition.folds
        accuracy = _compute_balanced_accuracy(probe, inputs, recording_labels[samples.recordings], folds)
        permuted_accuracy = fmean(
            _compute_balanced_accuracy(probe, inputs, rng.permutation(recording_labels)[samples.recordings], folds)
            for _ in range(LABEL_PERMUTATION_COUNT)
        )
        print_row(f"`{split}`", f"{accuracy:.1%}", f"{permuted_accuracy:.1%}")


def benchmark_tuned_network(context: BenchmarkContext) -> None:
    """Score `temporal` on raw input and after `tune all`, without stress and with a bystander."""
    for dataset_name, seed_count in (("MARS", 1), ("MMActivity", 3)):
        options = f"{context.format_data_option(dataset_name)} --out room --json"
        context.run_command(f"tune all {options}")
        run = context.run_command(
            f"ablate --models temporal --stages none,best --stress bystander --seeds {seed_count} {options}"
        )
        _print_cells(f"{dataset_name}, {run.seconds:.0f} s", run.parse_json()["cells"])


def benchmark_paper_tables(context: BenchmarkContext) -> None:
    """Score all models on the paper's eight rows in one fold, and print each row's difference from raw input."""
    for dataset_name in ("MMActivity", "MARS"):
        context.remove_output("tables")
        options = f"{context.format_data_option(dataset_name)} --out tables --json"
        run = context.run_command(f"ablate --models all --folds 1 {options}")
        document = run.parse_json()
        raw_accuracy = fmean(cell["accuracy"] for cell in document["cells"] if cell["stages"] == "none")
        print(f"{dataset_name}, {format_duration(run.seconds)}: the models' mean on raw input is {raw_accuracy:.1%}")
        for difference in document["differences"]:
            if difference["model"] == "mean":
                print("  {stages} against none: {mean:+.1%} ({low:+.1%} to {high:+.1%})".format(**difference))
        print(f"  Rank agreement: {document['rank_agreement']}")


PARTS: dict[str, BenchmarkPart] = {
    "selection": benchmark_selection,
    "kalman": benchmark_kalman,
    "leakage": benchmark_leakage,
    "samplers": benchmark_samplers,
    "room": benchmark_stresses,
    "best": benchmark_tuned_network,
    "tables": benchmark_paper_tables,
    "steps": tuning.benchmark_step_studies,
    "agreement": tuning.benchmark_probe_agreement,
    "gestures": gestures.benchmark_gestures,
    "power": reliability.benchmark_power,
    "stability": reliability.benchmark_stability,
    "suspects": reliability.benchmark_suspect_labels,
}

if __name__ == "__main__":
    run_parts(PARTS, __doc__)
