"""Recordings of any size: Gaussian clouds with one shape per class, as CSV files by subject and class."""

from itertools import product
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import csv

FPS = 10
CHANNELS = ("x", "y", "z", "doppler", "snr")
CHANNEL_MEANS = (0, 2, 1, 0, 20)
XYZ_DEVIATIONS_BY_LABEL = {"sit": (0.15, 0.3, 0.15), "wave": (0.3, 0.15, 0.3), "walk": (0.2, 0.2, 0.45)}
"""Standard deviations in metres."""


def write_recording(path: Path, frame_count: int, points_per_frame: int, label: str = "walk", seed: int = 0) -> None:
    frame_numbers = np.repeat(np.arange(frame_count), points_per_frame)
    deviations = (*XYZ_DEVIATIONS_BY_LABEL[label], 0.5, 5)
    points = np.random.default_rng(seed).normal(CHANNEL_MEANS, deviations, (len(frame_numbers), len(CHANNELS)))
    columns = {"frame": frame_numbers, "time": frame_numbers / FPS}
    columns.update(zip(CHANNELS, points.round(4).T, strict=True))
    path.parent.mkdir(parents=True, exist_ok=True)
    csv.write_csv(pa.table(columns), path)


def write_dataset(directory: Path, points_per_frame: int, frame_count: int = 60) -> None:
    """Write two recordings of each of three classes for each of three subjects."""
    for seed, (subject, label, number) in enumerate(product((1, 2, 3), XYZ_DEVIATIONS_BY_LABEL, (1, 2))):
        path = directory / f"subject{subject}" / label / f"{number}.csv"
        write_recording(path, frame_count, points_per_frame, label, seed)
