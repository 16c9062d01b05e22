"""The reliability of an ablation: false positives, power, sample-size advice, seed variance and suspect labels."""

# mypy: allow-untyped-calls

import re
from collections import defaultdict
from dataclasses import dataclass, replace
from itertools import product
from statistics import fmean, median

import numpy as np

from benchmarks.gestures import mark_inner_repetitions
from benchmarks.harness import BenchmarkContext
from benchmarks.markdown import print_row
from millitune import AblationRequest, Workspace, ablate
from pipelines.core.files import compute_digest
from pipelines.core.names import NO_STRESS
from pipelines.core.types import Int32Array
from pipelines.data.splits import DEFAULT_FOLD_COUNT
from pipelines.model_settings import NETWORKS
from studies.ablation.result import AblationResult
from studies.ablation.statistics.outcomes import Outcome, compare_with_raw
from studies.ablation.statistics.recommendation import recommend
from studies.ablation.statistics.scores import ScoreTable
from tests.studies.synthetic_results import PAPER_ROWS, make_result

SIMULATED_ABLATION_COUNT = 1000
ADVICE_TABLE_COUNT = 100
ADVICE_PATTERN = re.compile(r"The likeliest is (?P<row>\S+) .* About (?P<count>[\d,]+) subjects")
TRUE_GAINS = (0, 0.02, 0.05, 0.1)
NULL_DESIGNS: dict[str, dict[str, object]] = {
    "Three models": {"models": ("probe", "dgcnn", "temporal")},
    "One stress": {"stresses": ("none", "bystander")},
    "Three models and one stress": {"models": ("probe", "dgcnn", "temporal"), "stresses": ("none", "bystander")},
    "One class 20 times rarer": {"imbalance": 20},
}
PROBE_REQUEST = AblationRequest(models=("probe",), config="paper")
RAW_PROBE_REQUEST = AblationRequest(models=("probe",), stages=("none",), config="paper")
SWAP_COUNT = 5


@dataclass(frozen=True)
class AdviceMeasurement:
    """Of the simulated ablations whose recommendation advises a number of subjects."""

    advised_counts: list[int]
    resolved_fraction: float
    """In how many a new ablation with that many subjects has a conclusive outcome for the row."""


def benchmark_power(context: BenchmarkContext) -> None:
    """Print how often simulated ablations claim a gain, and how often their sample-size advice is true."""
    print("Gains claimed, for true gains of 0, 2, 5 and 10 percentage points:")
    for subject_count, fold_count in ((4, 4), (12, 5)):
        rates = [_estimate_detection_rate(gain, subjects=subject_count, folds=fold_count) for gain in TRUE_GAINS]
        print_row(subject_count, *(f"{rate:.1%}" for rate in rates))
    print("False gains claimed, with 4 subjects:")
    for name, options in NULL_DESIGNS.items():
        print_row(name, f"{_estimate_detection_rate(0, **options):.1%}")
    print("Subjects, true gain, tables with advice, median advised count, and resolved fraction:")
    for subject_count, gain in product((4, 12), (0, 0.005, 0.02, 0.05)):
        advice = measure_advice(gain, subject_count, ADVICE_TABLE_COUNT)
        if counts := advice.advised_counts:
            print_row(
                subject_count, f"{100 * gain:g}", len(counts), round(median(counts)), f"{advice.resolved_fraction:.0%}"
            )


def _simulate_ablation(gain: float, random_seed: int, **options: object) -> AblationResult:
    """Return a table of eight rows, in which `ds` alone has `gain`.

    A row's effect has a standard deviation of 1 percentage point between subjects, and as much between trainings.
    """
    gains = dict.fromkeys(PAPER_ROWS, 0.0) | {"ds": gain}
    result: AblationResult = make_result(gains, random_seed=random_seed, seed_deviation=0.01, spread=0.01, **options)
    return result


def _estimate_detection_rate(gain: float, **options: object) -> float:
    """Return the power, or the false positive rate over all rows if `gain` is 0."""
    detections = []
    for seed in range(SIMULATED_ABLATION_COUNT):
        recommendation = recommend(_simulate_ablation(gain, seed, **options))
        detections.append(recommendation.outcome == Outcome.HELPS and (recommendation.stages == "ds" or gain == 0))
    return fmean(detections)


def measure_advice(gain: float, subject_count: int, table_count: int) -> AdviceMeasurement:
    """Follow each recommendation's advice with new subjects, each in their own fold."""
    advised_counts = []
    outcomes = []
    for seed in range(table_count):
        result = _simulate_ablation(gain, seed, subjects=subject_count, folds=min(subject_count, DEFAULT_FOLD_COUNT))
        if advice := ADVICE_PATTERN.search(recommend(result).text):
            advised_counts.append(int(advice["count"].replace(",", "")))
            larger_result = _simulate_ablation(gain, table_count + seed, subjects=advised_counts[-1])
            comparison = compare_with_raw(ScoreTable(larger_result, NO_STRESS), advice["row"])
            outcomes.append(comparison and comparison.outcome)
    return AdviceMeasurement(advised_counts, 1 - outcomes.count(Outcome.INCONCLUSIVE) / max(len(outcomes), 1))


def benchmark_stability(context: BenchmarkContext) -> None:
    """Print each network's median and minimum accuracy and its restarts, over ten seeds on the simulated data."""
    context.run_command("tune all --out stability")
    line = f"ablate --models {','.join(NETWORKS)} --stages best --seeds 10 --folds 1 --out stability --json"
    cells_by_model = defaultdict(list)
    for cell in context.run_command(line).parse_json()["cells"]:
        cells_by_model[cell["model"]].append(cell)
    for model_name, cells in cells_by_model.items():
        accuracies = [100 * cell["accuracy"] for cell in cells]
        restart_count = sum(cell["restarts"] for cell in cells)
        print_row(f"`{model_name}`", f"{median(accuracies):.1f}", f"{min(accuracies):.1f}", restart_count)


def benchmark_suspect_labels(context: BenchmarkContext) -> None:
    """Check the suspect labels against the labels that are known to be wrong in MARS and mTransSee."""
    _print_mars_suspect(context.create_workspace("MARS"))
    _print_mtranssee_suspects(context.create_workspace("mTransSee"))
    _print_swapped_ranks(context.create_workspace("mTransSee"))


def _replace_labels(workspace: Workspace, labels: Int32Array) -> Workspace:
    """Change the fingerprint too, so that no cell of the original labels is reused."""
    fingerprint = compute_digest([workspace.dataset.fingerprint, labels.tolist()])
    return replace(workspace, data=replace(workspace.dataset, labels=labels, fingerprint=fingerprint))


def _print_mars_suspect(workspace: Workspace) -> None:
    """Restore the wrong label of the misnamed file, which the MARS layout corrects, and print the first suspect."""
    dataset = workspace.dataset
    mislabelled_index = [index for index, recording in enumerate(dataset.recordings) if recording.subject == "4"][8]
    start, stop = dataset.recording_offsets[mislabelled_index : mislabelled_index + 2]
    labels = dataset.labels.copy()
    labels[start:stop] = dataset.classes.index("left limb extension")
    result = ablate(_replace_labels(workspace, labels), PROBE_REQUEST)
    recording_name = dataset.recordings[mislabelled_index].name
    print(f"MARS: the wrong label is on {recording_name}, and the first suspect is {result.suspect_labels[0]}")


def _print_mtranssee_suspects(workspace: Workspace) -> None:
    dataset = workspace.dataset
    outer_samples = workspace.samples[~mark_inner_repetitions(workspace.samples)]
    recording_names = [dataset.recordings[index].name for index in outer_samples.recordings]
    first_frames = dataset.frame_numbers[outer_samples.windows.starts].tolist()
    outer_starts = set(zip(recording_names, first_frames, strict=True))
    suspects = ablate(workspace, PROBE_REQUEST).suspect_labels
    starts = [(suspect.recording, first_frame) for suspect in suspects for first_frame, _ in suspect.frame_ranges]
    outer_fraction = fmean(start in outer_starts for start in starts)
    print(f"mTransSee: of {len(starts)} suspects, {outer_fraction:.0%} are a file's first or last repetition")


def _print_swapped_ranks(workspace: Workspace) -> None:
    """Swap the labels of two random files of different classes, and print their ranks among the suspects."""
    dataset = workspace.dataset
    offsets = dataset.recording_offsets
    recording_labels = dataset.labels[offsets[:-1]]
    rng = np.random.default_rng(0)
    for _ in range(SWAP_COUNT):
        first = rng.integers(len(recording_labels))
        pair = [first, rng.choice(np.flatnonzero(recording_labels != recording_labels[first]))]
        labels = dataset.labels.copy()
        for recording, label in zip(pair, recording_labels[pair[::-1]], strict=True):
            labels[offsets[recording] : offsets[recording + 1]] = label
        suspects = ablate(_replace_labels(workspace, labels), RAW_PROBE_REQUEST).suspect_labels
        ranks = {suspect.recording: rank for rank, suspect in enumerate(suspects, start=1)}
        swapped_ranks = [ranks.get(dataset.recordings[recording].name) for recording in pair]
        print(f"mTransSee: two swapped files have the ranks {swapped_ranks} of {len(suspects)}")
