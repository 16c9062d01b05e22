"""The `crop` stage: a circular region of interest."""

from collections.abc import Collection
from functools import cached_property

from pipelines.core.parameters import parameter
from pipelines.core.ragged import Windows
from pipelines.core.types import Float64Array
from pipelines.stages.base import Stage, StageOutput
from pipelines.stages.zone import Zone


class Crop(Stage):
    """Drops points far from the subject's typical position."""

    name = prefix = "crop"
    optional = True

    radius: float = parameter(
        1.0, (0.4, 4.0), "Radius in x and y, in metres. Higher values keep more points.", limits=(1e-3, 1000), log=True
    )

    @classmethod
    def get_dependencies(cls, combination: Collection[str]) -> tuple[str, ...]:
        return "crop", "zone.x", "zone.y"

    def mark(self, windows: Windows) -> StageOutput:
        positions = windows.points[windows.get_point_rows(), :2]
        return StageOutput(((positions - self._centre) ** 2).sum(axis=1) <= self.radius**2)

    @cached_property
    def _centre(self) -> Float64Array:
        return self.config.build_group(Zone).centre
