"""How notes are stored. optuna-dashboard takes a second to import, so it is imported only to read or write one."""

from collections.abc import Sequence

import msgspec
import optuna

from pipelines.core.files import compute_digest
from studies.store import Store

STATE_KEY = "explained"
DIGESTS_KEY = "notes written"


class AnnotationState(msgspec.Struct, frozen=True, array_like=True):
    """The outcome that a study's notes describe."""

    chosen_trial: int | None
    baseline_reason: str | None
    has_image: bool
    content_digest: str = ""
    """Of the notes and the chart. Earlier releases lack it, so their annotations are replaced."""


class AnnotationAttributes(msgspec.Struct, frozen=True):
    """The user attributes that annotation adds to a study."""

    state: AnnotationState | None = msgspec.field(name=STATE_KEY, default=None)
    note_digests: list[str] = msgspec.field(name=DIGESTS_KEY, default_factory=list)
    """Of every generated note. A note with another digest was written by the user."""


def load_study(store: Store, study_name: str) -> optuna.Study:
    sampler = optuna.samplers.RandomSampler()
    return optuna.load_study(study_name=study_name, storage=store.database.storage, sampler=sampler)


def read_annotation_attributes(study: optuna.Study) -> AnnotationAttributes:
    return msgspec.convert(study.user_attrs, AnnotationAttributes)


def save_annotation_state(study: optuna.Study, state: AnnotationState) -> None:
    study.set_user_attr(STATE_KEY, msgspec.to_builtins(state))


def save_generated_note(target: optuna.Study | optuna.Trial, paragraphs: Sequence[str]) -> None:
    """Set the Markdown note of a study or trial, unless the user has written or edited it. No paragraphs clear it."""
    from optuna_dashboard import get_note, save_note

    study = target.study if isinstance(target, optuna.Trial) else target
    text = "\n\n".join(paragraphs)
    previous_text = get_note(target)
    if text == previous_text:
        return
    digests = read_annotation_attributes(study).note_digests
    if previous_text and compute_digest(previous_text) not in digests:
        return
    # The digest is stored first, so that an interruption cannot make a generated note look like the user's.
    study.set_user_attr(DIGESTS_KEY, list(dict.fromkeys([*digests, compute_digest(text)])))
    save_note(target, text)
