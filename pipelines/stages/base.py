"""The interface that built-in and user-defined stages implement."""

import logging
import traceback
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, Literal, Protocol

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pipelines.core.errors import InputError
from pipelines.core.parameters import ParameterGroup
from pipelines.core.ragged import Windows
from pipelines.core.types import BoolArray, Float32Array, IntArray

DROPPED = -1
"""The track ID of a point that is not kept."""

type StageScope = Literal["sample", "recording"]


class StageConfig(Protocol):
    """The part of `PipelineConfig` that a stage uses to read the parameters of other groups."""

    def build_group[Group: ParameterGroup](self, group_type: type[Group]) -> Group: ...


@dataclass(frozen=True, eq=False)
class StageOutput:
    """The result of one stage. Its arrays are aligned with the stage's input points.

    Attributes:
        keep: (points,) boolean mask of the points that pass to the next stage.
        track_ids: (points,) track ID of each point, or -1 for a dropped one. None if the stage assigns no tracks.
    """

    keep: BoolArray
    track_ids: IntArray | None = None

    def get_track_ids(self) -> IntArray | None:
        """Return each point's track ID, or None without tracks. A subclass may compute them on demand."""
        return self.track_ids


class Stage(ParameterGroup):
    """Base class of the steps that select the points to keep.

    Override `keep` to process one sample at a time, or `mark` to process many in one call. Declare parameters with
    `millitune.parameter`, and state that `fit` sets with `millitune.learned`. Refer to a subclass as `module:Class`.
    The first line of its docstring describes it in reports.

    Attributes:
        name: The name in a combination such as `ds+hg`. For a user-defined stage it is `module:Class`.
        version: Changes whenever the same parameter values would keep other points, which invalidates cached results.
            For a user-defined stage it is a digest of the code.
        scope: With "sample", every sample is processed independently. With "recording", each recording gets a new
            instance, which receives the frames in order and may hold state between them.
        optional: Whether `tune all` tries the pipeline with and without this stage.
        returns_tracks: Set it if `keep` returns track IDs. Without it, an integer result of only 0 and 1 raises an
            error, because it may be meant as a mask. It is inferred as soon as `keep` returns another integer.
        tracks_people: For the scope "recording": whether each track is a person, who is classified separately.
        config: The pipeline's config. Values that no stage lists in `get_dependencies` are at their defaults.

    Example:
        >>> import millitune
        >>> class Ceiling(millitune.Stage):
        ...     height = millitune.parameter(2.0, (1.0, 3.0), "Maximum z in metres.")
        ...
        ...     def keep(self, points):
        ...         return points[:, 2] < self.height
        >>> Ceiling(height=1.5).keep(np.array([[0.0, 2.0, 1.0], [0.0, 2.0, 1.8]])).tolist()
        [True, False]
    """

    name: ClassVar[str]
    version: ClassVar[int | str] = 1
    scope: ClassVar[StageScope] = "sample"
    optional: ClassVar[bool] = False
    returns_tracks: ClassVar[bool] = False
    tracks_people: ClassVar[bool] = False

    config: StageConfig

    @classmethod
    def get_dependencies(cls, combination: Collection[str]) -> tuple[str, ...]:
        """List the parameters on which this stage's result depends.

        Args:
            combination: The names of all stages in the pipeline.

        Returns:
            Group prefixes, such as `dbscan`, and dotted names, such as `zone.x`.

        Raises:
            InputError: The stage cannot run in `combination`.
        """
        return (cls.prefix,)

    @classmethod
    def get_summary(cls) -> str:
        """Return the first line of the stage's docstring."""
        return (cls.__doc__ or "A user-defined stage.").strip().splitlines()[0]

    @property
    def needs_keypoints(self) -> bool:
        """Whether the stage reads ground-truth keypoints at inference time."""
        return False

    def keep(self, points: Float32Array) -> ArrayLike:
        """Select the points of one sample, or of one frame if `scope` is "recording".

        Args:
            points: A (points, channels) copy of the input. The first three channels are x, y and z in metres.

        Returns:
            A (points,) boolean mask, or a (points,) integer array of track IDs in which -1 drops a point.
        """
        raise NotImplementedError("a stage must define the method `keep(self, points)`")

    def mark(self, windows: Windows) -> StageOutput:
        """Compute the keep mask of many samples. The default implementation calls `keep` on each.

        Args:
            windows: The samples. If `scope` is "recording", it is one window: the entire recording, or the next frame
                of a stream.

        Returns:
            The mask and any track IDs, with one entry per point of the first window, then of the second, and so on.

        Raises:
            InputError: `keep` raised an exception, or returned neither a boolean mask nor track IDs.
        """
        is_per_frame = self.scope == "recording"
        results = []
        for cloud in windows.iter_frames() if is_per_frame else windows:
            # An empty frame still tells a stateful stage that time has passed.
            if len(cloud) or is_per_frame:
                with wrap_stage_errors(self.name):
                    result = np.asarray(self.keep(cloud.copy()))
                if len(cloud):
                    _validate_keep_result(self.name, result, len(cloud))
                    results.append(result)
        if len({result.dtype == np.bool_ for result in results}) > 1:
            raise InputError(f"{self.name} returned both boolean masks and track IDs: return only one kind")
        combined = np.concatenate([np.empty(0, np.bool_), *results])
        if combined.dtype == np.bool_:
            return StageOutput(combined)
        _validate_track_ids(type(self), combined)
        return StageOutput(combined != DROPPED, combined)


def _validate_keep_result(stage_name: str, result: NDArray[np.generic], point_count: int) -> None:
    if result.shape != (point_count,) or result.dtype.kind not in "bi":
        raise InputError(
            f"{stage_name} returned {result.dtype} of shape {result.shape} for {point_count:,} points: "
            "return one boolean for each point"
        )


def _validate_track_ids(stage_type: type[Stage], track_ids: IntArray) -> None:
    """Reject an integer result that may be meant as a mask: read as track IDs, it would keep every point."""
    lowest = track_ids.min()
    if lowest < DROPPED:
        raise InputError(
            f"{stage_type.name} returned the track ID {lowest}: return a boolean mask, or IDs of at least {DROPPED}"
        )
    if stage_type.returns_tracks:
        return
    if lowest != DROPPED:
        remedy = "return a mask with .astype(bool), or for track IDs set returns_tracks = True in a Stage subclass"
        if track_ids.max() <= 1:
            raise InputError(f"{stage_type.name} returned only the integers 0 and 1, which is ambiguous: {remedy}")
        logging.getLogger("millitune").warning(
            "%s returned integers without -1. They are read as track IDs, which keeps every point: %s.",
            stage_type.name,
            remedy,
        )
    # A later frame of the same stage may legitimately contain only the tracks 0 and 1.
    stage_type.returns_tracks = True


def validate_stage_output(stage_name: str, output: object, point_count: int) -> StageOutput:
    """Check the return value of a user-defined `mark`, which the kernels would index without bounds checks."""
    if not isinstance(output, StageOutput):
        raise InputError(
            f"{stage_name}.mark returned {type(output).__name__}: return pipelines.stages.base.StageOutput(mask)"
        )
    _validate_output_array(f"{stage_name}.mark returned a mask", output.keep, "b", point_count)
    if output.track_ids is not None:
        _validate_output_array(f"{stage_name}.mark returned track IDs", output.track_ids, "i", point_count)
    return output


def _validate_output_array(description: str, array: object, dtype_kind: Literal["b", "i"], point_count: int) -> None:
    if not isinstance(array, np.ndarray):
        actual = f"type {type(array).__name__}"
    elif array.dtype.kind != dtype_kind or array.shape != (point_count,):
        actual = f"dtype {array.dtype} and shape {array.shape}"
    else:
        return
    element = "boolean" if dtype_kind == "b" else "signed integer"
    raise InputError(
        f"{description} of {actual} for {point_count:,} points: return an array with one {element} for each point"
    )


@contextmanager
def wrap_stage_errors(name: str) -> Iterator[None]:
    """Convert an exception in user code to a one-line InputError that gives the file and the line."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        # The first two entries are this generator and the `with` block.
        frame = traceback.extract_tb(error.__traceback__)[:3][-1]
        raise InputError(
            f"{name} failed at line {frame.lineno} of {Path(frame.filename).name}: {type(error).__name__}: {error}"
        ) from error
