"""Recording the data on which values were tuned, and detecting its overlap with a test set."""

import hashlib
from collections.abc import Iterable
from functools import lru_cache

import numpy as np

from pipelines.data.dataset import Dataset
from pipelines.data.folds import Fold
from pipelines.data.windows import Samples
from pipelines.provenance import Provenance

SIGNATURE_POINT_COUNT = 130
MIN_SIGNATURE_POINT_COUNT = 40
"""With fewer points, unrelated recordings could have the same signature."""
DISTANCE_RATIO_THRESHOLD = 1.0137
"""Not 1 or another simple ratio, which quantized coordinates often hit exactly, so that rounding would decide."""


def build_provenance(samples: Samples, fold_key: str | None = None) -> Provenance:
    """Describe the recordings behind `samples`. `fold_key` names the fold whose training set they are."""
    dataset = samples.dataset
    indices = np.unique(samples.recordings).tolist()
    content_digests = compute_content_digests(dataset)
    return Provenance(
        dataset_name=dataset.name,
        fold_key=fold_key,
        recording_digests=tuple(dataset.recordings[index].digest for index in indices),
        subjects=tuple(_list_subjects(samples)),
        content_digests=tuple(content_digests[index] for index in indices),
    )


def merge_provenance(first: Provenance, second: Provenance) -> Provenance:
    """Combine the recordings and subjects of both, under the dataset name and fold key of `first`."""
    return Provenance(
        dataset_name=first.dataset_name,
        fold_key=first.fold_key,
        recording_digests=_concatenate_unique(first.recording_digests, second.recording_digests),
        subjects=_concatenate_unique(first.subjects, second.subjects),
        content_digests=_concatenate_unique(first.content_digests, second.content_digests),
    )


def find_leak(provenance: Provenance | None, fold: Fold, unfiltered_dataset: Dataset | None = None) -> str | None:
    """Name a test recording or a held-out subject of `fold` on which the values were tuned.

    A subject counts if one of their recordings in `unfiltered_dataset`, which is the fold's data before `only` and
    `skip`, was tuned on. Names alone prove nothing, since unrelated datasets reuse them. Where the training and test
    sets share recordings, only the very same fold is safe.
    """
    if provenance is None or provenance.fold_key == fold.key:
        return None
    dataset = fold.samples.dataset
    leaked_indices = np.intersect1d(_find_tuned_recordings(provenance, dataset), fold.test_set.recordings)
    if len(leaked_indices):
        return str(dataset.recordings[leaked_indices[0]].name)
    if not provenance.content_digests:
        return None
    source = unfiltered_dataset or dataset
    tuned_subjects = {source.recordings[index].subject for index in _find_tuned_recordings(provenance, source)}
    for subject in list_held_out_subjects(fold):
        if subject in tuned_subjects:
            return f"recordings of the subject {subject}"
    return None


def list_held_out_subjects(fold: Fold) -> list[str]:
    """Return the subjects that are in the test set and not in the training set."""
    training_subjects = set(_list_subjects(fold.training_set))
    return [subject for subject in _list_subjects(fold.test_set) if subject not in training_subjects]


@lru_cache(2)
def compute_content_digests(dataset: Dataset) -> list[str]:
    """Return a digest per recording that is invariant to scaling, rotation and translation of its points.

    It covers the point count and, along evenly spaced points, whether each distance exceeds the previous one.
    """
    point_offsets = dataset.offsets[dataset.recording_offsets]
    point_counts = np.diff(point_offsets)
    steps = np.arange(SIGNATURE_POINT_COUNT)
    rows = point_offsets[:-1, None] + point_counts[:, None] * steps // SIGNATURE_POINT_COUNT
    distances = np.linalg.norm(np.diff(dataset.points[rows, :3], axis=1), axis=2)
    signatures = np.packbits(distances[:, 1:] > DISTANCE_RATIO_THRESHOLD * distances[:, :-1], axis=1)
    digests = []
    for recording, point_count, signature in zip(dataset.recordings, point_counts.tolist(), signatures, strict=True):
        if point_count < MIN_SIGNATURE_POINT_COUNT:
            digests.append(recording.digest)
        else:
            digests.append(hashlib.sha256(b"%d %b" % (point_count, signature.tobytes())).hexdigest()[:16])
    return digests


def _find_tuned_recordings(provenance: Provenance, dataset: Dataset) -> list[int]:
    recording_digests = set(provenance.recording_digests)
    content_digests = set(provenance.content_digests)
    return [
        index
        for index, content_digest in enumerate(compute_content_digests(dataset))
        if content_digest in content_digests or dataset.recordings[index].digest in recording_digests
    ]


def _list_subjects(samples: Samples) -> list[str]:
    subjects = (samples.dataset.recordings[index].subject for index in np.unique(samples.recordings))
    return list(dict.fromkeys(subject for subject in subjects if subject))


def _concatenate_unique(first: Iterable[str], second: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys([*first, *second]))
