"""Every option of every command changes the result, or is rejected."""

import json
import shutil
from contextlib import chdir, redirect_stdout
from io import StringIO
from pathlib import Path

import numpy as np
import pytest

import cli
import millitune
from pipelines.core.files import compute_file_digest
from studies.tuning.specs.paper import PaperKalmanStudy
from tuner.workers import run_workers

DATA = "--data clips --pattern {subject}/{label}_{take}.csv --fps 10 --pause 1"
SAMPLES = f"{DATA} --window 12"
BASELINES = {
    **{f"tune {study}": f"{SAMPLES} --trials 2" for study in ("segments", "dbscan", "kalman", "gate", "all", "track")},
    "tune window": f"{SAMPLES} --trials 2",
    "tune paper": f"{SAMPLES} --trials 2",
    "tune model": f"{SAMPLES} --trials 2 --model probe",
    "tune events": "--trials 2",
    "ablate": f"{SAMPLES} --models probe --stages ds+km --folds 2",
    "inspect": SAMPLES,
    "plot": SAMPLES,
    "report": "",
    "dashboard": "",
    "apply": f"{SAMPLES} --to kept.npz",
    "track": f"{SAMPLES} --pictures 1",
    "export": "new-model",
    "predict": f"model {DATA}",
    "live": "model --port first",
}
OPTION_VALUES = {
    "allow": "missing:stage",
    "also": "points",
    "baud": "115200",
    "by": "take",
    "column": "x=y --column y=x",
    "config": "other.toml",
    "data": "other-clips",
    "empty": "other-clips/s2",
    "encoding": "utf-16",
    "epochs": "3",
    "false-alarms": "1",
    "features": "x,y,z",
    "folds": "3",
    "fps": "20",
    "height": "1",
    "index": "0",
    "jobs": "2",
    "labels": "labels.csv",
    "model": "temporal --stages none",
    "models": "sklearn.naive_bayes:GaussianNB",
    "objective": "unsupervised",
    "only": "subject=s1,s2",
    "other": "other-clips/s1",
    "out": "other-runs",
    "pattern": "{label}/{subject}_{take}.csv",
    "pause": "0.2",
    "pictures": "2",
    "port": "8081",
    "protocol": "paper",
    "pruner": "percentile",
    "range": "dbscan.eps=0.5:0.6",
    "reader": "numpy:load",
    "recipe": "long",
    "rename": "wave=greeting",
    "resample": "5",
    "result": "other.json",
    "sampler": "random",
    "samples": "repetitions",
    "scheduler": "tcp://127.0.0.1:1",
    "seed": "1",
    "seeds": "2",
    "set": "dbscan.alpha=0.9",
    "size": "paper",
    "skip": "take=0",
    "split": "recording",
    "stages": "static+ds+hg+km",
    "storage": "sqlite:///other.db",
    "stress": "ghosts",
    "stride": "5",
    "test": "take=0",
    "tilt": "10",
    "timeout": "0.001",
    "to": "other.csv",
    "trials": "3",
    "truth": "truth",
    "units": "ft",
    "window": "8",
}
"""An option that is not listed is a flag."""
COMMAND_OPTION_VALUES = {
    "tune model": {"model": "missing", "pruner": "none"},
    "tune window": {"range": "window=4:6"},
    "tune events": {"stages": "ds", "set": "events.hold=2"},
    "tune track": {"set": "track.confirm=3"},
    "track": {"set": "track.confirm=3"},
    "report": {"stages": "ds"},
    "export": {"stages": "ds", "set": "events.hold=2"},
    "predict": {"set": "events.hold=9"},
    "live": {"set": "events.hold=2"},
}
REQUIRED_CONTEXT = {
    ("export", "force"): "edited-model",
    ("tune window", "set"): f"{SAMPLES} --trials 2 --stages ds",
    ("track", "seed"): f"{SAMPLES} --pictures 0 --ablate",
}
"""Baselines for the options that act only together with something else."""
VOLATILE_KEYS = {"seconds", "ms_per_window", "latency_ms", "estimated_seconds", "commands"}


def write_recordings(directory, seed):
    """Write clips of 48 frames with a gap of 0.5 s, which `--pause` decides about."""
    random = np.random.default_rng(seed)
    frame_numbers = np.repeat(np.r_[0:24, 29:53], 12)
    for subject in ("s1", "s2", "s3"):
        (directory / subject).mkdir(parents=True)
        for label, spread in {"wave": (0.3, 0.1, 0.2), "jump": (0.2, 0.1, 0.3)}.items():
            for take in range(2):
                points = random.normal((0, 2, 1), spread, (len(frame_numbers), 3))
                points[:, 0] += np.sin(frame_numbers / 8)
                path = directory / subject / f"{label}_{take}.csv"
                np.savetxt(path, np.c_[frame_numbers, points], "%.4g", ",", header="frame,x,y,z", comments="")


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    """A working directory with recordings, a tuned config, two ablations and two exports."""
    directory = tmp_path_factory.mktemp("template")
    write_recordings(directory / "clips", 0)
    write_recordings(directory / "other-clips", 1)
    (directory / "labels.csv").write_text("recording,start,end,label\ns1/wave_0.csv,0,2,sit\ns2/wave_0.csv,0,2,run\n")
    (directory / "other.toml").write_text("[dbscan]\neps = 0.15\n[track]\nconfirm = 3.0\n")
    with chdir(directory):
        cli.run_program(None, f"ablate {SAMPLES} --models probe --stages km --folds 1".split())
        shutil.copy(next(directory.glob("runs/ablations/*.json")), "other.json")
        for line in (
            f"tune dbscan {SAMPLES} --trials 1 --set dbscan.eps=0.2 --set track.confirm=5",
            f"ablate {SAMPLES} --models probe --stages none,ds --folds 1 --set dbscan.eps=0.01",
            "export model",
            "export edited-model",
        ):
            cli.run_program(None, line.split())
        with Path("edited-model/config.toml").open("a") as file:
            file.write("# edited\n")
    return directory


@pytest.fixture
def recorded_calls(monkeypatch):
    """Record the arguments of what needs a server, a device or more processes, and of slow drawing."""
    calls = []

    def record_workers(task, job_count, scheduler, *arguments):
        calls.append((job_count, scheduler))
        run_workers(task, 1, None, *arguments)

    class RecordingListener:
        def __init__(self, recognizer, name, source, on_event, emit_starts):
            calls.append((recognizer.rules.get_values(), source, emit_starts))

        def feed(self, chunk):
            pass

    replacements = {
        "studies.worker_pool.run_workers": record_workers,
        "studies.tune.annotate_tuning_study": lambda study: None,
        "studies.report.dashboard.server.serve_dashboard": lambda store, port: calls.append((store.url[-24:], port)),
        "pipelines.inference.serial_port.PacketListener": RecordingListener,
        "pipelines.inference.serial_port.read_port_chunks": lambda *arguments: calls.append(arguments) or [],
        "studies.plot.trace_sample": lambda samples, index, pipeline: calls.append((samples.digest, index, pipeline)),
        "studies.plot.write_sample_figures": lambda trace, directory: [directory],
        "studies.report.figures.tuning.write_window_chart": lambda *_: [Path("chart.png")],
        "studies.report.figures.tracking.write_track_figures": lambda pictures: [],
    }
    for target, replacement in replacements.items():
        monkeypatch.setattr(target, replacement)
    monkeypatch.setattr(PaperKalmanStudy, "default_trials", 2)
    return calls


def remove_volatile_keys(document):
    return {key: value for key, value in document.items() if key not in VOLATILE_KEYS}


def observe_command(line, template, directory, recorded_calls):
    """Run the command in a fresh copy of `template`. Return what it printed, wrote and called, or None if rejected."""
    shutil.rmtree(directory, ignore_errors=True)
    shutil.copytree(template, directory)
    recorded_calls.clear()
    with chdir(directory), redirect_stdout(StringIO()) as stdout:
        try:
            cli.run_program(None, line.split())
        except millitune.InputError, millitune.TunerError, OSError:
            return None
    text = stdout.getvalue()
    output = json.loads(text, object_hook=remove_volatile_keys) if text.startswith("{") else text
    patterns = ("runs/*/*.csv", "kept.npz", "new-model/weights.npz", "runs/reports/*/report.html")
    files = {path: compute_file_digest(path) for pattern in patterns for path in directory.glob(pattern)}
    return output, sorted(directory.iterdir()), files, list(recorded_calls)


@pytest.mark.parametrize("command", cli.COMMANDS)
def test_each_option_changes_the_result_or_is_rejected(command, template, tmp_path, recorded_calls):
    options = cli.COMMANDS[command].list_options()
    values = OPTION_VALUES | COMMAND_OPTION_VALUES.get(command, {})
    json_flag = "--json" if "json" in options else ""

    def observe(arguments):
        return observe_command(f"{command} {arguments}", template, tmp_path / "work", recorded_calls)

    baseline = observe(f"{BASELINES[command]} {json_flag}")
    assert baseline is not None
    assert observe(f"{BASELINES[command]} {json_flag}") == baseline, "the observation must be deterministic"

    ignored_options = []
    accepted_options = []
    for name in options:
        context = REQUIRED_CONTEXT.get((command, name))
        expected = observe(f"{context} {json_flag}") if context else baseline
        option = "" if name == "json" else f"{json_flag} --{name} {values.get(name, '')}"
        actual = observe(f"{context or BASELINES[command]} {option}")
        if actual == expected:
            ignored_options.append(name)
        elif actual is not None:
            accepted_options.append(name)
    assert ignored_options == []
    # The data options of a command that reads a stored ablation can only be rejected here.
    reads_ablation = command in ("report", "export", "tune events")
    assert len(accepted_options) >= (3 if reads_ablation else len(options) / 2)
