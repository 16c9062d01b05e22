import subprocess
import sys
from dataclasses import fields, replace

import numpy as np
import pytest

from pipelines.core.errors import InputError
from studies.tuning import STUDY_DECLARATIONS, ParameterRange, TuneRequest
from studies.tuning.executor import run_study
from studies.tuning.request_codec import decode_request, encode_request
from studies.tuning.specs import STUDIES


@pytest.mark.parametrize("value", ["0.1:2", (0.1, 2), [0.1, 2], ParameterRange(0.1, 2)])
def test_range_is_parsed_from_any_form(value):
    assert TuneRequest(ranges={"dbscan.eps": value}).ranges == {"dbscan.eps": ParameterRange(0.1, 2)}


@pytest.mark.parametrize("text", ["2:1", "motion:largest", "1:wide", "1:2:3", "nan:1"])
def test_invalid_range_is_rejected(text):
    with pytest.raises(InputError, match=f"dbscan.eps.*rising order.*{text}"):
        TuneRequest(ranges={"dbscan.eps": text})


def test_request_survives_its_stored_form():
    request = TuneRequest(
        sampler="gp",
        stress=(),
        features=("x", "y"),
        ranges={"dbscan.eps": "0.1:2", "select.rule": "largest"},
        fixed={"dbscan.alpha": np.float64(0.5)},
        seed=3,
    )
    stored = encode_request(request)
    assert stored.ranges == {"dbscan.eps": "0.1:2", "select.rule": "largest:largest"}
    assert decode_request(stored) == request


def test_every_study_is_declared_with_fields_of_the_request():
    assert STUDY_DECLARATIONS.keys() == {*STUDIES, "window", "events", "paper"}
    declared_names = set().union(*(declaration.fields for declaration in STUDY_DECLARATIONS.values()))
    assert declared_names == {option.name for option in fields(TuneRequest)}


def test_declarations_load_without_numerical_libraries():
    script = "import sys, studies.tuning; print(sys.modules.keys() & {'numpy', 'numba', 'optuna'})"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"


@pytest.mark.parametrize(
    ("study", "options", "message"),
    [
        ("window", {"objective": "nonsense"}, "does not read `objective`"),
        ("window", {"sampler": "tpe"}, "does not read `sampler`"),
        ("window", {"ranges": {"dbscan.eps": "1:2"}}, "does not search dbscan.eps"),
        ("dbscan", {"model": "probe"}, "does not read `model`"),
        ("dbscan", {"trials": 0}, "`trials` must be 1 or more"),
        ("model", {"stress": ("ghosts",)}, "does not read `stress`"),
        ("paper", {"size": "small"}, "does not read `size`"),
        ("paper", {"ranges": {"crop.radius": "1:2"}}, "no range for crop.radius"),
        ("track", {"stages": "ds"}, "does not read `stages`"),
        ("track", {"stress": ("ghosts",)}, "reads `stress` only under"),
        ("track", {"also": "time"}, "nothing to trade"),
    ],
)
def test_option_without_effect_is_rejected_before_any_trial(workspace, study, options, message):
    with pytest.raises(InputError, match=message):
        run_study(workspace, study, replace(TuneRequest(trials=2), **options))
    assert not (workspace.out / "studies.db").exists()
