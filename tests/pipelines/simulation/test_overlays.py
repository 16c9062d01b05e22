import hypothesis
import numpy as np
import pytest

from pipelines.data.arrays import from_arrays
from pipelines.data.dataset import SUBJECT
from pipelines.data.repetitions import cut_samples
from pipelines.data.source import Source
from pipelines.data.windows import cut_windows
from pipelines.io.load import load
from pipelines.simulation.overlays import extract_person_clips, synthesize_scenes
from pipelines.simulation.perturbations import SCORING, Perturber, Stress
from pipelines.simulation.transforms import PERTURBATIONS
from tests.clouds import seeds
from tests.scenes import make_pacing_path, make_recording, merge_frames, simulate_person

PATH = make_pacing_path((-1, 2), (1, 5), 160)
WALK = make_recording(simulate_person(PATH))


def test_estimated_path_follows_person_and_not_ghost():
    ghost = simulate_person(PATH * (-1, 1) + (5, 0), 1, mean_point_count=5)
    (clip,) = extract_person_clips(make_recording(merge_frames(simulate_person(PATH), ghost)))
    assert np.abs(clip.path - PATH).max() < 0.15


def test_recording_is_split_where_path_jumps():
    clips = extract_person_clips(make_recording(simulate_person(PATH) + simulate_person(PATH + 3)))
    assert [len(clip) for clip in clips] == pytest.approx([160, 160], abs=3)


@hypothesis.given(seeds)
def test_scene_preserves_range_and_doppler_and_paths_follow_points(seed):
    (scene,) = synthesize_scenes(extract_person_clips(WALK), WALK, 3, 1, np.random.default_rng(seed))
    points = scene.recording.points
    # Each point's Doppler value identifies its source point.
    order = np.argsort(WALK.points[:, 3])
    originals = WALK.points[order[np.searchsorted(WALK.points[order, 3], points[:, 3])]]
    np.testing.assert_array_equal(points[:, 2:], originals[:, 2:])
    np.testing.assert_allclose(np.hypot(*points[:, :2].T), np.hypot(*originals[:, :2].T), rtol=1e-5)
    paths = np.repeat(scene.paths, scene.recording.get_frame_sizes(), axis=0)
    assert np.linalg.norm(paths - points[:, None, :2], axis=2).min(axis=1).max() < 0.6
    assert np.abs(scene.paths[:, 0] - scene.paths[:, 1]).max() > 0


@pytest.fixture(scope="module")
def perturber():
    """Subjects whose z identifies their class, in front of a radar that points along x."""
    recordings = [
        simulate_person(np.tile((3.0, 0), (length, 1)), length, height=5 * (length % 2)) for length in (120, 51, 60, 81)
    ]
    return Perturber(cut_windows(from_arrays(recordings, [0, 1, 0, 1], fps=10), 20, 10))


@pytest.fixture
def overlay_path(tmp_path):
    path = tmp_path / "A+B.csv"
    frames = np.repeat(np.arange(160), WALK.get_frame_sizes())
    rows = np.column_stack([frames, frames / 10, WALK.points])
    np.savetxt(path, rows, delimiter=",", header="frame,time,x,y,z,doppler", comments="")
    return path


def perturb_samples(perturber, name, indices=None):
    if indices is None:
        indices = np.arange(len(perturber.samples))
    return perturber.perturb(Stress.parse(name), indices, 0, SCORING)


def test_lasting_bystander_is_stationary_and_labelled_by_action(perturber):
    windows = perturb_samples(perturber, "bystander+lasting")
    positions = []
    for index in np.flatnonzero(perturber.samples.recordings == 0):
        cloud = windows.cloud(index)
        actors = windows.actors[windows[index : index + 1].get_point_rows()]
        np.testing.assert_array_equal(cloud[actors == SUBJECT], perturber.samples.windows.cloud(index))
        np.testing.assert_array_equal(actors == 1, cloud[:, 2] > 2.5)
        positions.append(cloud[actors == 1, :2].mean(axis=0))
    assert np.ptp(positions, axis=0).max() < 0.1
    assert len(windows.recording_starts) == 4


@pytest.mark.parametrize("name", PERTURBATIONS)
def test_lasting_draw_is_independent_of_other_indices(perturber, name):
    single_window = perturb_samples(perturber, f"{name}+lasting", np.array([13]))
    all_windows = perturb_samples(perturber, f"{name}+lasting")
    np.testing.assert_array_equal(single_window.cloud(0), all_windows.cloud(13))


def test_overlay_is_rotated_to_target_boresight(perturber, overlay_path):
    windows = perturb_samples(perturber, f"overlay:{overlay_path}+dropout:0.01")
    added_points = windows.points[windows.actors != SUBJECT]
    assert added_points[:, 0].min() > 0
    assert len(added_points) > 0.8 * 14 * len(windows.offsets)
    assert np.isin(added_points[:, 3], WALK.points[:, 3]).all()


def test_overlay_continues_through_pauses(tmp_path, overlay_path):
    path = tmp_path / "gestures.csv"
    rows = [(frame, frame / 10, 0, 2, 0.1) for frame in (*range(10), *range(40, 50))]
    np.savetxt(path, rows, delimiter=",", header="frame,time,x,y,z", comments="")
    windows = perturb_samples(Perturber(cut_samples(load(Source(path)))), f"overlay:{overlay_path}")
    assert windows.starts.tolist() == [0, 40]
    assert np.diff(windows.offsets)[10:40].all()
