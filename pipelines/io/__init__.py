"""Reading recordings from files. `load.load` is the entry point."""
