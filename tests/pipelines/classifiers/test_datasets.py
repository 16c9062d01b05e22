import numpy as np
import torch
from torch.utils.data import DataLoader
from torch_geometric.data import Batch

from pipelines.classifiers import build
from pipelines.classifiers.datasets import pyg_data, torch_dataset


def test_torch_dataset_batches_are_valid_network_input(arm_poses):
    windows, labels = arm_poses
    dataset = torch_dataset(windows, labels, points=20, features=("x", "y", "z", "doppler"))
    clouds, batch_labels = next(iter(DataLoader(dataset, batch_size=5)))
    assert (len(dataset), clouds.shape) == (60, (5, 20, 4))
    assert batch_labels.tolist() == labels[:5].tolist()
    assert build("dgcnn", classes=3, channels=4)(clouds).shape == (5, 3)


def test_pyg_data_contains_every_point_and_its_frame_index(arm_poses):
    windows, labels = arm_poses
    keep = windows.points[:, 0] > 0
    keep[: windows.sizes[0]] = False
    kept = windows.compact(keep)
    batch = Batch.from_data_list(pyg_data(kept, labels))
    assert np.array_equal(torch.cat([batch.pos, batch.x], dim=1), kept.points)
    assert np.array_equal(np.bincount(10 * batch.batch + batch.frame, minlength=600), kept.get_frame_sizes())
    assert batch.y.tolist() == labels.tolist()
