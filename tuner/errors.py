"""The error for a search that cannot run as requested."""


class TunerError(RuntimeError):
    """A search cannot run. The message is one line with the cause and the remedy, and never contains a password.

    Example:
        >>> import millitune
        >>> workspace = millitune.Workspace(millitune.simulate(subjects=3, seconds=4))
        >>> millitune.tune(workspace, "dbscan", millitune.TuneRequest(sampler="magic"))
        Traceback (most recent call last):
        tuner.errors.TunerError: unknown sampler 'magic': choose from tpe, gp, skopt, random, grid
    """
