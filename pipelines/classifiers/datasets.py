"""Conversion of windows to torch and PyG datasets, for training code outside millitune."""

import numpy as np
import torch
from torch.utils.data import TensorDataset

from pipelines.classifiers.pyg import Data
from pipelines.classifiers.sampling import CLOUD_SAMPLERS, PointSampler
from pipelines.core.ragged import XYZ, Windows
from pipelines.core.types import IntArray


def torch_dataset(
    windows: Windows,
    labels: IntArray,
    *,
    points: int = CLOUD_SAMPLERS["paper"].points,
    features: tuple[str, ...] = XYZ,
    seed: int = 0,
) -> TensorDataset:
    """Create a dataset of fixed-size point clouds, sampled and centred as for the built-in networks.

    Args:
        windows: The samples, usually after a pipeline has filtered them.
        labels: The class index of each window.
        points: The number of points to draw per window. A window with fewer repeats its points.
        features: The columns of each cloud: `x`, `y` and `z`, then any of `time`, `doppler` and `intensity`.
        seed: The seed of the point sampling.

    Returns:
        Pairs of a (points, features) float32 cloud and an int64 label.

    Raises:
        InputError: If `features` names a channel that `windows` lacks.

    Example:
        >>> cloud = np.arange(30, dtype=np.float32).reshape(10, 3)
        >>> windows = Windows.from_contiguous_frames(cloud, np.array([4, 6]), np.array([2]))
        >>> inputs, label = torch_dataset(windows, np.array([1]), points=8)[0]
        >>> inputs.shape, int(label)
        (torch.Size([8, 3]), 1)
    """
    clouds = PointSampler(points).encode(windows, features, seed)
    return TensorDataset(torch.from_numpy(clouds).float(), torch.tensor(labels, dtype=torch.int64))


def pyg_data(windows: Windows, labels: IntArray) -> list[Data]:
    """Create one PyG `Data` object per window, with all of its points unchanged.

    Args:
        windows: The samples, usually after a pipeline has filtered them.
        labels: The class index of each window.

    Returns:
        Objects with `pos` (x, y, z), `x` (the other channels), `frame` (each point's frame index within the window)
        and `y` (the label).

    Raises:
        ValueError: If `labels` and `windows` differ in length.

    Example:
        >>> cloud = np.zeros((3, 3), np.float32)
        >>> windows = Windows.from_contiguous_frames(cloud, np.array([1, 2]), np.array([2]))
        >>> pyg_data(windows, np.array([1]))[0].frame.tolist()
        [0, 1, 1]
    """
    graphs = []
    for index, (start, length, label) in enumerate(zip(windows.starts, windows.lengths, labels, strict=True)):
        cloud = torch.tensor(windows.cloud(index))
        frame_sizes = np.diff(windows.offsets[start : start + length + 1])
        frame_indices = torch.repeat_interleave(torch.from_numpy(frame_sizes))
        graphs.append(Data(pos=cloud[:, :3], x=cloud[:, 3:], frame=frame_indices, y=torch.tensor([int(label)])))
    return graphs
