from pathlib import Path

import numpy as np
import pytest

from pipelines.core.errors import InputError
from pipelines.data.sensor import Sensor
from pipelines.data.source import Source


def test_strings_and_paths_give_equal_sources():
    from_strings = Source("data", "{label}/{take}.csv", labels="labels.csv")
    assert from_strings == Source(Path("data"), Path("{label}/{take}.csv"), labels=Path("labels.csv"))
    assert from_strings.path == Path("data")
    assert from_strings.labels == Path("labels.csv")


def test_home_directory_is_expanded():
    source = Source("~/data", labels=Path("~/labels.csv"))
    assert source.path == Path.home() / "data"
    assert source.labels == Path.home() / "labels.csv"


def test_tilde_without_matching_user_is_literal():
    assert Source("~$takes.xlsx").path.name == "~$takes.xlsx"


@pytest.mark.parametrize("columns", ["x=PosX", ["x=PosX"]])
def test_columns_are_converted_to_tuple(columns):
    assert Source(columns=columns).columns == ("x=PosX",)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"path": 3}, "`path` must be a string or a path, not int"),
        ({"labels": ["sit"]}, "`labels` must be a string or a path, not list"),
        ({"fps": "10"}, "`fps` must be a number of frames per second, not '10'"),
    ],
)
def test_wrong_types_are_rejected(options, message):
    with pytest.raises(InputError, match=message):
        Source(**options)


def test_sensor_round_trips_through_stored_keys():
    sensor = Sensor("cm", 1, np.float64(15.0), "x", None, ("x=PosY",))
    record = sensor.to_record()
    assert record == {"units": "cm", "height": 1, "tilt": 15.0, "ahead": "x", "fps": None, "columns": ["x=PosY"]}
    assert Sensor.from_record(record) == sensor
