"""The `zone` stage: a prior on the subject's position, whose centre `crop` uses too."""

from collections.abc import Collection

import numpy as np

from pipelines.core.errors import InputError
from pipelines.core.parameters import parameter
from pipelines.core.ragged import Windows
from pipelines.core.types import Float64Array, IntArray
from pipelines.data.body import locate_median_body_position
from pipelines.stages.association import require_tracks
from pipelines.stages.base import Stage


class Zone(Stage):
    """Prefers the track near the subject's typical position."""

    name = prefix = "zone"
    optional = True

    x: float | None = parameter(None, None, "The subject's typical x, for `zone` and `crop`.", limits=(-1000, 1000))
    y: float | None = parameter(None, None, "The subject's typical y, for `zone` and `crop`.", limits=(-1000, 1000))
    radius: float = parameter(
        0.5,
        (0.15, 2.0),
        "Standard deviation of the position prior, in metres. Higher values give the selection rule more weight.",
        limits=(1e-3, 1000),
        log=True,
    )

    @classmethod
    def get_dependencies(cls, combination: Collection[str]) -> tuple[str, ...]:
        require_tracks(cls.name, combination)
        return (cls.prefix,)

    def fit(self, windows: Windows, labels: IntArray) -> None:
        self.x, self.y = locate_median_body_position(windows).round(3).tolist()

    @property
    def centre(self) -> Float64Array:
        if self.x is None or self.y is None:
            raise InputError("the zone and crop stages need a centre: set zone.x and zone.y, or fit the pipeline")
        return np.array([self.x, self.y])

    def compute_penalty(self, positions: Float64Array) -> Float64Array:
        """Return the negative log density of a Gaussian prior, up to a constant, at (tracks, 2) positions."""
        squared_distances: Float64Array = ((positions - self.centre) ** 2).sum(axis=1)
        return squared_distances / (2 * self.radius**2)
