import pytest

from pipelines.combinations import Stages
from pipelines.config import PipelineConfig
from pipelines.core.errors import InputError
from pipelines.stages.registry import PARAMETER_GROUPS

PAPER = PipelineConfig.paper()


@pytest.mark.parametrize(
    ("name", "value"),
    [("dbscan.eps", -1), ("dbscan.eps", "nan"), ("dbscan.eps", True), ("segments.count", 2.5), ("select.rule", "x")],
)
def test_invalid_value_error_names_the_parameter_and_the_value(name, value):
    with pytest.raises(InputError, match=f"{name}.*{value}"):
        PAPER.with_values({name: value})


def test_unknown_name_error_lists_the_valid_names():
    with pytest.raises(InputError, match=r"dbscan\.min_samples"):
        PAPER.with_values({"dbscan.minsamples": 3})


def test_min_samples_and_q_scale_with_segment_length():
    config = PAPER.with_segment_count(10)
    assert config.dbscan.min_samples == 3
    assert config.kalman.q == PAPER.kalman.q / 2


def test_every_built_in_group_has_an_annotation():
    assert PipelineConfig.__annotations__ == PARAMETER_GROUPS


@pytest.mark.parametrize("values", [{}, {"dbscan.eps": 0.3}])
def test_repr_evaluates_to_an_equal_config(values):
    config = PAPER.with_values(values)
    assert eval(repr(config)) == config


def test_combination_has_a_canonical_spelling():
    assert str(Stages.parse("KM + ds+hg")) == "ds+hg+km"


def test_zone_is_rejected_without_tracks():
    with pytest.raises(InputError, match="no tracks"):
        Stages.parse("ds+zone")
