"""The command line that the benchmarks share, and how they run and measure millitune's commands."""

import argparse
import io
import json
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from millitune import Dataset, Source, Workspace
from pipelines.io.load import load

REPOSITORY_ROOT = Path(__file__).resolve().parent.parent
SCRIPT_DIRECTORY = REPOSITORY_ROOT / "benchmarks" / "scripts"
DATASET_DIRECTORIES = {"MARS": "MARS", "MMActivity": "RadHAR", "mTransSee": "mTransSee"}

type BenchmarkPart = Callable[[BenchmarkContext], None]


class CommandFailedError(RuntimeError):
    """A measured command exited with a status other than 0."""

    def __init__(self, command: Sequence[str | Path], stderr: str) -> None:
        super().__init__(f"`{shlex.join(map(str, command))}` failed:\n{stderr}")
        self.last_line = stderr.rstrip().rpartition("\n")[2]


@dataclass(frozen=True)
class CommandMeasurement:
    seconds: float
    """Wall time, including the start of the interpreter."""
    peak_megabytes: float
    """Peak resident memory of the largest process."""
    stdout: str

    def parse_json(self) -> Any:
        return json.loads(self.stdout)


@dataclass(frozen=True)
class BenchmarkContext:
    """The directory that holds the datasets, and the one in which commands run."""

    data_directory: Path
    work_directory: Path

    def get_dataset_path(self, dataset_name: str) -> Path:
        return self.data_directory / DATASET_DIRECTORIES[dataset_name]

    def format_data_option(self, dataset_name: str) -> str:
        return f"--data {shlex.quote(str(self.get_dataset_path(dataset_name)))}"

    def load_dataset(self, dataset_name: str) -> Dataset:
        return load(Source(self.get_dataset_path(dataset_name)), self.work_directory / "runs" / "cache" / "data")

    def create_workspace(self, dataset_name: str, split: str | None = None, jobs: int | None = 1) -> Workspace:
        return Workspace(self.load_dataset(dataset_name), split=split, jobs=jobs, out=self.work_directory / "runs")

    def remove_output(self, name: str) -> None:
        """Delete a directory below `work_directory`, so that a command cannot resume from it."""
        shutil.rmtree(self.work_directory / name, ignore_errors=True)

    def run_command(
        self, command_line: str, stdin: IO[bytes] | None = None, environment: Mapping[str, str] | None = None
    ) -> CommandMeasurement:
        """Run `millitune`, `tune` or `ablate` from this interpreter's environment."""
        return self.run_process(resolve_command(command_line), stdin, environment)

    def run_process(
        self,
        command: Sequence[str | Path],
        stdin: IO[bytes] | None = None,
        environment: Mapping[str, str] | None = None,
    ) -> CommandMeasurement:
        """Run `command` in `work_directory`, with the variables of `environment` added to this process's."""
        process = subprocess.run(
            [sys.executable, SCRIPT_DIRECTORY / "measure_process.py", *command],
            stdin=stdin,
            cwd=self.work_directory,
            env={**os.environ, **(environment or {})},
            capture_output=True,
            text=True,
        )
        stderr, _, usage = process.stderr.rstrip().rpartition("\n")
        if process.returncode:
            raise CommandFailedError(command, stderr)
        seconds, peak_kilobytes = map(float, usage.split())
        return CommandMeasurement(seconds, peak_kilobytes / 1024, process.stdout)


def resolve_command(command_line: str) -> list[str]:
    """Split a command line, and replace its program by the console script beside this interpreter."""
    program, *arguments = shlex.split(command_line)
    return [str(Path(sys.executable).with_name(program)), *arguments]


def create_parser(description: str | None, part_names: Collection[str]) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, metavar="DATA", help="the directory that holds the datasets")
    parser.add_argument("parts", nargs="*", choices=list(part_names), metavar="PART", help="%(choices)s; default: all")
    parser.add_argument("--work", type=Path, metavar="DIRECTORY", help="keep outputs here, so that a run can resume")
    return parser


@contextmanager
def open_context(data_directory: Path, work_directory: Path | None) -> Iterator[BenchmarkContext]:
    """Yield a context in `work_directory`, or in a temporary directory if that is None."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True)
    with tempfile.TemporaryDirectory() as temporary_directory:
        context = BenchmarkContext(data_directory.resolve(), (work_directory or Path(temporary_directory)).resolve())
        context.work_directory.mkdir(parents=True, exist_ok=True)
        yield context


def run_parts(parts: Mapping[str, BenchmarkPart], description: str | None) -> None:
    """Run the parts that the command line names, or all of them."""
    arguments = create_parser(description, parts).parse_args()
    with open_context(arguments.data, arguments.work) as context:
        for name in arguments.parts or parts:
            print(f"\n## {name}")
            parts[name](context)
