"""Programs that the benchmarks run in a separate process or environment. None imports the `benchmarks` package."""
