"""The two steps between a pipeline's output and predictions: raw model outputs, and calibrated ones."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from pipelines.classifiers.base import InferenceModel
from pipelines.classifiers.people import PersonSamples, has_person_tracking
from pipelines.core.types import BoolArray, Float32Array, Float64Array, FloatArray, IntArray
from pipelines.data.body import measure_activity
from pipelines.event_rules import EventRules
from pipelines.inference.open_set.detector import CLARITY, FAMILIARITY
from pipelines.inference.open_set.features import extract_features
from pipelines.inference.prediction import NOBODY, UNKNOWN, Prediction
from pipelines.pipeline import Pipeline
from pipelines.stages.base import DROPPED
from pipelines.trace import PipelineOutput


@dataclass(frozen=True, eq=False)
class ModelOutputs:
    """One row per person of each sample, by descending point count. Without a tracker, a sample has one row."""

    sample_indices: IntArray
    track_ids: IntArray
    """DROPPED for a row without a track."""
    activities: FloatArray
    """Moving points per frame. It is 0 if no point was kept, and infinite for a track, which is always present."""
    logits: FloatArray
    features: Float32Array
    """The open-set detector's input."""

    @classmethod
    def from_pipeline_output(cls, pipeline: Pipeline, model: InferenceModel, output: PipelineOutput) -> Self:
        if has_person_tracking(pipeline):
            kept, sample_indices, track_ids, _ = PersonSamples.split_by_person(
                pipeline, output.windows, output.get_person_ids()
            )
            activities = np.where(track_ids == DROPPED, 0.0, np.inf)
        else:
            kept = output.get_kept_windows()
            sample_indices = np.arange(len(output.windows))
            track_ids = np.full(len(sample_indices), DROPPED)
            activities = measure_activity(output.windows)
        logits = model.predict_logits(model.encode(kept))
        return cls(sample_indices, track_ids, np.where(kept.sizes, activities, 0), logits, extract_features(kept))

    @classmethod
    def concatenate(cls, chunks: Sequence[Self]) -> Self:
        """Join the outputs for consecutive chunks of samples."""
        offsets = np.cumsum([0, *(chunk.sample_indices[-1] + 1 for chunk in chunks[:-1])])
        return cls(
            np.concatenate([chunk.sample_indices + offset for chunk, offset in zip(chunks, offsets, strict=True)]),
            np.concatenate([chunk.track_ids for chunk in chunks]),
            np.concatenate([chunk.activities for chunk in chunks]),
            np.concatenate([chunk.logits for chunk in chunks]),
            np.concatenate([chunk.features for chunk in chunks]),
        )

    def select_rows(self, mask: BoolArray) -> Self:
        return type(self)(
            self.sample_indices[mask],
            self.track_ids[mask],
            self.activities[mask],
            self.logits[mask],
            self.features[mask],
        )

    def select_primary_rows(self) -> Self:
        """Keep each sample's person with the most points."""
        return self.select_rows(np.diff(self.sample_indices, prepend=-1) > 0)


@dataclass(frozen=True, eq=False)
class CalibratedOutputs:
    """The rows of `ModelOutputs` after the open-set detector. They do not depend on the event rules."""

    sample_indices: IntArray
    track_ids: IntArray
    is_present: BoolArray
    probabilities: FloatArray
    ranks: Float64Array

    def apply_thresholds(
        self, classes: Sequence[str], rules: EventRules, in_long_runs: BoolArray | None = None
    ) -> list[Prediction]:
        """Return one prediction per sample. The samples of `in_long_runs` use `events.unclear_if_long`."""
        min_clarity: float | FloatArray = rules.unclear
        if in_long_runs is not None:
            min_clarity = np.where(in_long_runs[self.sample_indices], rules.unclear_if_long, rules.unclear)
        known_mask = (self.ranks[:, CLARITY] >= min_clarity) & (self.ranks[:, FAMILIARITY] >= rules.unfamiliar)
        rows = zip(
            self.sample_indices.tolist(),
            self.track_ids.tolist(),
            self.is_present.tolist(),
            known_mask.tolist(),
            self.probabilities.argmax(axis=1).tolist(),
            self.probabilities.max(axis=1).tolist(),
            strict=True,
        )
        predictions: list[Prediction] = []
        for sample_index, track_id, is_present, is_known, label, confidence in rows:
            track = None if track_id == DROPPED else track_id
            if is_present and is_known:
                prediction = Prediction(classes[label], confidence, track)
            else:
                prediction = Prediction(UNKNOWN if is_present else NOBODY, None, track)
            if sample_index < len(predictions):
                predictions[-1] = replace(predictions[-1], others=(*predictions[-1].others, prediction))
            else:
                predictions.append(prediction)
        return predictions
