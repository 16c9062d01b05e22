"""Examples of user-defined stages, some of which violate the contract."""

import numpy as np

import millitune
from pipelines.stages.base import StageOutput


def keep_near(points):
    return np.hypot(points[:, 0], points[:, 1]) < 3.0


def keep_first_half(points):
    return np.arange(len(points)) < len(points) // 2


def assign_track_by_side(points):
    return np.where(points[:, 2] > 0.8, -1, points[:, 0] > 0)


class DeclaredTracks(millitune.Stage):
    returns_tracks = True

    def keep(self, points):
        return (points[:, 0] > 0).astype(int)


class HeightLimit(millitune.Stage):
    """Drops the highest points."""

    margin = millitune.parameter(0.0, (-0.5, 0.5))
    strict = millitune.parameter(False, (False, True))
    percentiles = millitune.learned()

    def fit(self, windows, labels):
        self.percentiles = np.percentile(windows.points[:, :3], 90, axis=0)

    def keep(self, points):
        return points[:, 2] < self.percentiles[2] + self.margin - self.strict


class MovingCrop(millitune.Stage):
    scope = "recording"
    centre = None

    def keep(self, points):
        if len(points):
            median = np.median(points[:, :2], axis=0)
            self.centre = median if self.centre is None else 0.9 * self.centre + 0.1 * median
        return np.linalg.norm(points[:, :2] - (0 if self.centre is None else self.centre), axis=1) < 0.6


class BatchedFloor(millitune.Stage):
    min_height = millitune.parameter(np.float64(0.0))

    def mark(self, windows):
        return StageOutput(windows.points[windows.get_point_rows(), 2] > self.min_height)


def keep_unseeded_random(points):
    return np.random.default_rng().random(len(points)) < 0.5


def select_points(points):
    return points[points[:, 2] > 0]


def read_missing_column(points):
    return points[:, 9] > 0


def make_integer_mask(points):
    return (points[:, 0] > 0).astype(int)


def make_zero_mask(points):
    return np.zeros(len(points), np.int8)


def make_unsigned_mask(points):
    return (points[:, 0] > 0).astype(np.uint8)


def make_float_mask(points):
    return (points[:, 0] > 0).astype(float)


def invert_integer_mask(points):
    return ~(points[:, 0] > 0).astype(int)


def add_integer_masks(points):
    return (points[:, 0] > 0).astype(int) + (points[:, 1] > 0).astype(int)


class IntegerMaskPerFrame(millitune.Stage):
    scope = "recording"

    def keep(self, points):
        return make_integer_mask(points)


class MarksIntegers(millitune.Stage):
    def mark(self, windows):
        return StageOutput(make_integer_mask(windows.points[windows.get_point_rows()]))


class MarksBareArray(millitune.Stage):
    def mark(self, windows):
        return np.ones(windows.total_points, bool)


class MarksTooFew(millitune.Stage):
    def mark(self, windows):
        return StageOutput(np.ones(1, bool))


class MarksFloatTracks(millitune.Stage):
    def mark(self, windows):
        return StageOutput(np.ones(windows.total_points, bool), np.zeros(windows.total_points))


class MarksMissingColumn(millitune.Stage):
    def mark(self, windows):
        return StageOutput(windows.points[:, 9] > 0)


class StatefulSampleStage(millitune.Stage):
    call_count = 0

    def keep(self, points):
        self.call_count += 1
        return np.arange(len(points)) > self.call_count % 50


class NonCausalStage(millitune.Stage):
    scope = "recording"

    def mark(self, windows):
        heights = windows.cloud(0)[:, 2]
        return StageOutput(heights > (heights.mean() if len(heights) else 0))


class UndeclaredAttribute(HeightLimit):
    def fit(self, windows, labels):
        super().fit(windows, labels)
        self.floor = 0


class UnsetLearnedState(HeightLimit):
    def fit(self, windows, labels):
        pass


class NoLearnedState(millitune.Stage):
    def fit(self, windows, labels):
        self.top = 1

    def keep(self, points):
        return points[:, 2] < self.top
