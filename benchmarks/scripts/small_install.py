"""Time an exported model in the small install, and save its probabilities: MODEL DATA SAMPLE_COUNT OUTPUT.npy"""

import sys
from importlib.util import find_spec
from pathlib import Path
from time import perf_counter

import numpy as np

from millitune import Recognizer, Source
from pipelines.data.windows import cut_windows
from pipelines.inference.predict import measure_latency_ms
from pipelines.io.load import load

TIMED_FRAME_COUNT = 20_000


def main(model_directory: Path, data_path: Path, sample_count: int, output_path: Path) -> None:
    for package in ("torch", "optuna"):
        if find_spec(package):
            raise RuntimeError(f"the small install must not contain {package}")
    recognizer = Recognizer.load(model_directory)
    dataset = load(recognizer.configure_source(Source(data_path)))
    np.save(output_path, recognizer.predict_probabilities(cut_windows(dataset).subsample(sample_count).windows))

    latency = measure_latency_ms(recognizer, dataset, TIMED_FRAME_COUNT)
    print(f"`push`: {latency['median']:.2f} ms, {latency['p99']:.2f} at the 99th percentile")

    live = recognizer.live()
    frames = np.split(dataset.points[: dataset.offsets[TIMED_FRAME_COUNT]], dataset.offsets[1:TIMED_FRAME_COUNT])
    start_time = perf_counter()
    for frame in frames:
        live.watch(frame)
    print(f"`watch`: {1000 * (perf_counter() - start_time) / len(frames):.2f} ms")


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3]), Path(sys.argv[4]))
