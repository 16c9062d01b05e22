"""Enforces one frame rate per dataset, so that a window has the same duration in every recording."""

from collections.abc import Mapping
from dataclasses import replace
from statistics import median_low

import numpy as np

from pipelines.core.errors import InputError, sanitize_text
from pipelines.core.types import BoolArray
from pipelines.data.cleaning import filter_points
from pipelines.data.recording import Recording, format_name_list
from pipelines.data.timeline import Timeline

# Clocks of real 10 Hz recordings give up to 10.7 Hz, and the closest common rates, 25 and 30 Hz, have a ratio of 1.2.
MAX_EQUAL_RATE_RATIO = 1.15
RATE_TOLERANCE = 0.2
"""The fraction by which a frame rate may differ from the rate of a model's training data."""
# A few frames can arrive in a burst, which gives an unreliable rate.
MIN_FRAMES_FOR_RATE = 8
PER_FRAME_FIELDS = ("sizes", "frame_numbers", "times", "labels", "subsets", "keypoints")


def validate_frame_rates(timelines_by_name: Mapping[str, Timeline]) -> None:
    """Raise an `InputError` that names the recordings whose rate differs from the median rate."""
    rates = {
        name: timeline.fps
        for name, timeline in timelines_by_name.items()
        if timeline.fps and len(timeline) >= MIN_FRAMES_FOR_RATE
    }
    if not rates:
        return
    median_fps = median_low(rates.values())
    outliers = [f"{name} has {fps:.3g} Hz" for name, fps in rates.items() if not _is_same_rate(fps, median_fps)]
    if outliers:
        example = sanitize_text(next(name for name, fps in rates.items() if fps == median_fps))
        raise InputError(
            f"the frame rates differ: {example} has {median_fps:.3g} Hz, but {format_name_list(outliers)}: "
            f"give `resample` {min(rates.values()):.3g} to drop frames from the faster recordings"
        )


def resample_recording(recording: Recording, timeline: Timeline, fps: float) -> tuple[Recording, Timeline]:
    """Keep the frame nearest to each tick of a clock at `fps`, which restarts after every break."""
    if timeline.fps is None or _is_same_rate(timeline.fps, fps):
        return recording, timeline
    if timeline.fps < fps:
        if len(timeline) < MIN_FRAMES_FOR_RATE:
            return recording, timeline
        raise InputError(
            f"has {timeline.fps:.3g} Hz, and cannot be upsampled to {fps:.3g} Hz: give `resample` {timeline.fps:.3g}"
        )
    frames = np.arange(len(timeline))
    frames_since_break = frames - np.maximum.accumulate(frames * timeline.breaks)
    ticks = np.floor((frames_since_break + 0.5) * fps / timeline.fps)
    keep_slot = timeline.breaks | (np.diff(ticks, prepend=-1) > 0)
    keep_frame = keep_slot[timeline.slots]
    resampled_timeline = Timeline(
        slots=(np.cumsum(keep_slot) - 1)[timeline.slots[keep_frame]],
        frame_numbers=timeline.frame_numbers[keep_slot],
        times=None if timeline.times is None else timeline.times[keep_slot],
        breaks=timeline.breaks[keep_slot],
        fps=fps,
    )
    return _filter_frames(recording, keep_frame), resampled_timeline


def _is_same_rate(first_fps: float, second_fps: float) -> bool:
    return max(first_fps, second_fps) <= MAX_EQUAL_RATE_RATIO * min(first_fps, second_fps)


def _filter_frames(recording: Recording, keep: BoolArray) -> Recording:
    recording = filter_points(recording, np.repeat(keep, recording.sizes))
    fields = {name: getattr(recording, name) for name in PER_FRAME_FIELDS}
    # A field can also be None, or one value for the whole recording.
    filtered_fields = {name: values[keep] for name, values in fields.items() if np.shape(values)[:1] == keep.shape}
    return replace(recording, **filtered_fields)
