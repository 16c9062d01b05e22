import pytest
from hypothesis import given

from pipelines.combinations import Stages
from pipelines.config_file import CONFIG_FORMAT, ConfigFile, PlanStep, RecipeTable, StepResult, StoredRequest
from pipelines.core.errors import InputError
from pipelines.provenance import Provenance
from tests.clouds import configs

STEP = PlanStep(
    "dbscan", StoredRequest(trials=3, stress=(), ranges={"dbscan.eps": "1:2"}), overrides={"crop.radius": 2}
)


@given(configs)
def test_file_survives_a_round_trip(tmp_path_factory, config):
    file = ConfigFile(
        config=config,
        stages=Stages.parse("none"),
        window=30,
        provenance=Provenance("data", "fold key", ("digest",), ("subject",), ("content digest",)),
        best=config.with_segment_count(9),
        recipe=RecipeTable({"shared": ("crop.radius",)}, (STEP,), other="other"),
        samples="windows",
        step_results=(StepResult("dbscan", "study name", "ds", {"dbscan.eps": 1.5}, "input digest", 0.5),),
    )
    path = tmp_path_factory.mktemp("config") / "config.toml"
    file.write(path)
    assert ConfigFile.read(path) == file


def test_empty_file_has_the_paper_values(tmp_path):
    (tmp_path / "empty.toml").touch()
    assert ConfigFile.read(tmp_path / "empty.toml") == ConfigFile()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"format = {CONFIG_FORMAT + 1}", "upgrade"),
        ("[dbscan]\neps = 'wide'", "dbscan.eps"),
        ("eps = ", "TOML"),
        ("window = 0", "window must be 1 or more"),
        ("window = 'long'", r"\$\.window"),
        ("best = 1", r"\$\.best"),
        ("[tuned]\nrecordings = 1", r"\$\.tuned\.recordings"),
        ("[[recipe.steps]]\nstudy = 'gate'\nrequest.trails = 3", "trails"),
    ],
)
def test_error_names_the_file_and_the_entry(tmp_path, text, message):
    (tmp_path / "custom.toml").write_text(text)
    with pytest.raises(InputError, match=rf"custom\.toml.*{message}"):
        ConfigFile.read(tmp_path / "custom.toml")
