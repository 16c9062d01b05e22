"""A deployed model's prediction for one sample."""

from dataclasses import dataclass

NOBODY = "nobody present"
NOT_READY = "not ready"
UNKNOWN = "unknown"


@dataclass(frozen=True)
class Prediction:
    """The label of one sample.

    Attributes:
        label: A class, `nobody present`, `not ready` or `unknown`.
        confidence: For a class, the probability that it is the correct one among the known classes. Otherwise None.
        track: The ID of the track with the most points, if the pipeline tracks people.
        others: The predictions for the sample's other tracks.

    Example:
        >>> Prediction("wave", 0.9).is_action, Prediction("unknown", None).is_action
        (True, False)
    """

    label: str
    confidence: float | None
    track: int | None = None
    others: tuple[Prediction, ...] = ()

    @property
    def is_action(self) -> bool:
        """Whether the label is one of the model's classes."""
        return self.confidence is not None
