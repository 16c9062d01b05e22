import tracemalloc
from dataclasses import replace

import hypothesis
import numpy as np
import pytest
from hypothesis import strategies as st

from pipelines.config import PipelineConfig
from pipelines.data.arrays import from_arrays
from pipelines.data.assemble import assemble_dataset
from pipelines.data.frames import build_recording
from pipelines.data.source import Source
from pipelines.data.windows import cut_windows, partition_into_windows
from pipelines.inference.smoothing import smooth_tracks
from pipelines.pipeline import Pipeline
from pipelines.stages.track import UNLIMITED_ROAM, Track
from pipelines.stages.tracking.scores import score_tracks
from pipelines.stream import Stream
from tests.clouds import seeds
from tests.scenes import (
    make_pacing_path,
    make_recording,
    make_straight_path,
    merge_frames,
    simulate_person,
    track_frames,
)

CROSSING_PATHS = np.stack([make_straight_path((-2, 2), (2, 5), 60), make_straight_path((-2, 5), (2, 2), 60)], axis=1)


def simulate_crossing(seed=0, **options):
    return merge_frames(*(simulate_person(CROSSING_PATHS[:, person], seed + person, **options) for person in (0, 1)))


def compute_idf1(paths, rows):
    return score_tracks(paths, *(rows[name].copy() for name in ("frame", "track", "state"))).idf1


@pytest.mark.parametrize("sign", [1, -1, 8], ids=["receding is positive", "approaching is positive", "in bins"])
def test_ids_persist_through_a_crossing_with_any_doppler_convention(sign):
    rows = track_frames(simulate_crossing(sign=sign))
    assert set(rows["track"]) == {0, 1}
    assert compute_idf1(CROSSING_PATHS, rows) > 0.95


def test_doppler_is_optional_and_can_be_disabled():
    xyz_rows = track_frames([frame[:, :3] for frame in simulate_crossing()])
    assert compute_idf1(CROSSING_PATHS, xyz_rows) > 0.95
    np.testing.assert_array_equal(xyz_rows["state"], track_frames(simulate_crossing(), doppler=False)["state"])
    assert not np.array_equal(xyz_rows["state"], track_frames(simulate_crossing())["state"])


def test_track_coasts_through_missed_detections_and_ends_after_the_person_leaves():
    path = make_straight_path((-2, 3), (5, 3), 70)
    is_missed = np.isin(np.arange(70), [*range(20, 26), *range(45, 70)])
    frames = merge_frames(
        simulate_person(np.where(is_missed[:, None], np.nan, path)), [np.array([[0, 9.0, 0, 0]])] * 70
    )
    rows = track_frames(frames)
    assert set(rows["track"]) == {0}
    assert 45 < rows["frame"].max() < 60
    np.testing.assert_allclose(rows["state"][rows["frame"] == 25, :2], path[25:26], atol=0.25)
    assert 25 not in track_frames(frames, coast=0)["frame"]
    assert set(track_frames(frames, coast=0, memory=0)["track"]) == {0, 1}


def test_multipath_ghost_is_dropped_and_a_second_person_is_not():
    path = make_pacing_path((0, 2), (0.5, 4), 160)
    mirrored_path = path * (-1, 1) + (4, 0)
    person = simulate_person(path, mean_point_count=20)
    with_ghost = merge_frames(person, simulate_person(mirrored_path, 1, mean_point_count=4))
    with_second_person = merge_frames(person, simulate_person(mirrored_path, 1, mean_point_count=16))
    assert set(track_frames(with_ghost)["track"]) == {0}
    assert set(track_frames(with_ghost, ghost=0)["track"]) == {0, 1}
    assert set(track_frames(with_second_person)["track"]) == {0, 1}


@pytest.mark.parametrize("is_detected", [True, False], ids=["constant points", "no points"])
def test_person_who_stops_for_three_seconds_keeps_the_track_and_clutter_gets_none(is_detected):
    walk = simulate_person(np.concatenate([make_pacing_path((0, 4), (0, 2), 41), make_pacing_path((0, 2), (0, 4), 41)]))
    still_frame = walk[40] * (1, 1, 1, 0) if is_detected else np.empty((0, 4))
    clutter = np.random.default_rng(0).normal((2, 1, 0, 0), (0.1, 0.1, 0.1, 0), (8, 4))
    windows = make_recording(merge_frames(walk[:41] + [still_frame] * 30 + walk[41:], [clutter] * 112))
    output = Track().mark(windows)
    assert set(output.rows["track"]) == {0}
    assert set(range(5, 112)) <= set(output.rows["frame"])
    is_after_stop = np.repeat(np.arange(112), windows.get_frame_sizes()) >= 41
    np.testing.assert_array_equal(output.keep[is_after_stop], windows.points[is_after_stop, 0] < 1)


def test_passer_by_does_not_capture_the_track_of_a_person_who_rests_between_gestures():
    subject_path = np.where((np.arange(240) % 40 < 15)[:, None], (0.0, 3.0), np.nan)
    walker_path = make_pacing_path((-2.5, 3.2), (2.5, 3.2), 240, period_frames=130)
    walker = simulate_person(walker_path, 1, mean_point_count=20)
    rows = track_frames(merge_frames(simulate_person(subject_path), walker))
    subject_id = rows["track"][np.abs(rows["state"][:, 0]) < 0.2][0]
    subject_rows = rows[rows["track"] == subject_id]
    assert len(subject_rows) > 230
    assert np.abs(subject_rows["state"][:, :2] - (0, 3)).max() < 0.4


@pytest.mark.parametrize("destination", [(4, 3), (0, 7)], ids=["tangential", "radial"])
def test_stationary_person_keeps_the_id_when_starting_to_walk(destination):
    path = np.concatenate([np.tile((0, 3.0), (60, 1)), make_straight_path((0, 3), destination, 30)])
    rows = track_frames(simulate_person(path))
    assert set(rows["track"]) == {0}
    assert compute_idf1(path[:, None], rows) > 0.95


@pytest.mark.parametrize("time_scale", [1, 1.4])
def test_velocity_is_derived_from_timestamps(time_scale):
    windows = make_recording([frame[:, :3] for frame in simulate_person(make_straight_path((-2, 3), (2, 3), 41))])
    rows = Track().mark(replace(windows, times=windows.times * time_scale)).rows
    assert np.median(rows["state"][:, 2]) == pytest.approx(1 / time_scale, abs=0.08)


@hypothesis.given(seeds, st.booleans())
def test_stream_equals_batch_with_lost_frames_and_pauses(seed, has_timestamps):
    rng = np.random.default_rng(seed)
    frames = simulate_crossing(seed % 1000)
    numbers = np.cumsum(rng.choice([1, 1, 1, 1, 1, 1, 1, 2, 3, 12], len(frames)))
    times = numbers / 10 + rng.uniform(0, 0.02, len(frames)) if has_timestamps else None
    recording = replace(build_recording(frames), frame_numbers=numbers, times=times, fps=10)
    dataset = assemble_dataset("", [recording], Source(), {})
    expected = Pipeline.of("track").run(partition_into_windows(dataset, 1)).get_person_ids()

    stream = Stream(PipelineConfig(), 1, "track", dataset.channels, 10)
    outputs = map(stream.advance, frames, numbers, [None] * len(frames) if times is None else times, strict=True)
    np.testing.assert_array_equal(np.concatenate([output.get_person_ids() for output in outputs]), expected)


@hypothesis.given(st.integers(1, 59))
def test_tracker_is_causal(frame_count):
    windows = make_recording(simulate_crossing())
    all_rows = Track().mark(windows).rows
    prefix_rows = Track().mark(replace(windows, lengths=np.array([frame_count]))).rows
    np.testing.assert_array_equal(prefix_rows["state"], all_rows["state"][all_rows["frame"] < frame_count])


def test_input_beyond_the_track_capacity_gives_finite_states():
    frame = np.random.default_rng(0).uniform(-30, 30, (400, 1, 4)).repeat(9, axis=1).reshape(-1, 4)
    rows = track_frames([frame] * 6)
    assert np.isfinite(rows["state"]).all()
    assert 0 < np.bincount(rows["frame"]).max() <= 48


def test_peak_memory_is_linear_in_the_recording_length():
    peaks = []
    for lap_count in (1, 4, 32):
        windows = make_recording(simulate_person(make_pacing_path((0, 2), (1, 5), 80)) * lap_count)
        tracemalloc.start()
        Track().mark(windows)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 8 * peaks[1]


def test_roam_is_learned_from_the_classes():
    def fit_pipeline(recordings, labels):
        return Pipeline.of("track").fitted(cut_windows(from_arrays(recordings, labels, fps=10), 20))

    standing = simulate_person(np.tile((0, 3.0), (80, 1)))
    standing_nearer = simulate_person(np.tile((0, 2.0), (80, 1)))
    walking = simulate_person(make_pacing_path((-2, 5), (2, 5), 80))
    windows = make_recording(merge_frames(standing, walking))
    point_frames = np.repeat(np.arange(80), windows.get_frame_sizes())
    is_walker = (point_frames > 25) & (windows.points[:, 1] > 4)
    assert not fit_pipeline([standing, standing_nearer], ["a", "b"]).keep(windows)[is_walker].any()
    assert fit_pipeline([standing, walking], ["a", "b"]).keep(windows)[is_walker].all()
    assert fit_pipeline([standing], None).get_values()["track.roam"] == UNLIMITED_ROAM


def test_smoothing_reduces_the_position_error():
    path = make_pacing_path((-1, 2), (1, 5), 160)
    rows = track_frames(simulate_person(path))
    smoothed_rows = smooth_tracks(rows, np.arange(160) / 10, Track())
    filtered_error = np.abs(rows["state"][:, :2] - path[rows["frame"]]).mean()
    smoothed_error = np.abs(smoothed_rows["state"][:, :2] - path[rows["frame"]]).mean()
    assert smoothed_error < 0.7 * filtered_error
