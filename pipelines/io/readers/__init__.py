"""File formats. `registry` maps suffixes to reader modules, and `dispatch` runs them on a list of files."""
