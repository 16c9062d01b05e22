"""The pipeline as one function call, on windows or on zero-padded arrays."""

from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from pipelines.combinations import FULL, Stages
from pipelines.config import PipelineConfig
from pipelines.core.errors import InputError
from pipelines.core.kernels import map_in_threads
from pipelines.core.ragged import CHUNK_POINTS, Windows
from pipelines.core.stacked import unstack
from pipelines.core.types import BoolArray
from pipelines.pipeline import Pipeline

# Constructing a pipeline takes about as long as processing one window.
_get_pipeline = lru_cache(8)(Pipeline)


def preprocess(windows: Windows, config: PipelineConfig, stages: Stages | str = FULL) -> BoolArray:
    """Compute the keep mask of `windows`, as `Pipeline.keep` does.

    Args:
        windows: The samples to process.
        config: The parameter values, including any learned ones.
        stages: Stage names joined by `+`.

    Returns:
        A boolean mask with one entry per point of the first window, then of the second, and so on.
        `windows.compact(mask)` gathers the kept points.

    Raises:
        InputError: `stages` is invalid, or a stage cannot process the input.

    Example:
        >>> points = np.array([[0.0, 2.0, 1.0]] * 6 + [[3.0, 5.0, 1.0]], np.float32)
        >>> windows = Windows.from_contiguous_frames(points, np.array([7]), np.array([1]))
        >>> preprocess(windows, PipelineConfig.paper(), "ds").tolist()
        [True, True, True, True, True, True, False]
    """
    return _get_pipeline(Stages.parse(stages), config).keep(windows)


def preprocess_stacked[Scalar: np.number](
    array: NDArray[Scalar], config: PipelineConfig, stages: Stages | str = FULL, newest_first: bool = True
) -> NDArray[Scalar]:
    """Run the pipeline on zero-padded samples, as MiliPoint's loader stacks them.

    The array has no frame boundaries. Each sample is cut into `segments.count` equal runs of rows before the padding is
    removed, and each run counts as one frame.

    Args:
        array: (samples, rows, channels) numbers. The first three channels are x, y and z in metres, and the others are
            passed through. A row whose x, y and z have a norm of at most 0.001 is padding.
        config: The parameter values, such as `Pipeline().config`.
        stages: Stage names joined by `+`.
        newest_first: Whether a sample's first rows are its most recent frame.

    Returns:
        A new array of the same shape and dtype, in which the dropped rows are zero.

    Raises:
        InputError: `array` has another shape, is not numeric, or has coordinates that are not finite; or `stages` is
            invalid.

    Example:
        >>> import millitune
        >>> stacked = np.tile([0.0, 2.0, 1.0], (1, 50, 1))
        >>> stacked[0, 7] = (3.0, 5.0, 1.0)
        >>> cleaned = preprocess_stacked(stacked, millitune.Pipeline().config)
        >>> cleaned[0, 6:8].tolist()
        [[0.0, 2.0, 1.0], [0.0, 0.0, 0.0]]
    """
    array = np.asarray(array)
    pipeline = _get_pipeline(Stages.parse(stages), config)
    if array.ndim != 3 or array.shape[2] < 3 or array.dtype.kind not in "fiu":
        raise InputError(
            f"array must be numeric with shape (samples, rows, 3 or more), not {array.dtype} with shape {array.shape}"
        )
    cleaned = np.zeros(array.shape, array.dtype)
    if not array.size:
        return cleaned
    chunk_size = max(1, CHUNK_POINTS // array.shape[1])
    channel_count = array.shape[2]

    def process_chunk(start: int) -> None:
        source = array[start : start + chunk_size]
        target = cleaned[start : start + chunk_size]
        windows, rows = unstack(np.asarray(source, np.float32), config.segments.count, newest_first)
        kept_rows = rows[pipeline.run(windows).keep]
        target.reshape(-1, channel_count)[kept_rows] = source.reshape(-1, channel_count).take(kept_rows, axis=0)

    list(map_in_threads(process_chunk, range(0, len(array), chunk_size)))
    return cleaned
