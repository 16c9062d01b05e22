"""Directory layouts of datasets: which files are recordings, and what their paths say about them."""
