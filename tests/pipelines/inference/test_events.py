from itertools import groupby, pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipelines.event_rules import EventRules
from pipelines.inference.event_scores import Action, EventScores
from pipelines.inference.events import Event, EventDetector, SampleSpan
from pipelines.inference.prediction import UNKNOWN, Prediction


def detect_events(labels, hold=0.4, gap=0.4, include_starts=False):
    """Treat each character as the label of a 10-frame window at 10 Hz, with a stride of 2. A dot is unknown."""
    detector = EventDetector("r", EventRules(hold=hold, gap=gap), 5, 0.5)
    events = []
    for index, label in enumerate(labels):
        prediction = Prediction(UNKNOWN, None) if label == "." else Prediction(label, 0.8)
        events += detector.add_sample(SampleSpan(2 * index, 2 * index + 10, index / 5, index / 5 + 1), prediction)
    events += detector.finish_run()
    return [event for event in events if include_starts or event.end is not None]


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        ("..aaaa..aaa", "a"),
        ("aaa...aaa", "aa"),
        ("..aa....b...", ""),
        ("aaabaaabbbb", "ab"),
        ("a", "a"),
        ("ab", ""),
        ("", ""),
    ],
)
def test_sustained_label_is_one_event_and_transient_label_is_none(labels, expected):
    assert "".join(event.label for event in detect_events(labels)) == expected


def test_event_is_emitted_when_confirmed_and_again_when_it_ends():
    started, ended = detect_events("....aaaaaaaa....", include_starts=True)
    assert (started.start, started.end, started.detected) == (1.0, None, 2.2)
    assert ended == Event("r", None, "a", 1.0, 3.0, 0.8, 2.2, 10, 30)


def test_event_that_fills_its_run_has_the_bounds_of_the_run():
    events = detect_events("a") + detect_events("aaaaaa")
    assert [(event.start, event.end, event.detected) for event in events] == [(0, 1, 1.5), (0, 2, 1.4)]


@given(st.text("ab.", max_size=40))
def test_events_without_smoothing_are_runs_of_one_label(labels):
    expected = [label for label, _ in groupby(labels) if label != "."]
    assert [event.label for event in detect_events(labels, 0, 0)] == expected


@given(st.text("aab.", max_size=60), st.floats(0, 1), st.floats(0, 1))
def test_events_are_ordered_and_disjoint(labels, hold, gap):
    events = detect_events(labels, hold, gap)
    assert all(event.start <= event.end for event in events)
    assert all(previous.end <= event.start for previous, event in pairwise(events))


def test_each_track_has_separate_events():
    detector = EventDetector("r", EventRules(hold=0), 5, 0.5)
    detector.add_sample(SampleSpan(0, 10, 0, 1), Prediction("a", 1, 3, (Prediction("b", 1, 7),)))
    assert [(event.track, event.label) for event in detector.finish_run()] == [(3, "a"), (7, "b")]


def test_scores_match_worked_example():
    actions = [Action("r", "a", 0, 2), Action("r", "a", 3, 5), Action("r", "b", 10, 12), Action("s", "a", 0, 2)]
    spans = [("a", 0.5, 1), ("a", 1.2, 2), ("a", 4, 6), ("a", 10, 12), ("b", 13, 14)]
    events = [Event("r", None, label, start, end, 1, start + 1, 0, 0) for label, start, end in spans]
    assert EventScores.from_events(events, actions, 0.5) == EventScores(4, 2, 3, 0.5, 0.5, 0.4, 1.75, 6)
    assert EventScores.from_events([], [], None) == EventScores(0, 0, 0, None, None, None, None, None)
