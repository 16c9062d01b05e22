"""Speed and accuracy benchmarks. docs/performance.md, docs/results.md and docs/tracking.md hold their results."""
