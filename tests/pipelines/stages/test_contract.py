"""The contract of built-in and user-defined stages, and how a pipeline combines them."""

import numpy as np
import pytest

import millitune
from pipelines.combinations import Stages
from pipelines.config_file import ConfigFile
from pipelines.core.errors import InputError
from pipelines.data.splits import Split
from pipelines.data.windows import cut_windows
from pipelines.pipeline import Pipeline
from pipelines.stages.registry import BUILT_IN_STAGES
from tests.clouds import make_windows, split_by_window

EXAMPLES = "tests.pipelines.stages.examples:"
LEFT_AND_RIGHT = make_windows([[(-1, 2, 0), (1, 2, 0)]])


@pytest.fixture(scope="module")
def samples(small):
    return cut_windows(small, 20)


@pytest.mark.parametrize("name", BUILT_IN_STAGES)
def test_built_in_stage_satisfies_the_contract(name):
    millitune.check_stage(f"ds+hg+{name}" if name in ("zone", "rivals") else name)


@pytest.mark.parametrize(
    "template",
    [
        "{}keep_near",
        "{}assign_track_by_side",
        "{}DeclaredTracks",
        "{}HeightLimit",
        "{}MovingCrop",
        "{}BatchedFloor",
        "{0}MovingCrop+static+ds+km+{0}HeightLimit",
    ],
)
def test_user_stage_satisfies_the_contract(template):
    millitune.check_stage(template.format(EXAMPLES))


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("keep_unseeded_random", "seed any random generator"),
        ("StatefulSampleStage", "same points each time"),
        ("NonCausalStage", "look ahead"),
        ("select_points", "one boolean for each point"),
        ("read_missing_column", r"line \d+ of examples.py: IndexError"),
        ("UndeclaredAttribute", "floor = learned"),
        ("UnsetLearnedState", "percentiles is declared as learned"),
        ("NoLearnedState", "top = learned"),
        ("np", "is not a stage"),
    ],
)
def test_contract_violation_is_reported(name, message):
    with pytest.raises((AssertionError, InputError), match=message):
        millitune.check_stage(EXAMPLES + name)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("make_integer_mask", r"only the integers 0 and 1.*astype\(bool\)"),
        ("make_zero_mask", "only the integers 0 and 1"),
        ("IntegerMaskPerFrame", "only the integers 0 and 1"),
        ("invert_integer_mask", "track ID -2"),
        ("make_unsigned_mask", "uint8.*one boolean for each point"),
        ("make_float_mask", "float64.*one boolean for each point"),
        ("MarksIntegers", "mask of dtype int64.*one boolean for each point"),
        ("MarksBareArray", "returned ndarray.*StageOutput"),
        ("MarksTooFew", r"shape \(1,\) for 2 points"),
        ("MarksFloatTracks", "track IDs of dtype float64"),
        ("MarksMissingColumn", r"line \d+ of examples.py: IndexError"),
    ],
)
def test_invalid_stage_result_raises(name, message):
    with pytest.raises(InputError, match=message):
        Pipeline.of(EXAMPLES + name).keep(LEFT_AND_RIGHT)


def test_undeclared_track_ids_that_drop_nothing_log_one_warning(caplog):
    pipeline = Pipeline.of(EXAMPLES + "add_integer_masks")
    for _ in range(2):
        assert pipeline.run(LEFT_AND_RIGHT).get_track_ids().tolist() == [1, 2]
    assert caplog.text.count("keeps every point") == 1


def test_declared_track_ids_may_be_only_0_and_1():
    assert Pipeline.of(EXAMPLES + "DeclaredTracks").run(LEFT_AND_RIGHT).get_track_ids().tolist() == [0, 1]


def test_user_stage_runs_at_its_position_in_the_combination(samples):
    half = EXAMPLES + "keep_first_half"
    windows = samples.windows[:20]
    assert str(Stages.parse(f"HG+{half}+ds+static")) == f"static+ds+hg+{half}"
    assert str(Stages.parse(f"{half}+ds+{EXAMPLES}MovingCrop")) == f"{EXAMPLES}MovingCrop+{half}+ds"
    for first, second in ((half, "ds+hg"), ("ds+hg", half)):
        intermediate = windows.compact(Pipeline.of(first).keep(windows))
        expected = intermediate.compact(Pipeline.of(second).keep(intermediate))
        actual = windows.compact(Pipeline.of(f"{first}+{second}").keep(windows))
        np.testing.assert_array_equal(actual.points, expected.points)


def test_track_ids_are_aligned_with_the_input(samples):
    windows = samples.windows[:5]
    points = windows.points[windows.get_point_rows()]
    output = Pipeline.of(f"{EXAMPLES}assign_track_by_side+static").run(windows)
    np.testing.assert_array_equal(output.get_track_ids(), np.where(output.keep, points[:, 0] > 0, -1))

    track_ids = Pipeline.of("static+ds+hg").run(windows).get_track_ids()
    assert [len(set(window_ids) - {-1}) for window_ids in split_by_window(windows, track_ids)] == [1] * 5
    assert Pipeline.of("ds").run(windows).get_track_ids() is None


def test_recording_stage_carries_no_state_from_the_test_set(small):
    samples = cut_windows(small, 20, stride=1)
    fold = Split(samples, "time").make_folds()[4]
    pipeline = Pipeline.of(EXAMPLES + "MovingCrop")
    first_window = fold.training_set.windows[:1]
    np.testing.assert_array_equal(pipeline.keep(first_window), pipeline.keep(first_window.compact()))
    assert not np.array_equal(pipeline.keep(samples.windows[fold.train[:1]]), pipeline.keep(first_window))


def test_unused_values_do_not_affect_equality():
    assert Pipeline.of("ds", {"gate.distance": 1, "crop.radius": 2}) == Pipeline.of("ds")


@pytest.mark.parametrize(
    ("stages", "values", "expected"),
    [
        ("none", {}, "aec8c9025ce6da5b"),
        ("ds+hg+km", {}, "9dc7e23f4432317a"),
        ("hg+km", {"kalman.radius": 1}, "5f3292ff112c531a"),
        ("track+outliers+static+thin", {"track.roam": 1}, "49343b311e5274e4"),
        (
            "background+crop+ds+hg+zone+rivals",
            {"background.cubes": [1, 2], "zone.x": 0, "zone.y": 2},
            "f1bbb07269595f82",
        ),
    ],
)
def test_fingerprint_equals_that_in_stored_results(stages, values, expected):
    assert Pipeline.of(stages, values).fingerprint == expected


def test_fingerprint_accepts_a_numpy_default():
    stage = EXAMPLES + "BatchedFloor"
    assert Pipeline.of(stage).fingerprint == Pipeline.of(stage, {f"{stage}.min_height": 0.0}).fingerprint


def test_learned_array_is_discarded_when_a_value_of_its_group_changes(samples):
    config = Pipeline.of("background+crop").fitted(samples).config
    assert "background.cubes" in config.with_values({"crop.radius": 2, "background.voxel": 0.05}).get_values()
    updated = config.with_values({"background.voxel": 0.1, "zone.radius": 1})
    assert updated.get_values().keys() ^ config.get_values().keys() == {"background.cubes"}


@pytest.mark.parametrize("text", ['stages = "this:s"', '["this:s"]\nvalue = 1', "[best.'this:s']\nvalue = 1"])
def test_config_file_cannot_import_code(tmp_path, text, capsys):
    (tmp_path / "config.toml").write_text(text)
    with pytest.raises(InputError, match="which is code"):
        ConfigFile.read(tmp_path / "config.toml")
    assert not capsys.readouterr().out
