"""Ctrl-C, after seeded delays. `python -m benchmarks.speed DATA interrupts` tries more of them, and times the exit."""

import random
import signal
import subprocess
import time

import pytest

from tests.commands import CLIPS, build_argv, get_json, write_clips
from tests.waiting import wait_until


def interrupt_command(line, directory, wait):
    """Send SIGINT once `wait(process)` returns, and return the standard output."""
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(build_argv(line), cwd=directory, **options) as process:
        wait(process)
        process.send_signal(signal.SIGINT)
        stdout, stderr = process.communicate(timeout=60)
    assert (process.returncode, "Traceback" in stderr) == (130, False), stderr
    return stdout


@pytest.mark.parametrize("threads", [1, 2])
def test_interrupted_study_exits_without_a_traceback_and_resumes(tmp_path, monkeypatch, threads):
    write_clips(tmp_path)
    monkeypatch.setenv("MILLITUNE_THREADS", str(threads))
    line = f"tune dbscan --sampler random {CLIPS} --trials"
    delays = random.Random(threads)
    for _ in range(2):
        interrupt_command(
            f"{line} 99999", tmp_path, lambda process: (process.stderr.readline(), time.sleep(delays.random()))
        )
    assert get_json(f"{line} 3", tmp_path)["trials"] >= 3


def test_interrupted_ablation_prints_its_finished_folds(tmp_path):
    write_clips(tmp_path)

    def wait_for_first_fold(_):
        wait_until(lambda: list(tmp_path.glob("runs/ablations/[!.]*.json")))
        time.sleep(0.5)

    stdout = interrupt_command(
        f"ablate --models probe --stages none,ds --seeds 40 {CLIPS}", tmp_path, wait_for_first_fold
    )
    assert "1 of 3 folds" in " ".join(stdout.split())
