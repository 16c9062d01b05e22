from pathlib import Path

import numpy as np
import pytest

from pipelines.core.errors import InputError
from pipelines.data.arrays import from_arrays
from pipelines.data.windows import cut_windows
from pipelines.simulation.perturbations import SCORING, TUNING, Perturber, Stress
from pipelines.simulation.transforms import PERTURBATIONS


@pytest.fixture(scope="module", params=[(0, 1), (1, 0)], ids=["along y", "along x"])
def boresight(request):
    return np.array(request.param)


@pytest.fixture(scope="module")
def perturber(boresight):
    """Subjects 2 m from the radar, whose z identifies their class."""
    rng = np.random.default_rng(0)
    recordings = [rng.normal((*(2 * boresight), z), 0.1, (60, 20, 3)) for z in (0, 5, 0, 5)]
    return Perturber(cut_windows(from_arrays(recordings, [0, 1, 0, 1]), 20, 5))


def perturb_all(perturber, name, purpose=SCORING, seed=0):
    return perturber.perturb(Stress.parse(name), np.arange(len(perturber.samples)), seed, purpose)


def test_bystander_density_distance_and_azimuth(perturber, boresight):
    for original, cloud in zip(perturber.samples.windows, perturb_all(perturber, "bystander"), strict=True):
        bystander = cloud[abs(cloud[:, 2] - original[:, 2].mean()) > 2]
        position = bystander[:, :2].mean(axis=0)
        assert len(cloud) - len(bystander) == len(original)
        assert 0.33 < len(bystander) / len(original) <= 1
        assert 1.15 < np.linalg.norm(position - original[:, :2].mean(axis=0)) < 2.55
        assert position @ boresight / np.linalg.norm(position) > np.cos(np.radians(62))


@pytest.mark.parametrize("name", [*PERTURBATIONS, "bystander+shift:0.5"])
def test_draws_are_seeded_and_differ_between_tuning_and_scoring(perturber, name):
    original_points = perturber.samples.windows.points.copy()
    windows = perturb_all(perturber, name)
    single_window = perturber.perturb(Stress.parse(name), np.array([7]), 0, SCORING)
    np.testing.assert_array_equal(single_window.cloud(0), windows.cloud(7))
    assert not np.array_equal(windows.points, perturb_all(perturber, name, purpose=TUNING).points)
    assert not np.array_equal(windows.points, perturb_all(perturber, name, seed=1).points)
    np.testing.assert_array_equal(windows.lengths, perturber.samples.windows.lengths)
    np.testing.assert_array_equal(perturber.samples.windows.points, original_points)


@pytest.mark.parametrize("name", ["bystander", "passerby", "clutter", "ghosts", "dropout"])
def test_strength_scales_change_in_point_count(perturber, name):
    original_count = perturber.samples.windows.total_points
    weak_change = abs(perturb_all(perturber, f"{name}:0.3").total_points - original_count)
    strong_change = abs(perturb_all(perturber, f"{name}:1").total_points - original_count)
    assert strong_change > 2 * weak_change > 0


def test_overlay_path_expands_home_directory():
    assert Stress.parse("overlay:~/walkers+dropout").overlay == Path.home() / "walkers"


@pytest.mark.parametrize(
    "text",
    [
        *("rain", "clutter:0", "clutter:much", "ghosts:99", "", "+"),
        *("overlay", "overlay:", "overlay:a+overlay:b", "lasting", "lasting:2+ghosts"),
    ],
)
def test_invalid_stress_is_rejected(text):
    with pytest.raises(InputError):
        Stress.parse(text)
