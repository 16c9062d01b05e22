"""Scoring events against labelled actions.

The first event of its class that overlaps an action is a true positive. Every other event is a false alarm.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median
from typing import Self

import msgspec
import numpy as np

from pipelines.inference.events import Event


@dataclass(frozen=True)
class Action:
    """A labelled run of frames, with times as in `SampleSpan`."""

    recording: str
    label: str
    start: float
    end: float


class EventScores(msgspec.Struct, frozen=True):
    """Detection scores. One that is undefined, for lack of actions, events or a frame rate, is None.

    Attributes:
        actions: The number of labelled actions.
        true_positives: The number of actions that an event matched. Its JSON key is `found`.
        false_alarms: The number of events that matched no action.
        hours: The duration of the recordings.
        recall: `true_positives` as a fraction of the actions.
        precision: `true_positives` as a fraction of the events.
        delay: The median time from an action's start until its event was confirmed, in seconds.
        false_alarms_an_hour: `false_alarms` divided by `hours`.

    Example:
        >>> event = Event("a.csv", None, "push", 2.0, 3.0, 0.9, 3.5, 20, 30)
        >>> scores = EventScores.from_events([event], [Action("a.csv", "push", 2.0, 3.0)], hours=0.5)
        >>> scores.recall, scores.delay
        (1.0, 1.5)
    """

    actions: int
    true_positives: int = msgspec.field(name="found")
    false_alarms: int
    hours: float | None
    recall: float | None
    precision: float | None
    delay: float | None
    false_alarms_an_hour: float | None

    @classmethod
    def from_events(cls, events: Sequence[Event], actions: Sequence[Action], hours: float | None) -> Self:
        """Score the events against the actions of recordings that last `hours` in total."""
        pairs = match_events(events, actions)
        false_alarm_count = len(events) - len(pairs)
        delays = [(event.detected or 0.0) - action.start for event, action in pairs]
        return cls(
            actions=len(actions),
            true_positives=len(pairs),
            false_alarms=false_alarm_count,
            hours=hours,
            recall=len(pairs) / len(actions) if actions else None,
            precision=len(pairs) / len(events) if events else None,
            delay=median(delays) if delays and hours else None,
            false_alarms_an_hour=false_alarm_count / hours if hours else None,
        )


def match_events(events: Sequence[Event], actions: Sequence[Action]) -> list[tuple[Event, Action]]:
    """Match events and actions one to one. The actions of a recording must be sorted, and must not overlap."""
    action_groups: dict[tuple[str, str], list[Action]] = {}
    for action in actions:
        action_groups.setdefault((action.recording, action.label), []).append(action)
    end_times = {key: np.array([action.end for action in group]) for key, group in action_groups.items()}
    matches: dict[Action, Event] = {}
    for event in events:
        key = (event.recording, event.label)
        if key not in action_groups:
            continue
        group = action_groups[key]
        index = int(np.searchsorted(end_times[key], event.start or 0.0))
        if index < len(group) and group[index] in matches:
            index += 1
        if index < len(group) and group[index].start <= (event.end or 0.0):
            matches.setdefault(group[index], event)
    return [(event, action) for action, event in matches.items()]
