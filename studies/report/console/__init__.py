"""Terminal output: one function for each result type. The modules that `predict` uses need only Rich."""
