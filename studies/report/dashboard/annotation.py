"""Writing a study's one result to the dashboard, in place of any earlier result."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import optuna

from pipelines.core.files import compute_digest
from studies.report.dashboard.charts import PlotlyFigure
from studies.report.dashboard.images import replace_image
from studies.report.dashboard.storage import (
    AnnotationState,
    read_annotation_attributes,
    save_annotation_state,
    save_generated_note,
)
from studies.store import Store

if TYPE_CHECKING:
    from matplotlib.figure import Figure

CHART_ID = "cleaning"
"""Earlier releases stored their chart under this ID too, so it is overwritten."""


@dataclass(frozen=True, kw_only=True)
class Annotation:
    """What the dashboard shows of a study's result. The pictures are built only if the stored ones are out of date."""

    study_note: Sequence[str]
    """Markdown paragraphs."""
    chosen_trial: int | None
    trial_notes: Mapping[int, Sequence[str]] = field(default_factory=dict)
    """By trial number. The generated notes of all other trials are cleared."""
    build_chart: Callable[[], PlotlyFigure]
    chart_inputs: str = ""
    """What the chart depends on, apart from what the notes say."""
    draw_image: Callable[[], Figure] | None = None
    """For the chosen trial's note."""
    requires_image: bool = True
    """If false, the image is drawn only to replace an earlier one, since Matplotlib is slow to import."""
    baseline_reason: str | None = None


def save_annotation(store: Store, study: optuna.Study, annotation: Annotation) -> None:
    """Write the notes and pictures, unless the stored ones describe the same result."""
    previous_state = read_annotation_attributes(study).state
    had_image = previous_state is not None and previous_state.has_image
    has_image = annotation.draw_image is not None and (annotation.requires_image or had_image)
    digest = compute_digest([annotation.study_note, list(annotation.trial_notes.items()), annotation.chart_inputs])
    state = AnnotationState(annotation.chosen_trial, annotation.baseline_reason, has_image, digest)
    if state == previous_state:
        return
    from optuna_dashboard import save_plotly_graph_object

    save_generated_note(study, annotation.study_note)
    storage = store.database.storage
    study_id = storage.get_study_id_from_name(study.study_name)
    trial_notes = dict(annotation.trial_notes)
    if has_image and annotation.draw_image and annotation.chosen_trial is not None:
        image = replace_image(store, study, annotation.draw_image(), annotation.chosen_trial)
        trial_notes[annotation.chosen_trial] = [*trial_notes[annotation.chosen_trial], image]
    if previous_state is not None:
        trial_notes = {trial.number: () for trial in study.get_trials(deepcopy=False)} | trial_notes
    for number, paragraphs in trial_notes.items():
        trial_id = storage.get_trial_id_from_study_id_trial_number(study_id, number)
        save_generated_note(optuna.Trial(study, trial_id), paragraphs)
    save_plotly_graph_object(study, annotation.build_chart(), graph_object_id=CHART_ID)
    save_annotation_state(study, state)
