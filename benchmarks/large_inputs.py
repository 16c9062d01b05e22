"""Time and peak memory on dense frames and long recordings: python -m benchmarks.large_inputs DATA [PART ...]"""

# mypy: allow-untyped-calls

from pathlib import Path

import numpy as np

from benchmarks.harness import BenchmarkContext, BenchmarkPart, CommandFailedError, CommandMeasurement, run_parts
from benchmarks.markdown import format_duration
from benchmarks.synthetic_data import CHANNEL_MEANS, write_dataset, write_recording
from pipelines.data.cleaning import MAX_FRAME_POINTS
from tests.pipelines.io import packets

POINTS_PER_FRAME = 10
FRAME_COUNTS = (864, 86_400, 864_000)
"""The first only compiles the kernels. The last is a day at 10 frames per second."""
STAGES_WITHOUT_POINT_ASSOCIATION = "none,km,ds,ds+hg,ds+km,ds+hg+km"


def _format_usage(measurement: CommandMeasurement) -> str:
    return f"{format_duration(measurement.seconds)} and {measurement.peak_megabytes:.0f} MB"


def _time_ablation(context: BenchmarkContext, data_name: str, options: str = "") -> str:
    """Time the probe's ablation in a new output directory that holds only the parsed data."""
    context.remove_output("dense")
    context.run_command(f"millitune inspect --data {data_name} --out dense")
    measurement = context.run_command(f"ablate --models probe {options} --data {data_name} --out dense --json")
    return format_duration(measurement.seconds)


def benchmark_dense_frames(context: BenchmarkContext) -> None:
    """Time an ablation as the points per frame grow to the maximum that the readers accept."""
    for point_count in (10, 50, 500):
        write_dataset(context.work_directory / f"points-{point_count}", point_count)
        print(f"{point_count} points per frame: {_time_ablation(context, f'points-{point_count}')}")
    data_name = f"points-{MAX_FRAME_POINTS}"
    write_dataset(context.work_directory / data_name, MAX_FRAME_POINTS)
    try:
        print(f"{MAX_FRAME_POINTS} points per frame: {_time_ablation(context, data_name)}")
    except CommandFailedError as error:
        print(error.last_line)
    duration = _time_ablation(context, data_name, f"--stages {STAGES_WITHOUT_POINT_ASSOCIATION}")
    print(f"{MAX_FRAME_POINTS} points per frame, without `hg` on single points: {duration}")


def benchmark_csv_memory(context: BenchmarkContext) -> None:
    """Measure the peak memory of reading a CSV file of about 400 MB."""
    path = context.work_directory / "large.csv"
    write_recording(path, frame_count=90_000, points_per_frame=90)
    context.remove_output("large")
    measurement = context.run_command(f"millitune inspect --data {path.name} --out large --json")
    print(f"A CSV file of {path.stat().st_size / 1e6:.0f} MB: {_format_usage(measurement)}")
    path.unlink()


def _write_packet_stream(path: Path, frame_count: int) -> None:
    """Write the packets of TI's out-of-box demo, cycling through a pool of random clouds."""
    deviations = (0.2, 0.2, 0.45, 0.5, 2)
    clouds = np.random.default_rng(0).normal(CHANNEL_MEANS, deviations, (997, POINTS_PER_FRAME, len(deviations)))
    payloads = [packets.encode_floats(cloud) for cloud in clouds]
    with path.open("wb") as file:
        for number in range(frame_count):
            file.write(packets.encode_out_of_box_packet(number, POINTS_PER_FRAME, payloads[number % len(payloads)]))


def benchmark_long_recordings(context: BenchmarkContext) -> None:
    """Measure `live`, `track` and `predict` as the recording grows to a day."""
    write_dataset(context.work_directory / "people", POINTS_PER_FRAME)
    context.run_command("ablate --models temporal --stages none --folds 1 --data people --out growth")
    context.run_command("millitune export growth/model --out growth")
    stream_path = context.work_directory / "long.dat"
    for frame_count in FRAME_COUNTS:
        write_recording(context.work_directory / "long.csv", frame_count, POINTS_PER_FRAME)
        _write_packet_stream(stream_path, frame_count)
        with stream_path.open("rb") as stream:
            measurements = {
                "live": context.run_command("millitune live growth/model --port -", stdin=stream),
                "track": context.run_command("millitune track --data long.csv --pictures 0 --out growth"),
                "predict": context.run_command("millitune predict growth/model --data long.csv --out growth"),
            }
        usages = (f"{name} {_format_usage(measurement)}" for name, measurement in measurements.items())
        print(f"{frame_count:,} frames: {', '.join(usages)}")


PARTS: dict[str, BenchmarkPart] = {
    "dense": benchmark_dense_frames,
    "memory": benchmark_csv_memory,
    "growth": benchmark_long_recordings,
}

if __name__ == "__main__":
    run_parts(PARTS, __doc__)
