"""The names of the built-in models, and the parameter groups that `tune model` searches.

The groups share the config's dotted namespace, as in `temporal.rate`. They are declared outside
`pipelines.classifiers` so that the config does not depend on it.
"""

from pipelines.core.parameters import ParameterGroup, parameter

NETWORKS = {
    "dgcnn": "pipelines.classifiers.networks.dgcnn:DGCNN",
    "pointformer": "pipelines.classifiers.networks.pointformer:PointTransformer",
    "pointnet2": "pipelines.classifiers.networks.pointnet2:PointNet2",
    "pointmlp": "pipelines.classifiers.networks.pointmlp:PointMLP",
    "temporal": "pipelines.classifiers.networks.temporal:TemporalNetwork",
}
"""The import path of each network's class. The module is imported on first use, because it loads torch."""
PROBE = "probe"
PAPER_MODELS = ("dgcnn", "pointformer", "pointnet2", "pointmlp")
MODELS = (*PAPER_MODELS, PROBE, *(name for name in NETWORKS if name not in PAPER_MODELS))
DEFAULT_SHRINKAGE = 0.05


class FeatureSettings(ParameterGroup):
    """Switches for the optional input features. x, y and z are always used."""

    time: bool = parameter(True, (False, True), "Whether the model uses each point's time.")
    doppler: bool = parameter(True, (False, True), "Whether the model uses Doppler velocity.")
    intensity: bool = parameter(True, (False, True), "Whether the model uses return intensity.")


class NetworkSettings(FeatureSettings):
    rate: float = parameter(1.0, (0.1, 4.0), "Multiplies the learning rate.", limits=(1e-3, 100), log=True)
    width: float = parameter(1.0, (0.5, 2.0), "Multiplies the width of the layers.", limits=(0.1, 8), log=True)
    augmentation: float = parameter(1.0, (0.0, 2.0), "Multiplies the strength of data augmentation.", limits=(0, 2))


class ProbeSettings(FeatureSettings):
    shrinkage: float = parameter(
        DEFAULT_SHRINKAGE,
        (0.002, 0.9),
        "Covariance shrinkage of the LDA. Higher values suit smaller training sets.",
        limits=(1e-6, 1),
        log=True,
    )


MODEL_SETTINGS: dict[str, type[ParameterGroup]] = {
    name: type(name, (ProbeSettings if name == PROBE else NetworkSettings,), {"prefix": name}) for name in MODELS
}
"""One parameter group per built-in model, prefixed with the model's name."""
