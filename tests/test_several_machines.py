"""A real PostgreSQL server and a real Dask scheduler with two workers, on loopback."""

import json
import os
import shutil
import signal
import subprocess
import tempfile
import time
from pathlib import Path

import optuna
import pytest

from tests.commands import CLIPS, build_argv, run_command, write_clips
from tests.waiting import find_free_port, is_listening, wait_until
from tuner import workers
from tuner.errors import TunerError

PASSWORD = "s3cret-word"
pytest.importorskip("distributed")


@pytest.fixture(scope="module")
def postgres():
    initdb = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
    if initdb is None:
        pytest.skip("PostgreSQL is not installed")
    # The server refuses to run as root.
    user = "postgres" if os.geteuid() == 0 else None
    port = find_free_port()
    with tempfile.TemporaryDirectory() as name:
        if user:
            shutil.chown(name, user)
        (Path(name) / "password").write_text(PASSWORD)
        options = {"user": user, "cwd": name, "check": True}
        subprocess.run([initdb, "-N", "-U", "me", "-A", "scram-sha-256", "--pwfile", "password", "db"], **options)
        control = [Path(initdb).resolve().with_name("pg_ctl"), "-D", "db", "-l", "log"]
        subprocess.run([*control, "-o", f"-p {port} -h 127.0.0.1 -k ''", "start"], **options)
        yield f"postgresql://me:{PASSWORD}@127.0.0.1:{port}/postgres"
        subprocess.run([*control, "-m", "immediate", "stop"], **options)


@pytest.fixture
def cluster():
    from distributed import Client

    port = find_free_port()
    address = f"tcp://127.0.0.1:{port}"
    common = "--host 127.0.0.1 --no-dashboard --dashboard-address 127.0.0.1:0"
    lines = [f"dask scheduler --port {port} {common}", *[f"dask worker {address} --nthreads 1 --no-nanny {common}"] * 2]
    processes = [subprocess.Popen(build_argv(line), stderr=subprocess.DEVNULL) for line in lines]
    wait_until(lambda: is_listening(port))
    with Client(address) as client:
        client.wait_for_workers(2, timeout=90)
    yield address, {process.pid: process for process in processes[1:]}
    for process in processes:
        process.kill()
        process.wait()


@pytest.mark.parametrize(
    ("command", "title", "count"),
    [
        ("tune dbscan --trials 150 --sampler random", "dbscan", 150),
        ("ablate --models probe --seeds 8 --folds 1", "ablation", 64),
    ],
)
def test_killed_worker_loses_and_repeats_no_trial(postgres, cluster, tmp_path, command, title, count):
    write_clips(tmp_path)
    address, workers_by_pid = cluster
    line = f"{command} {CLIPS} --storage {postgres} --scheduler {address} --json"
    with subprocess.Popen(
        build_argv(line), cwd=tmp_path, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as process:
        wait_until(
            lambda: title in process.stderr.readline().replace("cells", "ablation") or process.poll() is not None
        )
        name = next(name for name in optuna.get_all_study_names(postgres) if title in name)
        study = optuna.load_study(study_name=name, storage=postgres)

        def get_owner_pids():
            return {trial.user_attrs["owner"]["pid"] for trial in study.trials if trial.state.name == "RUNNING"}

        wait_until(lambda: len(get_owner_pids()) == 2)
        workers_by_pid.popitem()[1].kill()
        stdout, stderr = process.communicate(timeout=200)
    assert process.returncode == 0, stderr
    assert json.loads(stdout)
    assert [trial.state.name for trial in study.trials] == ["COMPLETE"] * count
    assert len({str(sorted(trial.params.items())) for trial in study.trials}) == count

    all_output = run_command("millitune report", tmp_path).stdout + stdout + stderr + str(study.user_attrs)
    assert PASSWORD not in all_output
    assert not any(PASSWORD.encode() in path.read_bytes() for path in (tmp_path / "runs").rglob("*") if path.is_file())


def test_wrong_password_gives_a_one_line_error(postgres, tmp_path):
    process = run_command(f"tune dbscan --storage {postgres.replace(PASSWORD, 'wrong-word')}", tmp_path)
    assert (process.returncode, process.stderr.count("\n")) == (2, 1)
    assert "authentication failed" in process.stderr
    assert "wrong-word" not in process.stderr


def test_unreachable_scheduler_is_reported(monkeypatch):
    monkeypatch.setattr("tuner.cluster.CONNECT_TIMEOUT_SECONDS", 0.5)
    with pytest.raises(TunerError, match="no Dask scheduler responds"):
        workers.run_workers(print, 1, f"tcp://127.0.0.1:{find_free_port()}", {})


def test_ctrl_c_stops_the_workers(cluster, tmp_path):
    write_clips(tmp_path)
    line = f"tune dbscan --trials 100000 --sampler random {CLIPS} --scheduler {cluster[0]}"
    url = f"sqlite:///{tmp_path}/runs/studies.db"
    with subprocess.Popen(build_argv(line), cwd=tmp_path, stderr=subprocess.PIPE, text=True) as process:
        process.stderr.readline()
        wait_until(lambda: (tmp_path / "runs" / "studies.db").exists() and optuna.get_all_study_names(url))
        study = optuna.load_study(study_name=None, storage=url)
        wait_until(lambda: len(study.trials) > 5)
        process.send_signal(signal.SIGINT)
        assert process.wait() == 130

    def has_stopped():
        previous_count = len(study.trials)
        time.sleep(1.5)
        return len(study.trials) == previous_count and all(trial.state.name != "RUNNING" for trial in study.trials)

    wait_until(has_stopped, seconds=30)
