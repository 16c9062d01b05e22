"""Run the paper's pipeline on a window at every frame, and print the seconds taken: DATA OUTPUT_DIRECTORY"""

import sys
from pathlib import Path
from time import perf_counter

from millitune import Pipeline, Source
from pipelines.data.windows import cut_windows
from pipelines.io.load import load

WINDOW_FRAMES = 50


def main(data_path: Path, output_directory: Path) -> None:
    start_time = perf_counter()
    dataset = load(Source(data_path), output_directory / "cache" / "data")
    windows = cut_windows(dataset, WINDOW_FRAMES, stride=1, use_labels=False).windows
    sum(Pipeline().map_chunks(lambda output: len(output.get_kept_windows().points), windows))
    print(perf_counter() - start_time)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
