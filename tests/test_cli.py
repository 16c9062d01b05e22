import subprocess
import sys
from itertools import product

import numpy as np
import pytest

import cli
import millitune
from pipelines.core.files import write_text
from studies.ablation.result_store import find_latest_result
from tests.commands import CLIPS, build_argv, get_json, get_output, write_clips
from tests.waiting import wait_until


@pytest.fixture
def directory(tmp_path):
    write_clips(tmp_path)
    return tmp_path


@pytest.fixture
def get_error(tmp_path, monkeypatch, capsys):
    """A function that runs a command which must fail with one line, and returns that line."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(cli, "configure_output", lambda: None)

    def run(line):
        monkeypatch.setattr(sys, "argv", ["millitune", *line.split()])
        with pytest.raises(SystemExit) as system_exit:
            cli.main()
        captured = capsys.readouterr()
        assert (system_exit.value.code, captured.out, captured.err.count("\n")) == (2, "", 1)
        return captured.err

    return run


def create_workspace(directory):
    source = millitune.Source(directory / "clips", "{subject}/{label}_{take}.csv")
    return millitune.Workspace(source, out=directory / "runs")


def run_small_ablation(directory):
    millitune.ablate(create_workspace(directory), millitune.AblationRequest(("probe",), ("none",), folds=1))


def test_workflow_from_clips_to_a_prediction(directory):
    assert get_json(f"millitune inspect {CLIPS}", directory)["recordings"] == 36
    study = get_json(f"tune all --trials 8 {CLIPS}", directory)
    assert {"study", "objective", "trials", "best", "paper", "at_bound"} <= study.keys()
    table = get_json(f"ablate --models probe,temporal --stages none,best --epochs 2 --folds 1 {CLIPS}", directory)
    assert (table["split"], table["shared_frames"], len(table["cells"])) == ("subject", 0, 4)
    assert "report.html" in get_output("millitune report", directory)
    get_output("millitune export model --model temporal --stages best", directory)
    assert len(get_json("millitune predict model --data clips/s3/wave_0.csv", directory)["windows"]) >= 1

    test_set = create_workspace(directory).partition.folds[0].test_set
    predicted = millitune.Recognizer.load(directory / "model").predict_probabilities(test_set.windows).argmax(axis=1)
    assert np.mean(predicted == test_set.labels) == table["cells"][-1]["accuracy"]


def test_datasets_share_an_output_directory_and_changed_data_starts_new_studies(directory):
    before = get_json(f"tune dbscan --trials 2 {CLIPS}", directory)
    assert "paper's values" in get_json("ablate --models probe --stages ds", directory)["config_source"]
    (directory / "clips" / "s1" / "jump_0.csv").unlink()
    after = get_json(f"tune dbscan --trials 2 {CLIPS}", directory)
    assert before["name"] != after["name"]
    assert before["config"] != after["config"]


def test_killed_ablation_resumes_to_the_same_table(directory):
    line = f"ablate --models temporal --stages none,ds --epochs 3 --folds 1 --features x,y,z {CLIPS}"
    with subprocess.Popen(build_argv(line), cwd=directory) as process:
        wait_until(lambda: list(directory.glob("runs/cache/training/[!.]*.pt")))
        process.kill()
    resumed_cells, expected_cells = (
        [cell | {"ms_per_window": 0} for cell in get_json(f"{line} --out {name}", directory)["cells"]]
        for name in ("runs", "uninterrupted")
    )
    assert resumed_cells == expected_cells
    for path in directory.glob("runs/models/*.npz"):
        with np.load(path) as resumed, np.load(directory / "uninterrupted" / "models" / path.name) as expected:
            assert all(np.array_equal(resumed[name], expected[name]) for name in expected)


def test_settings_file_applies_to_the_scripts_and_to_millitune(directory):
    (directory / "millitune.toml").write_text(
        'data = "clips"\npattern = "{subject}/{label}_{take}.csv"\njson = true\n[tune]\ntrials = 3\n'
    )
    assert '"trials": 3' in get_output("tune dbscan", directory)
    assert '"trials": 3' in get_output("millitune tune gate", directory)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("tune dbscan --data nowhere", "nowhere"),
        ("tune dbscan --data empty", "empty"),
        ("tune dbscan --data empty --out empty", "--out"),
        ("tune optics", "optics"),
        ("tune window --objective accuracy", "--objective"),
        ("tune events --range events.hold=1:2", "--range"),
        ("tune events --stress ghosts", "--stress"),
        ("ablate --models probe --trials 3", "--retune"),
        ("tune dbscan --sampler magic", "magic"),
        ("tune dbscan --trials 0", "--trials"),
        ("tune dbscan --set dbscan.eps=-1", "dbscan.eps"),
        ("tune dbscan --set eps", "NAME=VALUE"),
        ("tune dbscan --range dbscan.eps=2:1", "rising order"),
        ("tune dbscan --range kalman.q=1:2", "does not search"),
        ("tune dbscan --objective likelihood", "tune kalman"),
        ("tune dbscan --stages hg", "nothing to search"),
        ("tune dbscan --window 9999999", "--window"),
        ("tune dbscan --out file/runs", "file/runs"),
        ("tune dbscan --storage mysql://x", "--storage"),
        ("tune dbscan --scheduler tcp://elsewhere.invalid:8786", "SQLite"),
        ("ablate --models resnet", "resnet"),
        ("ablate --models probe --folds 99", "--folds"),
        ("ablate --models probe --stages best", "tune all"),
        ("ablate --models probe --stress rain", "rain"),
        ("ablate --models probe --config absent.toml", "absent.toml"),
        ("plot --index 99999", "99999"),
        ("apply --to a.txt", "a.txt"),
        ("report", "run `ablate` first"),
        ("tune events --split recording", "--split"),
        ("dashboard", "studies.db"),
        ("predict empty", "model.json"),
    ],
)
def test_invalid_input_gives_a_one_line_error(tmp_path, get_error, line, cause):
    (tmp_path / "empty").mkdir()
    (tmp_path / "file").touch()
    assert cause in get_error(line).replace(",", "")


@pytest.mark.parametrize("command", ["export model --final", "tune events", "report"])
def test_stored_ablation_rejects_another_data_selection(directory, get_error, command):
    run_small_ablation(directory)
    assert "--skip cannot change" in get_error(f"{command} --skip subject=s3")
    assert "no ablation of this data" in get_error(f"{command} {CLIPS.replace("'", '')} --skip subject=s3")


WRITING_COMMANDS = [
    *(f"{command} --out {{}}" for command in ("tune dbscan", "tune window", "ablate --models probe", "plot", "apply")),
    "tune dbscan --storage sqlite:///{}",
    "ablate --models probe --storage sqlite:///{}",
    "report --result RESULT --out {}",
    "apply --to {}",
    "track --to {} --pictures 0",
    "track --out {}",
    "export {}",
]


def test_no_command_overwrites_a_file_of_the_user(directory, get_error):
    run_small_ablation(directory)
    user_file = directory / "mine" / "notes.csv"
    write_text(user_file, "frame,x,y,z\n0,1,2,3\n")
    (directory / "link.csv").symlink_to(user_file)
    for line, target in product(WRITING_COMMANDS, ("mine/notes.csv", "link.csv")):
        get_error(line.format(target).replace("RESULT", str(find_latest_result(directory / "runs"))))
        assert (directory / target).read_text() == user_file.read_text() == "frame,x,y,z\n0,1,2,3\n"


def test_importing_the_command_line_loads_no_heavy_library():
    script = "import cli, sys; print(*{'numpy', 'optuna', 'torch', 'rich'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "\n"
