"""Frame timing: detects lost frames, and the breaks (pauses and counter resets) that no window may span."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from pipelines.core.errors import InputError
from pipelines.core.ragged import compute_offsets
from pipelines.core.types import BoolArray, Float64Array, FloatArray, Int64Array, IntArray
from pipelines.data.recording import Recording
from pipelines.data.source import MAX_FPS

PAUSE_SECONDS = 0.5
PAUSE_FRAMES = 5
"""The pause threshold when the frame rate is unknown."""
MAX_FRAMES = 20_000_000
MIN_STEPS_TO_INFER_DECIMATION = 10


@dataclass(frozen=True, eq=False)
class Timeline:
    """The frames of a recording, including the lost ones."""

    slots: Int64Array
    """The index in the timeline of each frame that was read."""
    frame_numbers: Int64Array
    times: Float64Array | None
    breaks: BoolArray
    fps: float | None

    def __len__(self) -> int:
        return len(self.frame_numbers)

    def fill_constant[Scalar: np.generic](self, values: NDArray[Scalar], fill_value: float) -> NDArray[Scalar]:
        """Expand per-frame values to the timeline, with `fill_value` in the lost frames."""
        filled = np.full((len(self), *values.shape[1:]), fill_value, values.dtype)
        filled[self.slots] = values
        return filled

    def fill_forward(self, values: IntArray | int) -> IntArray:
        """Expand one value or per-frame values to the timeline. A lost frame repeats the previous value."""
        return np.repeat(np.broadcast_to(values, self.slots.shape), np.diff(self.slots, append=len(self)))


def get_max_frame_step(fps: float | None, pause: float | None = None) -> float:
    """Return the longest step between frames, in frames, that is not a pause."""
    if not fps:
        return PAUSE_FRAMES
    # The minimum admits a slow radar's ordinary step, and the extra millisecond admits rounding in the clock.
    return max((pause or PAUSE_SECONDS) * fps, 1.5) + 1e-3 * fps


def get_pause_duration(fps: float | None, pause: float | None = None) -> float:
    """Return the pause threshold in seconds, or in frames if `fps` is unknown."""
    return (pause or PAUSE_SECONDS) if fps else PAUSE_FRAMES


def classify_steps(
    steps: IntArray | int,
    seconds: FloatArray | float | None = None,
    fps: float | None = None,
    pause: float | None = None,
) -> tuple[BoolArray, Int64Array]:
    """Return whether each step between frames is a break, and the number of frames lost in it.

    `steps` are the differences of the frame counter, and `seconds` those of the clock, if there is one.
    """
    steps = np.asarray(steps)
    max_step = get_max_frame_step(fps, pause)
    is_pause = steps > max_step
    if seconds is not None and fps is not None:
        is_pause |= np.abs(seconds) * fps > max_step
    is_break = is_pause | (steps < 1)
    return is_break, np.where(is_break, 0, steps - 1)


def convert_to_seconds(times: Float64Array) -> Float64Array:
    """Convert times in s, ms, µs or ns to seconds. Only one of these units gives a rate from 0.5 to 500 Hz."""
    steps = np.diff(times)
    median_step = np.median(steps[steps > 0]) if (steps > 0).any() else 0
    exponent = np.searchsorted([2, 2e3, 2e6], median_step, side="right")
    return times / 1000.0**exponent


def build_timeline(recording: Recording, preceding_frame_count: int, default_fps: float | None = None) -> Timeline:
    """Find the rate, breaks and lost frames. `preceding_frame_count` counts towards the dataset's frame limit."""
    times = _get_usable_times(recording)
    seconds = None if times is None else np.diff(times)
    steps = _compute_steps(recording, seconds)
    fps = recording.fps or _estimate_fps(steps, seconds) or default_fps
    if recording.pause and not fps and len(steps):
        raise InputError("has no timestamps, so `pause` cannot be converted from seconds to frames: give `fps`")
    is_break, lost_counts = classify_steps(steps, seconds, fps, recording.pause)
    slots = compute_offsets(lost_counts + 1)
    if preceding_frame_count + slots[-1] >= MAX_FRAMES:
        raise InputError(f"makes the dataset exceed its limit of {MAX_FRAMES:,} frames: load fewer recordings at once")

    frames = np.arange(slots[-1] + 1)
    numbers = frames if recording.frame_numbers is None else np.interp(frames, slots, recording.frame_numbers).round()
    return Timeline(
        slots=slots,
        frame_numbers=numbers.astype(np.int64),
        times=None if times is None else np.interp(frames, slots, times - times[0]),
        breaks=np.isin(frames, [0, *slots[1:][is_break]]),
        fps=fps,
    )


def compute_elapsed_seconds(recording: Recording, fps: float | None) -> FloatArray | None:
    """Return a non-decreasing time for each frame that was read, from the clock or else from the counter and `fps`."""
    times = _get_usable_times(recording)
    if times is not None:
        return np.append(0, np.cumsum(np.diff(times).clip(0)))
    return compute_offsets(_compute_steps(recording, None).clip(1)) / fps if fps else None


def _get_usable_times(recording: Recording) -> FloatArray | None:
    """Return the times, or None if the clock's resolution is coarser than the frame period."""
    times = recording.times
    return None if times is None or np.sum(np.diff(times) == 0) > len(times) / 4 else times


def _compute_steps(recording: Recording, seconds: FloatArray | None) -> IntArray:
    """Return the number of frame periods between consecutive frames, from the counter or else from the clock."""
    if recording.frame_numbers is not None:
        steps = np.diff(recording.frame_numbers)
        positive_steps = steps[steps > 0]
        # A recorder that keeps every nth frame has lost none.
        if len(positive_steps) >= MIN_STEPS_TO_INFER_DECIMATION:
            steps //= np.gcd.reduce(positive_steps)
        return steps
    if seconds is None or not (seconds > 0).any():
        return np.ones(len(recording.sizes) - 1, np.int64)
    periods = seconds / np.median(seconds[seconds > 0])
    # A delayed frame, unlike a lost one, is followed by a short step.
    delays = np.append(np.clip(1 - periods[1:], 0, 1), 0)
    return np.where(seconds < 0, 0, np.clip(np.round(periods - delays), 1, MAX_FRAMES)).astype(np.int64)


def _estimate_fps(steps: IntArray, seconds: FloatArray | None) -> float | None:
    if seconds is None:
        return None
    is_forward = (steps > 0) & (seconds > 0)
    if not is_forward.any():
        return None
    periods = np.sort(seconds[is_forward] / steps[is_forward])
    # A millisecond clock biases the median, so take the mean of the periods below twice the median.
    fps = 1 / periods[periods < 2 * periods[len(periods) // 2]].mean()
    if fps > MAX_FPS:
        raise InputError(
            f"its timestamps give {fps:,.0f} frames per second and the limit is {MAX_FPS}: "
            "name the frame counter with `columns` frame=HEADER, or give `fps`"
        )
    return float(fps)
