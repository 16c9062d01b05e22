"""Time whole commands of this working tree beside those of an earlier revision.

Run it as: python -m benchmarks.regression DATA [PART ...] [--baseline REVISION] [--repeats N]

Both source trees run on this interpreter and its libraries. An untimed pass first compiles their bytecode and kernels.
The timed runs then alternate between the trees, and the table gives the minimum of each command's runs. A ratio above
1 means that the working tree is slower. The exit status is 1 if a command of the working tree fails.
"""

import io
import shlex
import shutil
import subprocess
import sys
import tarfile
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from statistics import geometric_mean

from benchmarks.harness import REPOSITORY_ROOT, BenchmarkContext, CommandFailedError, create_parser, open_context
from benchmarks.markdown import format_duration, print_header, print_row

DEFAULT_BASELINE = "a838afd"
DATASETS_BY_PART = {"small": None, "mars": "MARS"}
"""None is the default simulated data."""
STRIDES_BY_DATASET = {"MARS": 25}
"""For studies and ablations. On MARS this gives a fifth of the default windows, which keeps a run short."""
ENTRY_POINT = "import cli; cli.main()"
DATA_CACHE_GROUP = "inspect"


@dataclass(frozen=True)
class TimedCommand:
    arguments: str
    """What follows `millitune`, without --data and --out."""
    group: str | None
    """Commands of one group share an output directory, so that a later one finds the result of an earlier one.

    Each pass starts the directory anew, with only the parsed data in it. None is for a command that reads no data.
    """
    export_name: str | None = None
    """The export directory to write or read, below the output directory."""

    @property
    def takes_stride(self) -> bool:
        """Whether this is a study or an ablation that cuts its own windows. `tune events` uses its ablation's."""
        return self.arguments.startswith(("tune", "ablate")) and not self.arguments.startswith("tune events")

    @property
    def title(self) -> str:
        return f"`{self.arguments}`, {self.export_name}" if self.export_name else f"`{self.arguments}`"


# Each study has its own group, because the values that it saves would change the work of the commands after it.
COMMANDS = (
    TimedCommand("--help", None),
    TimedCommand("inspect", DATA_CACHE_GROUP),
    TimedCommand("tune dbscan --trials 20", "dbscan"),
    TimedCommand("tune kalman --sampler gp --trials 15", "kalman"),
    TimedCommand("tune all --trials 20", "all"),
    TimedCommand("tune window", "window"),
    TimedCommand("ablate --models probe --folds 1", "probe"),
    TimedCommand("report", "probe"),
    TimedCommand("export --stages ds+hg+km", "probe", "probe"),
    TimedCommand("predict", "probe", "probe"),
    TimedCommand("tune events --stages ds+hg+km --trials 20", "probe"),
    TimedCommand("ablate --models temporal --stages none --folds 1 --epochs 2", "temporal"),
    TimedCommand("export", "temporal", "temporal"),
    TimedCommand("plot", "plot"),
    TimedCommand("apply", "apply"),
    TimedCommand("track --pictures 1", "track"),
)


@dataclass(frozen=True)
class SourceTree:
    name: str
    directory: Path


class TreeRunner:
    """Runs the commands of one source tree on one dataset, and collects their times and errors."""

    def __init__(self, context: BenchmarkContext, tree: SourceTree, dataset_name: str | None) -> None:
        self.context = context
        self.tree = tree
        self.data_options = ["--data", str(context.get_dataset_path(dataset_name))] if dataset_name else []
        self.stride = STRIDES_BY_DATASET.get(dataset_name or "")
        self.output_root = context.work_directory / "regression" / tree.name
        self.durations: dict[TimedCommand, list[float]] = defaultdict(list)
        self.errors: dict[TimedCommand, str] = {}

    def warm_up(self) -> None:
        """Run every command once, so that exactly the kernels of the timed runs are compiled."""
        self.remove_outputs()
        for command in COMMANDS:
            self.time_command(command)
        self.durations.clear()

    def remove_outputs(self) -> None:
        shutil.rmtree(self.output_root, ignore_errors=True)

    def time_command(self, command: TimedCommand) -> None:
        if command in self.errors:
            return
        arguments = shlex.split(command.arguments)
        if command.takes_stride and self.stride:
            arguments += ["--stride", str(self.stride)]
        if command.group:
            output_directory = self._prepare_output_directory(command.group)
            arguments += [*self.data_options, "--out", str(output_directory)]
            if command.export_name:
                arguments.append(str(output_directory / f"{command.export_name}-export"))
        # PYTHONPATH takes precedence over the installed millitune, and an empty variable counts as unset.
        environment = {"PYTHONPATH": str(self.tree.directory), "PYTHONDONTWRITEBYTECODE": ""}
        try:
            measurement = self.context.run_process(
                [sys.executable, "-P", "-c", ENTRY_POINT, *arguments], environment=environment
            )
        except CommandFailedError as error:
            self.errors[command] = error.last_line
        else:
            self.durations[command].append(measurement.seconds)

    def get_min_seconds(self, command: TimedCommand) -> float | None:
        """Return the shortest timed run, or None if any run failed."""
        return None if command in self.errors else min(self.durations[command])

    def _prepare_output_directory(self, group: str) -> Path:
        output_directory = self.output_root / group
        cache_directory = self.output_root / DATA_CACHE_GROUP
        if not output_directory.exists() and cache_directory.exists():
            shutil.copytree(cache_directory, output_directory)
        return output_directory


def extract_revision(revision: str, parent_directory: Path) -> SourceTree:
    """Extract a git revision below `parent_directory`, unless an earlier run has done so.

    Raises:
        subprocess.CalledProcessError: If the repository has no such revision.
    """
    command = ["git", "rev-parse", "--quiet", "--short", "--verify", "--end-of-options", f"{revision}^{{commit}}"]
    commit = subprocess.check_output(command, cwd=REPOSITORY_ROOT, text=True).strip()
    directory = parent_directory / f"source-{commit}"
    if not directory.exists():
        archive = subprocess.check_output(["git", "archive", commit], cwd=REPOSITORY_ROOT)
        with tarfile.open(fileobj=io.BytesIO(archive)) as tar_file:
            tar_file.extractall(directory, filter="data")
    return SourceTree(commit, directory)


def time_commands(runners: list[TreeRunner], repeat_count: int) -> None:
    with ThreadPoolExecutor(len(runners)) as pool:
        list(pool.map(TreeRunner.warm_up, runners))
    for repeat_index in range(repeat_count):
        for runner in runners:
            runner.remove_outputs()
        for command_index, command in enumerate(COMMANDS):
            # The order alternates, so that neither tree always runs first.
            for runner in reversed(runners) if (repeat_index + command_index) % 2 else runners:
                runner.time_command(command)


def print_results(baseline: TreeRunner, current: TreeRunner) -> None:
    print_header("Command", baseline.tree.name, "Working tree", "Ratio")
    ratios = []
    for command in COMMANDS:
        baseline_seconds = baseline.get_min_seconds(command)
        current_seconds = current.get_min_seconds(command)
        cells = [format_duration(seconds) if seconds else "failed" for seconds in (baseline_seconds, current_seconds)]
        if baseline_seconds and current_seconds:
            ratios.append(current_seconds / baseline_seconds)
            print_row(command.title, *cells, f"{ratios[-1]:.2f}")
        else:
            print_row(command.title, *cells, "")
    if ratios:
        print_row("Geometric mean", "", "", f"{geometric_mean(ratios):.2f}")
    for runner in (baseline, current):
        for command, message in runner.errors.items():
            print(f"\n{command.title} failed in {runner.tree.name}: {message}")


def main() -> int:
    parser = create_parser(__doc__, DATASETS_BY_PART)
    parser.add_argument("--baseline", default=DEFAULT_BASELINE, metavar="REVISION", help="default: %(default)s")
    parser.add_argument("--repeats", type=int, default=3, metavar="N", help="timed runs; default: %(default)s")
    arguments = parser.parse_args()
    if arguments.repeats < 1:
        parser.error(f"--repeats must be at least 1, not {arguments.repeats}")
    has_failed = False
    with open_context(arguments.data, arguments.work) as context:
        try:
            baseline_tree = extract_revision(arguments.baseline, context.work_directory)
        except subprocess.CalledProcessError:
            parser.error(f"--baseline must be a revision of {REPOSITORY_ROOT}, not {arguments.baseline!r}")
        for part_name in arguments.parts or DATASETS_BY_PART:
            print(f"\n## {part_name}\n")
            dataset_name = DATASETS_BY_PART[part_name]
            baseline = TreeRunner(context, baseline_tree, dataset_name)
            current = TreeRunner(context, SourceTree("working-tree", REPOSITORY_ROOT), dataset_name)
            time_commands([baseline, current], arguments.repeats)
            print_results(baseline, current)
            has_failed |= bool(current.errors)
    return int(has_failed)


if __name__ == "__main__":
    sys.exit(main())
