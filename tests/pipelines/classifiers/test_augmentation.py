import torch

from pipelines.classifiers.sampling import PointSampler
from pipelines.classifiers.training import range_augmentation
from pipelines.classifiers.training.augmentation import augment_clouds, sample_view
from pipelines.classifiers.training.range_augmentation import augment_range

X_AXIS = torch.tensor([1.0, 0, 0])
Y_AXIS = torch.tensor([0.0, 1, 0])


def test_augmentation_mirrors_no_axis_and_is_symmetric_in_x_and_y():
    torch.manual_seed(0)
    augmented = augment_clouds(torch.eye(3).expand(4000, 3, 3))
    assert (augmented.diagonal(dim1=1, dim2=2) > 0.5).all()
    std = augmented.std(dim=0)
    torch.testing.assert_close(std[:2, :2], std[:2, :2].flip(0, 1), atol=0.01, rtol=0)


def test_view_preserves_time_order_and_repeats_no_point_within_a_step():
    sampler = PointSampler(points=4, views=2, steps=10)
    view = sample_view(torch.arange(80).expand(50, 80)[..., None], sampler).view(50, 10, 4)
    steps = view // 8
    assert (steps == steps[..., :1]).all()
    assert (steps.diff(dim=1) >= 0).all()
    assert (view.sort().values.diff() > 0).all()
    assert len(view.unique()) == 80


def test_range_augmentation_blurs_angles_but_not_range_or_doppler(monkeypatch):
    monkeypatch.setattr(range_augmentation, "MAX_GHOST_FRACTION", 0)
    torch.manual_seed(0)
    clouds = torch.tensor([0.3, 0.1, 0.2, 0.7]).expand(200, 40, 4)
    std = augment_range(clouds, 10, None, X_AXIS, 1).flatten(0, 1).std(dim=0)
    assert (std > 0.05).tolist() == [False, True, True, False]
    assert std[[0, 3]].max() < 1e-5


def test_range_augmentation_drops_weak_points_first_and_is_identity_at_zero_strength():
    torch.manual_seed(0)
    clouds = torch.randn(200, 40, 4)
    assert augment_range(clouds, 5, 3, Y_AXIS, 1)[..., 3].mean() > 0.1
    torch.testing.assert_close(augment_range(clouds, 5, 3, Y_AXIS, 0).sort(dim=1).values, clouds.sort(dim=1).values)


def test_ghosts_are_copied_from_the_same_sample():
    torch.manual_seed(0)
    doppler = torch.arange(200.0)[:, None].expand(200, 40)
    clouds = torch.cat([torch.zeros(200, 40, 3), doppler[..., None]], dim=-1)
    augmented = augment_range(clouds, 5, None, Y_AXIS, 1)
    assert augmented[..., 1].count_nonzero() > 200
    torch.testing.assert_close(augmented[..., 3], doppler)
