"""Selection of recordings by their factors, and renaming of labels."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from pipelines.core.errors import InputError, validate_choice
from pipelines.core.keys import CacheKey
from pipelines.core.names import sort_unique_names
from pipelines.core.ragged import compute_offsets
from pipelines.core.types import BoolArray, StrArray
from pipelines.data.dataset import UNLABELLED, Dataset

type FactorValues = Sequence[object] | str
type FactorFilter = Mapping[str, FactorValues]
"""One or more values for each factor."""

LABEL_FACTOR = "label"


class _SelectionKey(CacheKey, frozen=True):
    dataset_fingerprint: str
    keep_recording: list[bool]
    label_mapping: list[int]
    classes: list[str]


def build_factor_table(dataset: Dataset) -> dict[str, StrArray]:
    """Return each factor's value in each recording, including `subject`. A missing value is an empty string."""
    rows = [{"subject": recording.subject or "", **recording.factors} for recording in dataset.recordings]
    factors = dict.fromkeys(factor for row in rows for factor in row)
    return {factor: np.array([row.get(factor, "") for row in rows]) for factor in factors}


def match_recordings(dataset: Dataset, factor_filter: FactorFilter) -> BoolArray:
    """Return (factors, recordings): whether each recording has one of the filter's values for each factor."""
    table = build_factor_table(dataset)
    for factor in factor_filter:
        validate_choice("factor", factor, table)
    rows = [
        np.isin(table[factor], _resolve_values(factor, values, table[factor].tolist()))
        for factor, values in factor_filter.items()
    ]
    return np.array(rows, np.bool_).reshape(len(factor_filter), len(dataset.recordings))


def select_recordings(dataset: Dataset, only: FactorFilter, skip: FactorFilter, rename: Mapping[str, str]) -> Dataset:
    """Rename labels, then keep the recordings that match every factor of `only` and no factor of `skip`.

    The filters also accept the factor `label`. Frames of an excluded class become unlabelled, and a recording with no
    frame of a remaining class is dropped.
    """
    if not (only or skip or rename):
        return dataset
    new_names = {_resolve_values(LABEL_FACTOR, old, dataset.classes)[0]: new for old, new in rename.items()}
    class_names = [str(new_names.get(name, name)) for name in dataset.classes]
    selected_classes = _select_classes(class_names, only, skip)
    keep_recording = match_recordings(dataset, _remove_label_factor(only)).all(axis=0)
    keep_recording &= ~match_recordings(dataset, _remove_label_factor(skip)).any(axis=0)

    # UNLABELLED is -1, so it indexes the element appended to each lookup table.
    has_selected_class = np.append(np.isin(class_names, list(selected_classes)), False)[dataset.labels]
    if len(selected_classes) < len(set(class_names)):
        keep_recording &= np.logical_or.reduceat(has_selected_class, dataset.recording_offsets[:-1])
    if not keep_recording.any():
        raise InputError(f"no recording of {dataset.name} is left: check `only` and `skip`")
    keep_frame = np.repeat(keep_recording, np.diff(dataset.recording_offsets))
    remaining_labels = np.unique(dataset.labels[keep_frame & has_selected_class])
    classes = sort_unique_names(class_names[label] for label in remaining_labels)
    if keep_recording.all() and classes == class_names == list(dataset.classes):
        return dataset

    label_mapping = [*(classes.index(name) if name in classes else UNLABELLED for name in class_names), UNLABELLED]
    relabelled = replace(
        dataset,
        fingerprint=_SelectionKey(dataset.fingerprint, keep_recording.tolist(), label_mapping, classes).digest,
        labels=np.array(label_mapping, np.int32)[dataset.labels],
        classes=tuple(classes),
    )
    return _filter_recordings(relabelled, keep_recording, keep_frame)


def _select_classes(class_names: Sequence[str], only: FactorFilter, skip: FactorFilter) -> set[str]:
    included = _resolve_values(LABEL_FACTOR, only[LABEL_FACTOR], class_names) if LABEL_FACTOR in only else class_names
    return set(included) - set(_resolve_values(LABEL_FACTOR, skip.get(LABEL_FACTOR, ()), class_names))


def _remove_label_factor(factor_filter: FactorFilter) -> FactorFilter:
    return {factor: values for factor, values in factor_filter.items() if factor != LABEL_FACTOR}


def _resolve_values(factor: str, requested: FactorValues, available: Sequence[str]) -> list[str]:
    """Map each requested value to one available value, ignoring case and a unit suffix: `1.2` matches `1.2m`."""
    values = sort_unique_names(available)
    texts = [requested] if isinstance(requested, str) else [str(value) for value in requested]
    resolved_values = []
    for text in texts:
        pattern = re.compile(rf"{re.escape(text)}((?<=\d) ?[a-z]+)?", re.IGNORECASE)
        matches = [text] if text in values else [value for value in values if pattern.fullmatch(value)]
        if len(matches) != 1:
            validate_choice(factor, text, values)
        resolved_values += matches
    return resolved_values


def _filter_recordings(dataset: Dataset, keep_recording: BoolArray, keep_frame: BoolArray) -> Dataset:
    frame_sizes = np.diff(dataset.offsets)
    keep_point = np.repeat(keep_frame, frame_sizes)
    return replace(
        dataset,
        points=dataset.points[keep_point],
        origins=_filter_optional(dataset.origins, keep_point),
        offsets=compute_offsets(frame_sizes[keep_frame]),
        frame_numbers=dataset.frame_numbers[keep_frame],
        times=_filter_optional(dataset.times, keep_frame),
        breaks=dataset.breaks[keep_frame],
        labels=dataset.labels[keep_frame],
        subsets=_filter_optional(dataset.subsets, keep_frame),
        keypoints=_filter_optional(dataset.keypoints, keep_frame),
        recordings=tuple(dataset.recordings[index] for index in np.flatnonzero(keep_recording)),
        recording_offsets=compute_offsets(np.diff(dataset.recording_offsets)[keep_recording]),
    )


def _filter_optional[Scalar: np.generic](values: NDArray[Scalar] | None, keep: BoolArray) -> NDArray[Scalar] | None:
    return None if values is None else values[keep]
