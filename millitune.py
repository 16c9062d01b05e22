"""Tune and ablate the preprocessing pipeline for action recognition from mmWave radar point clouds.

Each public name is imported when it is first used, so importing this module loads no other library.
"""

from importlib import import_module
from typing import TYPE_CHECKING

__version__ = "0.4.0"

if TYPE_CHECKING:
    from pipelines.classifiers import build as build
    from pipelines.classifiers.datasets import pyg_data as pyg_data
    from pipelines.classifiers.datasets import torch_dataset as torch_dataset
    from pipelines.core.errors import InputError as InputError
    from pipelines.core.parameters import learned as learned
    from pipelines.core.parameters import parameter as parameter
    from pipelines.data.arrays import from_arrays as from_arrays
    from pipelines.data.dataset import Dataset as Dataset
    from pipelines.data.source import Source as Source
    from pipelines.inference.events import Event as Event
    from pipelines.inference.predict import PredictResult as PredictResult
    from pipelines.inference.predict import predict as predict
    from pipelines.inference.prediction import Prediction as Prediction
    from pipelines.inference.recognizer import Recognizer as Recognizer
    from pipelines.pipeline import Pipeline as Pipeline
    from pipelines.preprocess import preprocess_stacked as preprocess_stacked
    from pipelines.simulation.simulator import simulate as simulate
    from pipelines.stage_contract import check_stage as check_stage
    from pipelines.stages.base import Stage as Stage
    from pipelines.stages.filter import kalman_filter as kalman_filter
    from pipelines.stream import Stream as Stream
    from studies.ablate import ablate as ablate
    from studies.ablation.plan import AblationRequest as AblationRequest
    from studies.ablation.result import AblationResult as AblationResult
    from studies.ablation.result import Cell as Cell
    from studies.ablation.result_store import load_result as load_result
    from studies.deployment.events import EventsRequest as EventsRequest
    from studies.deployment.events import EventsResult as EventsResult
    from studies.deployment.export import export as export
    from studies.tune import tune as tune
    from studies.tune import tune_events as tune_events
    from studies.tuning import TuneRequest as TuneRequest
    from studies.tuning.result import PaperResult as PaperResult
    from studies.tuning.result import TuningResult as TuningResult
    from studies.tuning.result import WindowResult as WindowResult
    from studies.workspace import Workspace as Workspace
    from tuner.errors import TunerError as TunerError

_MODULES_BY_NAME = {
    "AblationRequest": "studies.ablation.plan",
    "AblationResult": "studies.ablation.result",
    "Cell": "studies.ablation.result",
    "Dataset": "pipelines.data.dataset",
    "Event": "pipelines.inference.events",
    "EventsRequest": "studies.deployment.events",
    "EventsResult": "studies.deployment.events",
    "InputError": "pipelines.core.errors",
    "PaperResult": "studies.tuning.result",
    "Pipeline": "pipelines.pipeline",
    "PredictResult": "pipelines.inference.predict",
    "Prediction": "pipelines.inference.prediction",
    "Recognizer": "pipelines.inference.recognizer",
    "Source": "pipelines.data.source",
    "Stage": "pipelines.stages.base",
    "Stream": "pipelines.stream",
    "TuneRequest": "studies.tuning",
    "TunerError": "tuner.errors",
    "TuningResult": "studies.tuning.result",
    "WindowResult": "studies.tuning.result",
    "Workspace": "studies.workspace",
    "ablate": "studies.ablate",
    "build": "pipelines.classifiers",
    "check_stage": "pipelines.stage_contract",
    "export": "studies.deployment.export",
    "from_arrays": "pipelines.data.arrays",
    "kalman_filter": "pipelines.stages.filter",
    "learned": "pipelines.core.parameters",
    "load_result": "studies.ablation.result_store",
    "parameter": "pipelines.core.parameters",
    "predict": "pipelines.inference.predict",
    "preprocess_stacked": "pipelines.preprocess",
    "pyg_data": "pipelines.classifiers.datasets",
    "simulate": "pipelines.simulation.simulator",
    "torch_dataset": "pipelines.classifiers.datasets",
    "tune": "studies.tune",
    "tune_events": "studies.tune",
}

# Type checkers take the names from the imports above.
if not TYPE_CHECKING:
    __all__ = list(_MODULES_BY_NAME)

    def __getattr__(name: str) -> object:
        if name not in _MODULES_BY_NAME:
            raise AttributeError(f"millitune has no attribute {name!r}: it has {', '.join(_MODULES_BY_NAME)}")
        return getattr(import_module(_MODULES_BY_NAME[name]), name)


def __dir__() -> list[str]:
    return [*_MODULES_BY_NAME, "__version__"]
