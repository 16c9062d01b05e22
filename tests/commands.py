"""Running the installed commands, and a directory of clips to run them on."""

import json
import os
import shlex
import subprocess
import sys
import tomllib
from itertools import product
from pathlib import Path

import numpy as np

CLIPS = "--data clips --pattern '{subject}/{label}_{take}.csv'"
PROJECT = tomllib.loads((Path(__file__).parent.parent / "pyproject.toml").read_text())
WARNING_FILTERS = ",".join(PROJECT["tool"]["pytest"]["ini_options"]["filterwarnings"])


def build_argv(line):
    program, *arguments = shlex.split(line)
    return [Path(sys.executable).with_name(program), *arguments]


def run_command(line, directory, encoding="utf-8"):
    environment = os.environ | {"PYTHONWARNINGS": WARNING_FILTERS}
    return subprocess.run(
        build_argv(line), cwd=directory, env=environment, capture_output=True, encoding=encoding, timeout=300
    )


def get_output(line, directory, encoding="utf-8"):
    """Run a command that must succeed without a Python warning, and return its standard output."""
    process = run_command(line, directory, encoding)
    assert process.returncode == 0, process.stderr
    assert "Warning" not in process.stderr
    return process.stdout


def get_json(line, directory):
    return json.loads(get_output(f"{line} --json", directory))


def write_clips(directory):
    """Write three subjects, three actions and four takes. A clip has 20 to 30 frames of about 10 points."""
    random = np.random.default_rng(0)
    spreads = {"wave": (0.4, 0.1, 0.2), "jump": (0.1, 0.1, 0.5), "step": (0.1, 0.4, 0.2)}
    for subject, (label, spread), take in product(("s1", "s2", "s3"), spreads.items(), range(4)):
        frame_count = random.integers(20, 31)
        frame_numbers = np.repeat(np.arange(frame_count), random.poisson(9, frame_count) + 1)
        rows = np.column_stack([frame_numbers, random.normal((0, 2, 1), spread, (len(frame_numbers), 3))])
        path = directory / "clips" / subject / f"{label}_{take}.csv"
        path.parent.mkdir(parents=True, exist_ok=True)
        np.savetxt(path, rows, "%.4g", ",", header="frame,x,y,z", comments="")
