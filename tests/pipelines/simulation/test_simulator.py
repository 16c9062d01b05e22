import numpy as np
import pytest

from pipelines.data.dataset import CLUTTER, GHOST, NOISE, PERSON
from pipelines.data.windows import cut_windows
from pipelines.simulation.simulator import WALL_X, simulate
from pipelines.simulation.skeleton import ACTIONS, BONES, PELVIS


@pytest.fixture(scope="module")
def dataset():
    return simulate()


@pytest.fixture(scope="module")
def point_frames(dataset):
    return np.repeat(np.arange(len(dataset.labels)), np.diff(dataset.offsets))


def test_default_dataset(dataset):
    assert dataset.name == "simulated"
    assert dataset.simulated
    assert dataset.fps == 24
    assert len(cut_windows(dataset)) == 1200
    assert np.diff(dataset.offsets).mean() == pytest.approx(6, abs=0.2)


def test_seed_determines_dataset():
    dataset = simulate(3, subjects=1, seconds=1)
    assert dataset.fingerprint == simulate(3, subjects=1, seconds=1).fingerprint
    assert dataset.fingerprint != simulate(4, subjects=1, seconds=1).fingerprint
    assert len(dataset.labels) == 24 * len(ACTIONS)


def test_origins_match_point_positions(dataset, point_frames):
    def measure_median_joint_distance(origin, mirror=False):
        mask = dataset.origins == origin
        xyz = dataset.points[mask, :3]
        if mirror:
            xyz = xyz * (-1, 1, 1) + (2 * WALL_X, 0, 0)
        return np.median(np.linalg.norm(dataset.keypoints[point_frames[mask]] - xyz[:, None], axis=2).min(axis=1))

    assert measure_median_joint_distance(PERSON) < 0.25
    assert measure_median_joint_distance(GHOST, mirror=True) < 0.35
    assert min(map(measure_median_joint_distance, (NOISE, GHOST, CLUTTER))) > 0.8
    assert not dataset.points[dataset.origins == CLUTTER, 3].any()


def test_bone_lengths_are_constant_per_subject_and_differ_between_subjects(dataset):
    proximal_positions = dataset.keypoints[:, [bone.proximal_joint for bone in BONES]]
    distal_positions = dataset.keypoints[:, [bone.distal_joint for bone in BONES]]
    lengths = np.linalg.norm(proximal_positions - distal_positions, axis=2).reshape(5, -1, len(BONES))
    assert np.ptp(lengths, axis=1).max() < 1e-4
    assert np.ptp(lengths[:, 0, 0]) > 0.03


def test_doppler_correlates_with_range_rate(dataset, point_frames):
    is_walker = (dataset.origins == PERSON) & (dataset.labels[point_frames] == dataset.classes.index("walk"))
    range_rate = np.clip(np.gradient(np.linalg.norm(dataset.keypoints[:, PELVIS], axis=1)) * dataset.fps, -2, 2)
    assert np.corrcoef(dataset.points[is_walker, 3], range_rate[point_frames[is_walker]])[0, 1] > 0.5
