"""The thresholds and durations that turn the predictions for samples into events."""

from pipelines.core.parameters import ParameterGroup, parameter


class EventRules(ParameterGroup):
    """The `events` parameters. Each threshold is a fraction of the correctly classified validation samples."""

    prefix = "events"

    unclear: float = parameter(
        0.0,
        (0.002, 0.3),
        "The fraction of known actions that is rejected as unknown for low clarity.",
        limits=(0, 1),
        log=True,
    )
    unclear_if_long: float = parameter(
        0.0,
        (0.02, 0.6),
        "Replaces events.unclear in runs that are longer than nearly all training repetitions.",
        limits=(0, 1),
        log=True,
    )
    unfamiliar: float = parameter(
        0.0,
        (0.002, 0.15),
        "The fraction of known actions that is rejected as unknown for its distance from the training set.",
        limits=(0, 1),
        log=True,
    )
    hold: float = parameter(
        0.5, (0.0, 2.0), "How long a label must persist to confirm an event, in window lengths.", limits=(0, 1000)
    )
    gap: float = parameter(
        1.0, (0.0, 3.0), "How long a label must be absent to end an event, in window lengths.", limits=(0, 1000)
    )
