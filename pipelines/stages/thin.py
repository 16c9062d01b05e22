"""The `thin` stage: pseudo-random subsampling."""

import numpy as np

from pipelines.core.parameters import parameter
from pipelines.core.ragged import Windows
from pipelines.stages.base import Stage, StageOutput

HASH_MULTIPLIERS = np.array([0x9E3779B1, 0x85EBCA77, 0xC2B2AE3D], np.uint32)


class Thin(Stage):
    """Keeps a random fraction of the points, as a control."""

    name = prefix = "thin"

    share: float = parameter(0.25, None, "The fraction of points to keep.", limits=(0, 1))

    def mark(self, windows: Windows) -> StageOutput:
        """Hash each point's coordinates and its index in the window, so that batches and streams keep the same ones."""
        rows = windows.get_point_rows()
        indices_in_window = rows - np.repeat(windows.first_rows, windows.sizes)
        coordinate_bits = np.ascontiguousarray(windows.points[rows, :3]).view(np.uint32)
        hashes = coordinate_bits @ HASH_MULTIPLIERS + indices_in_window.astype(np.uint32)
        for multiplier in HASH_MULTIPLIERS:
            hashes = (hashes ^ (hashes >> 15)) * multiplier
        return StageOutput(hashes / 2**32 < self.share)
