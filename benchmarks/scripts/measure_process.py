"""Run a command, and end standard error with its wall time in seconds and its peak resident memory in KiB.

A child's peak memory starts at that of its parent, so the benchmarks start each command from this small process.
"""

import resource
import subprocess
import sys
from time import perf_counter


def main(command: list[str]) -> int:
    start_time = perf_counter()
    exit_code = subprocess.call(command)
    seconds = perf_counter() - start_time
    print(f"\n{seconds} {resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss}", file=sys.stderr)
    return exit_code


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
