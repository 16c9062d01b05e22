"""Suspect labels: test samples that every model, in every row, assigns to another class.

They are totalled by recording and label. Confidence only orders them: a threshold on it would hide the samples that
resemble no class. This module imports no kernels, since loading a stored result needs it.
"""

import base64
import zlib
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from pipelines.core.names import NO_STRESS
from pipelines.core.types import BoolArray, FloatArray, IntArray
from studies.ablation.result import AblationResult, SuspectLabel

if TYPE_CHECKING:
    from pipelines.data.windows import Samples

MAX_CLASS_ERROR_RATE = 0.5
"""If more of a class's samples in other recordings are misclassified too, the models have not learned the class."""
WILSON_QUANTILE = 1.96


def encode_predictions(probabilities: FloatArray) -> str:
    """Encode each sample's most probable class and its percentage as text, for a trial attribute."""
    pairs = np.stack([probabilities.argmax(axis=1), (100 * probabilities.max(axis=1)).round()]).astype("<i4")
    return base64.b85encode(zlib.compress(pairs.tobytes())).decode()


def _decode_predictions(text: str) -> IntArray:
    """Return (2, samples): the class and its percentage."""
    return np.frombuffer(zlib.decompress(base64.b85decode(text)), "<i4").reshape(2, -1)


def find_suspect_labels(test_set: Samples, predictions: Sequence[str]) -> list[SuspectLabel]:
    """Return one entry for each run of overlapping suspect samples with the same label and predicted class."""
    votes, is_ever_correct = _count_votes(test_set, predictions)
    indices = np.flatnonzero(~is_ever_correct)
    if not predictions or not len(indices):
        return []
    predicted = votes.argmax(axis=1)
    confidences = votes.max(axis=1)
    starts = test_set.windows.starts[indices]
    stops = starts + test_set.windows.lengths[indices]
    triples = np.stack([test_set.recordings, test_set.labels, predicted])[:, indices]
    starts_new_run = np.diff(triples).any(axis=0) | (starts[1:] >= stops[:-1])
    return [
        _build_suspect_label(test_set, run, int(predicted[run[0]]), float(confidences[run].mean()))
        for run in np.split(indices, np.flatnonzero(starts_new_run) + 1)
    ]


def _count_votes(test_set: Samples, predictions: Sequence[str]) -> tuple[FloatArray, BoolArray]:
    """Return the mean vote, (samples, classes), and whether any cell predicted each sample's label."""
    sample_indices = np.arange(len(test_set))
    votes = np.zeros((len(test_set), len(test_set.dataset.classes)))
    is_ever_correct = np.zeros(len(test_set), np.bool_)
    for text in predictions:
        predicted, percentages = _decode_predictions(text)
        votes[sample_indices, predicted] += percentages / 100 / len(predictions)
        is_ever_correct |= predicted == test_set.labels
    return votes, is_ever_correct


def _build_suspect_label(test_set: Samples, run: IntArray, predicted: int, confidence: float) -> SuspectLabel:
    dataset = test_set.dataset
    windows = test_set.windows
    recording = test_set.recordings[run[0]]
    label = test_set.labels[run[0]]
    label_count = int(np.sum((test_set.recordings == recording) & (test_set.labels == label)))
    return SuspectLabel(
        recording=dataset.recordings[recording].name,
        first_frame=int(dataset.frame_numbers[windows.starts[run[0]]]),
        last_frame=int(dataset.frame_numbers[windows.starts[run[-1]] + windows.lengths[run[-1]] - 1]),
        label=dataset.classes[label],
        predicted=dataset.classes[predicted],
        sample_count=len(run),
        fraction=len(run) / label_count,
        confidence=round(confidence, 3),
    )


def rank_suspect_labels(result: AblationResult) -> list[SuspectLabel]:
    """Total the result's suspect labels by recording and label, and sort them with the most probable first.

    The input may be runs from `find_suspect_labels`, or totals. Classes that the models have not learned are omitted.
    """
    if not result.suspect_labels:
        return []
    tested_counts = _count_tested_samples(result)
    runs_by_key = defaultdict(list)
    for run in result.suspect_labels:
        if tested_counts[run.recording, run.label]:
            runs_by_key[run.recording, run.label].append(run)
    totals = [_total_runs(runs, tested_counts[key]) for key, runs in runs_by_key.items()]
    return sorted(_select_learned_classes(result, totals, tested_counts), key=_compute_evidence, reverse=True)


def _count_tested_samples(result: AblationResult) -> Counter[tuple[str, str]]:
    """Count them by recording and label, without the classes that their fold did not train."""
    tested_counts: Counter[tuple[str, str]] = Counter()
    for fold, cell in {cell.fold: cell for cell in result.cells if cell.stress == NO_STRESS}.items():
        for recording, label, _, count in cell.counts:
            if label not in result.folds[fold].untrained_classes:
                tested_counts[result.data.recordings[recording], result.data.classes[label]] += count
    return tested_counts


def _total_runs(runs: Sequence[SuspectLabel], tested_count: int) -> SuspectLabel:
    votes: defaultdict[str, float] = defaultdict(float)
    for run in runs:
        votes[run.predicted] += run.sample_count * run.confidence
    predicted = max(votes, key=votes.__getitem__)
    sample_count = sum(run.sample_count for run in runs)
    frame_ranges = [bounds for run in runs for bounds in run.frame_ranges or [[run.first_frame, run.last_frame]]]
    frame_ranges.sort()
    return SuspectLabel(
        recording=runs[0].recording,
        first_frame=frame_ranges[0][0],
        last_frame=max(last_frame for _, last_frame in frame_ranges),
        label=runs[0].label,
        predicted=predicted,
        sample_count=sample_count,
        fraction=min(sample_count / tested_count, 1.0),
        confidence=round(votes[predicted] / sample_count, 3),
        tested_count=tested_count,
        frame_ranges=frame_ranges,
    )


def _select_learned_classes(
    result: AblationResult, totals: Sequence[SuspectLabel], tested_counts: Counter[tuple[str, str]]
) -> list[SuspectLabel]:
    class_counts: Counter[str] = Counter()
    for (_, label), count in tested_counts.items():
        class_counts[label] += count
    error_counts: Counter[str] = Counter()
    for total in totals:
        error_counts[total.label] += total.sample_count
    predicted_indices = {entry[2] for cell in result.cells if cell.stress == NO_STRESS for entry in cell.counts}
    predicted_classes = {result.data.classes[index] for index in predicted_indices}

    def is_class_learned(total: SuspectLabel) -> bool:
        other_count = class_counts[total.label] - total.tested_count
        if not other_count:
            return total.label in predicted_classes
        return error_counts[total.label] - total.sample_count <= MAX_CLASS_ERROR_RATE * other_count

    return [total for total in totals if is_class_learned(total)]


def _compute_evidence(total: SuspectLabel) -> float:
    """Return the confidence times Wilson's lower bound of the fraction, which ranks 17 of 17 above 1 of 1."""
    count = total.tested_count
    prior_count = WILSON_QUANTILE**2
    margin = WILSON_QUANTILE * (count * total.fraction * (1 - total.fraction) + prior_count / 4) ** 0.5
    return float(total.confidence * (count * total.fraction + prior_count / 2 - margin) / (count + prior_count))
