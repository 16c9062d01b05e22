import json
import signal
import subprocess
import sys
import time
import urllib.request
from pathlib import Path

import pytest

from tests.tuner import toy
from tests.waiting import find_free_port, is_listening, wait_until
from tuner import owner
from tuner.storage import Database
from tuner.trial_queue import TrialCandidate, TrialQueue, TrialResult


@pytest.fixture
def start_worker(url, tmp_path):
    processes = []

    def start(trial_count, seconds_per_trial):
        command = [sys.executable, toy.__file__, url, str(trial_count), str(seconds_per_trial), tmp_path / "log"]
        processes.append(subprocess.Popen(command))
        return processes[-1]

    (tmp_path / "log").touch()
    yield start
    for process in processes:
        process.kill()
        process.wait()


def read_started_trials(directory):
    return (directory / "log").read_text().splitlines()


@pytest.mark.parametrize("signal_number", [signal.SIGKILL, signal.SIGINT])
def test_repeatedly_killed_search_equals_uninterrupted_search(url, tmp_path, start_worker, signal_number):
    for started_count, delay in [(0, 0), (1, 0), (4, 0.021), (8, 0.027)]:
        worker = start_worker(30, 0.02)
        wait_until((tmp_path / "a.db").exists)
        wait_until(lambda count=started_count: len(read_started_trials(tmp_path)) >= count)
        time.sleep(delay)
        worker.send_signal(signal_number)
        assert worker.wait() != 0
    assert toy.summarize_trials(toy.run_trials(url, 30)) == toy.summarize_trials(toy.run_trials(url + "2", 30))


def test_four_processes_and_the_dashboard_share_a_new_file(url, tmp_path, start_worker):
    workers = [start_worker(60, 0.1) for _ in range(4)]
    port = find_free_port()

    def fetch_trial_states():
        with urllib.request.urlopen(f"http://127.0.0.1:{port}/api/studies/1") as response:
            return [trial["state"] for trial in json.load(response)["trials"]]

    wait_until(lambda: read_started_trials(tmp_path))
    command = [Path(sys.executable).with_name("optuna-dashboard"), url, "--port", str(port), "--quiet"]
    with subprocess.Popen(command) as dashboard:
        try:
            wait_until(lambda: is_listening(port))
            wait_until(lambda: fetch_trial_states() == ["Complete"] * 60)
        finally:
            dashboard.kill()
    assert [worker.wait() for worker in workers] == [0] * 4
    started_trials = read_started_trials(tmp_path)
    assert len(started_trials) == len(set(started_trials)) == 60


def test_trial_of_a_live_worker_is_not_reclaimed(url, tmp_path, start_worker):
    worker = start_worker(3, 1.5)
    evaluated_params = []
    wait_until(lambda: read_started_trials(tmp_path))
    trials = toy.run_trials(url, 3, evaluate=lambda params: evaluated_params.append(params) or toy.score_params(params))
    assert toy.BASELINE not in evaluated_params
    assert trials[0].user_attrs["owner"]["pid"] == worker.pid
    assert [trial.state.name for trial in trials] == ["COMPLETE"] * 3


def test_remote_owner_is_alive_until_its_heartbeat_expires():
    remote_owner = owner.describe_current_process() | {"host": "remote", "pid": -1}
    assert owner.is_alive(remote_owner)
    assert not owner.is_alive(remote_owner | {"heartbeat": time.time() - owner.HEARTBEAT_TIMEOUT_SECONDS - 1})


def test_reused_pid_is_not_the_owner():
    assert not owner.is_alive(owner.describe_current_process() | {"started": 0})


def test_heartbeat_is_updated_during_a_trial(url, monkeypatch):
    monkeypatch.setattr(owner, "HEARTBEAT_INTERVAL_SECONDS", 0.01)
    queue = TrialQueue(Database(url), "long", {"score": "maximize"}, {})

    def evaluate(trial):
        wait_until(lambda: queue.get_trials()[0].user_attrs["owner"]["heartbeat"] > trial.attrs["owner"]["heartbeat"])
        return TrialResult([1])

    queue.run_trials(lambda trials: None if trials else TrialCandidate({}, {}), evaluate)
    assert [trial.state.name for trial in queue.get_trials()] == ["COMPLETE"]


def test_interrupted_trial_is_released_while_its_process_lives(url):
    def raise_interrupt(params):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        toy.run_trials(url, 2, evaluate=raise_interrupt)
    assert [trial.state.name for trial in toy.run_trials(url, 2)] == ["COMPLETE"] * 2
