import json

import pytest

import cli
from pipelines.core.errors import InputError
from tests.commands import write_clips

DATA_SETTINGS = 'data = "clips"\npattern = "{subject}/{label}_{take}.csv"\n'


@pytest.fixture
def run_with_settings(tmp_path, monkeypatch, capsys):
    write_clips(tmp_path)
    monkeypatch.chdir(tmp_path)

    def run(settings, line):
        (tmp_path / "millitune.toml").write_text(settings)
        cli.run_program(None, [*line.split(), "--json"])
        return json.loads(capsys.readouterr().out)

    return run


def test_options_override_tables_and_tables_override_the_top_level(run_with_settings):
    settings = DATA_SETTINGS + "trials = 5\n[tune]\ntrials = 3\n[tune.segments]\ntrials = 2\n"
    lines = ("tune dbscan --trials 4", "tune gate", "tune segments")
    assert [run_with_settings(settings, line)["trials"] for line in lines] == [4, 3, 2]


def test_set_and_range_tables_apply_to_a_study(run_with_settings):
    settings = DATA_SETTINGS + '[set]\ndbscan.alpha = 0.5\n[range]\n"dbscan.eps" = [0.5, 0.6]\nkalman.q = "1:2"\n'
    values = run_with_settings(settings, "tune dbscan --trials 4")["values"]
    assert values["dbscan.alpha"] == 0.5
    assert 0.5 <= values["dbscan.eps"] <= 0.6


@pytest.mark.parametrize(
    ("setting", "option", "expected_count"),
    [
        ('skip = ["subject=s1"]', "--skip take=0", 18),
        ('skip = ["take=1"]', "--skip take=0", 18),
        ('only = ["subject=s1,s2"]', "--only take=0,1", 12),
        ('only = ["take=0,1,2"]', "--only take=0,1", 18),
    ],
)
def test_typed_filter_does_not_bring_back_excluded_recordings(run_with_settings, setting, option, expected_count):
    assert run_with_settings(DATA_SETTINGS + setting, f"inspect {option}")["recordings"] == expected_count


def test_top_level_settings_reach_only_commands_that_read_them(run_with_settings):
    settings = 'pattern = "{subject}/{label}_{take}.csv"\nskip = ["subject=s3"]\nstages = ["none", "ds"]\ntrials = 2\n'
    cells = run_with_settings(settings, "ablate --data clips --models probe --folds 1")["cells"]
    assert [cell["stages"] for cell in cells] == ["none", "ds"]
    assert run_with_settings(settings, "export model")["model"] == "probe"
    assert run_with_settings(settings, "report")["files"]
    assert run_with_settings(settings.partition("\n")[2], "predict model --data clips/s3/wave_0.csv")["windows"]


def test_exclusion_added_after_the_ablation_is_not_ignored_by_export(run_with_settings):
    run_with_settings(DATA_SETTINGS, "ablate --models probe --stages none --folds 1")
    with pytest.raises(InputError, match="--skip cannot change the stored ablation"):
        run_with_settings('skip = ["subject=s3"]', "export model --final")


def test_home_directory_is_expanded(run_with_settings, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    path = run_with_settings(DATA_SETTINGS + 'out = "~/results"', "apply")["path"]
    assert path.startswith(str(tmp_path / "home" / "results"))
    assert not (tmp_path / "~").exists()


@pytest.mark.parametrize(
    "settings", ["colour = 1", "[tune]\nport = 1", "[tune.window]\nobjective = 1", "[optics]\nseed = 1"]
)
def test_unknown_setting_is_rejected(run_with_settings, settings):
    with pytest.raises(InputError, match=r"millitune\.toml"):
        run_with_settings(settings, "inspect")
