"""Per-person classification: a sample is split by track, and the model classifies each person's points."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import numpy as np

from pipelines.classifiers.base import Classifier
from pipelines.core.kernels import kernel, map_in_threads
from pipelines.core.ragged import Windows
from pipelines.core.types import BoolArray, Float64Array, FloatArray, Int64Array, IntArray
from pipelines.data.dataset import SUBJECT, UNLABELLED
from pipelines.stages.base import DROPPED
from pipelines.trace import RecordingOutputLookup, run_recording_stages

if TYPE_CHECKING:
    from pipelines.pipeline import Pipeline

BODY_RADIUS_METRES = 1.1
"""A physical constant: a track within this horizontal distance of a larger one is a limb of the same person."""
MIN_POINT_FRACTION = 0.25
"""A person with less than this fraction of the largest person's points in a sample is not classified."""

type WindowEncoder = Callable[[Windows], FloatArray]


def has_person_tracking(pipeline: Pipeline) -> bool:
    return any(stage_type.tracks_people for stage_type in pipeline.stages.stage_types)


@dataclass(frozen=True, eq=False)
class PersonSamples:
    """One entry per person per sample, sorted by sample and then by descending point count.

    A sample without any tracked person has one entry without points.
    """

    samples: IntArray
    """The index of each entry's sample."""
    tracks: IntArray
    """The track ID, or DROPPED for an entry without points."""
    inputs: FloatArray
    """The model's encoding of the person's points."""
    actors: IntArray
    """The ground truth, used only for scoring: SUBJECT, another person's class label, or UNLABELLED."""

    @classmethod
    def from_windows(
        cls,
        pipeline: Pipeline,
        windows: Windows,
        encode: WindowEncoder,
        recording_outputs: RecordingOutputLookup | None = None,
    ) -> PersonSamples:
        """Track, split and encode `windows`. Pass `recording_outputs` to reuse the output of the recording stages."""
        get_outputs = recording_outputs or run_recording_stages(pipeline.create_recording_stages, windows)

        def process_chunk(chunk: slice) -> PersonSamples:
            return cls.from_tracks(pipeline, windows[chunk], get_outputs(chunk)[0].track_ids, encode)

        return cls.concatenate(list(map_in_threads(process_chunk, windows.split_into_chunks())))

    @classmethod
    def from_tracks(
        cls, pipeline: Pipeline, windows: Windows, point_tracks: IntArray | None, encode: WindowEncoder
    ) -> Self:
        """Split and encode `windows`, given the track ID of each of their points."""
        person_windows, samples, tracks, actors = cls.split_by_person(pipeline, windows, point_tracks)
        return cls(samples, tracks, encode(person_windows), actors)

    @staticmethod
    def split_by_person(
        pipeline: Pipeline, windows: Windows, point_tracks: IntArray | None
    ) -> tuple[Windows, IntArray, IntArray, IntArray]:
        """Return a window per person, filtered by the sample stages, and each one's sample index, track and actor."""
        if point_tracks is None:
            point_tracks = np.full(windows.total_points, DROPPED)
        point_actors: IntArray
        if windows.actors is None:
            point_actors = np.full(len(point_tracks), SUBJECT, np.int32)
        else:
            point_actors = windows.actors[windows.get_point_rows()]
        samples, tracks, actors, masks = _split_samples(
            windows.points,
            windows.first_rows,
            windows.aligned_offsets,
            point_tracks.astype(np.int64, copy=False),
            point_actors,
        )
        output = pipeline.run_sample_stages(windows[samples].compact(masks), ())
        return output.get_kept_windows(), samples, tracks, actors

    @classmethod
    def concatenate(cls, parts: Sequence[PersonSamples]) -> Self:
        """Join the entries of consecutive ranges of samples, and renumber the samples."""
        offsets = np.cumsum([0, *(part.samples[-1] + 1 for part in parts[:-1])])
        return cls(
            np.concatenate([part.samples + offset for part, offset in zip(parts, offsets, strict=True)]),
            np.concatenate([part.tracks for part in parts]),
            np.concatenate([part.inputs for part in parts]),
            np.concatenate([part.actors for part in parts]),
        )

    def mark_correct(self, classifier: Classifier, samples: IntArray, labels: IntArray) -> BoolArray:
        """Return whether each of the ascending sample indices `samples` is classified as its entry of `labels`."""
        mask = np.isin(self.samples, samples)
        subset = PersonSamples(
            np.searchsorted(samples, self.samples[mask]), self.tracks[mask], self.inputs[mask], self.actors[mask]
        )
        is_correct: BoolArray = subset.predict_sample_probabilities(classifier, labels).argmax(axis=1) == labels
        return is_correct

    def predict_sample_probabilities(self, classifier: Classifier, labels: IntArray) -> FloatArray:
        """Return (samples, classes) probabilities whose argmax is the label only if every person is classified right.

        A sample gets the subject's probabilities. If those are correct but another person is misclassified, it gets
        that person's probabilities with the sample's label zeroed, so that spurious tracks cannot raise the score.
        """
        probabilities = classifier.predict_proba(self.inputs)
        sample_probabilities: FloatArray = probabilities[self.actors == SUBJECT]
        errors = np.flatnonzero((self.actors != SUBJECT) & (probabilities.argmax(axis=1) != self.actors))
        errors = errors[sample_probabilities.argmax(axis=1)[self.samples[errors]] == labels[self.samples[errors]]]
        replacements = probabilities[errors] + np.finfo(np.float32).eps
        replacements[np.arange(len(errors)), labels[self.samples[errors]]] = 0
        sample_probabilities[self.samples[errors]] = replacements / replacements.sum(axis=1, keepdims=True)
        return sample_probabilities


@kernel
def _split_samples(
    points: FloatArray, first_rows: IntArray, offsets: IntArray, point_tracks: Int64Array, point_actors: IntArray
) -> tuple[Int64Array, Int64Array, Int64Array, BoolArray]:
    """Return each person's sample index, track and actor, and the concatenated masks over their samples' points."""
    sample_count = len(first_rows)
    point_people = np.empty(len(point_tracks), np.int64)
    person_counts = np.empty(sample_count, np.int64)
    # A sample has at most one person per point, or else one empty entry.
    capacity = len(point_tracks) + sample_count
    samples = np.empty(capacity, np.int64)
    tracks = np.empty(capacity, np.int64)
    actors = np.empty(capacity, np.int64)
    entry_count = 0
    mask_length = 0
    for sample in range(sample_count):
        start = offsets[sample]
        stop = offsets[sample + 1]
        cloud = points[first_rows[sample] :]
        person_count = _assign_people(cloud, point_tracks[start:stop], point_people[start:stop], tracks[entry_count:])
        entries = slice(entry_count, entry_count + person_count)
        _identify_actors(point_people[start:stop], point_actors[start:stop], actors[entries])
        samples[entries] = sample
        person_counts[sample] = person_count
        entry_count += person_count
        mask_length += person_count * (stop - start)
    masks = np.empty(mask_length, np.bool_)
    mask_index = 0
    for sample in range(sample_count):
        for person in range(person_counts[sample]):
            for point in range(offsets[sample], offsets[sample + 1]):
                masks[mask_index] = point_people[point] == person
                mask_index += 1
    return samples[:entry_count].copy(), tracks[:entry_count].copy(), actors[:entry_count].copy(), masks


@kernel
def _assign_people(
    cloud: FloatArray, point_tracks: Int64Array, point_people: Int64Array, person_tracks: Int64Array
) -> int:
    """Return the number of entries of one sample, which is at least 1.

    Fills `person_tracks` with the track IDs by descending point count, and `point_people` with each point's index in
    that order, or DROPPED.
    """
    # `point_people` holds track indices until the last loop.
    track_ids = _find_unique_tracks(point_tracks, point_people)
    parents, body_sizes = _merge_limbs(cloud, point_people, len(track_ids))
    min_size = max(MIN_POINT_FRACTION * body_sizes.max(), 1)
    ranks = np.full(len(track_ids), DROPPED)
    person_count = 0
    person_tracks[0] = DROPPED
    while body_sizes.max() >= min_size:
        largest = body_sizes.argmax()
        ranks[largest] = person_count
        person_tracks[person_count] = track_ids[largest]
        body_sizes[largest] = 0
        person_count += 1
    for point in range(len(point_people)):
        point_people[point] = ranks[parents[point_people[point]]]
    return max(person_count, 1)


@kernel
def _find_unique_tracks(point_tracks: Int64Array, inverse: Int64Array) -> Int64Array:
    """Return DROPPED and then the track IDs in order of appearance. Fills `inverse` with each point's index in them."""
    track_ids = np.full(len(point_tracks) + 1, DROPPED)
    track_count = 1
    for point, track_id in enumerate(point_tracks):
        index = 0
        while index < track_count and track_ids[index] != track_id:
            index += 1
        track_ids[index] = track_id
        inverse[point] = index
        track_count = max(track_count, index + 1)
    return track_ids[:track_count]


@kernel
def _merge_limbs(cloud: FloatArray, track_indices: Int64Array, track_count: int) -> tuple[Int64Array, Float64Array]:
    """Merge each track, largest first, into the largest body within BODY_RADIUS_METRES.

    Returns each track's parent track, and the point count of the body that each track heads (0 for a limb).
    Index 0 stands for untracked points.
    """
    point_counts = np.zeros(track_count)
    x_sums = np.zeros(track_count)
    y_sums = np.zeros(track_count)
    for point, track in enumerate(track_indices):
        if track:
            point_counts[track] += 1
            x_sums[track] += cloud[point, 0]
            y_sums[track] += cloud[point, 1]
    x = x_sums / point_counts
    y = y_sums / point_counts
    parents = np.zeros(track_count, np.int64)
    body_sizes = np.zeros(track_count)
    for _ in range(1, track_count):
        largest = int(point_counts.argmax())
        parent = largest
        parent_size = 0.0
        for body in range(1, track_count):
            if (
                body_sizes[body] > parent_size
                and np.hypot(x[largest] - x[body], y[largest] - y[body]) < BODY_RADIUS_METRES
            ):
                parent = body
                parent_size = body_sizes[body]
        parents[largest] = parent
        body_sizes[parent] += point_counts[largest]
        point_counts[largest] = 0
    return parents, body_sizes


@kernel
def _identify_actors(point_people: Int64Array, point_actors: IntArray, person_actors: Int64Array) -> None:
    """Fill `person_actors` by majority vote of each person's points.

    Only the person with the most SUBJECT points is SUBJECT. Any other track of the subject is UNLABELLED.
    """
    # SUBJECT is the lowest actor value, so it is column 0.
    actor_count = point_actors.max() - SUBJECT + 1 if len(point_actors) else 1
    votes = np.zeros((len(person_actors), actor_count), np.int64)
    for point in range(len(point_people)):
        votes[point_people[point], point_actors[point] - SUBJECT] += point_people[point] != DROPPED
    for person in range(len(person_actors)):
        person_actors[person] = max(votes[person].argmax() + SUBJECT, UNLABELLED)
    person_actors[votes[:, 0].argmax()] = SUBJECT
