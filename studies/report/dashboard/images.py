"""The PNG image in the chosen trial's note."""

import json
import re
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import optuna
from optuna.artifacts import upload_artifact
from optuna.artifacts.exceptions import ArtifactNotFound

from studies.store import Store

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MAX_IMAGE_DPI = 160
IMAGE_WIDTH_PIXELS = 800
ARTIFACT_KEY_PREFIX = "artifacts:"
GENERATED_FILE_NAME = re.compile(r"trial-\d+-(chosen|before-and-after)\.png")
"""The second form is that of earlier releases."""


def replace_image(store: Store, study: optuna.Study, figure: Figure, trial_number: int) -> str:
    """Upload the figure in place of any earlier generated image, and return the Markdown that shows it.

    The artifact belongs to the study, since a finished trial cannot take one.
    """
    study_id = store.database.storage.get_study_id_from_name(study.study_name)
    _delete_generated_images(store, study_id)
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / f"trial-{trial_number}-chosen.png"
        figure.savefig(path, dpi=min(IMAGE_WIDTH_PIXELS / figure.get_figwidth(), MAX_IMAGE_DPI))
        artifact_store = store.open_artifact_store()
        artifact_id = upload_artifact(artifact_store=artifact_store, file_path=str(path), study_or_trial=study)
    alternative_text = "The chosen trial's picture. To see it, start the dashboard with --artifact-dir runs/artifacts"
    return f"![{alternative_text}](/artifacts/{study_id}/{artifact_id})"


def _delete_generated_images(store: Store, study_id: int) -> None:
    """Delete them as the dashboard does, by setting their metadata to null. Optuna has no function for it."""
    storage = store.database.storage
    for key, value in storage.get_study_system_attrs(study_id).items():
        metadata = json.loads(value) if key.startswith(ARTIFACT_KEY_PREFIX) else None
        if metadata and GENERATED_FILE_NAME.fullmatch(metadata["filename"]):
            storage.set_study_system_attr(study_id, key, json.dumps(None))
            with suppress(ArtifactNotFound):
                store.open_artifact_store().remove(key.removeprefix(ARTIFACT_KEY_PREFIX))
