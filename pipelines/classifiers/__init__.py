"""Window classifiers, created by name. torch is imported only when a network is requested."""

from functools import partial
from pkgutil import resolve_name
from typing import TYPE_CHECKING

from pipelines.classifiers.base import SIZES, Classifier, ModelSpec
from pipelines.classifiers.training.schedules import ADAMW_SCHEDULES
from pipelines.core.errors import InputError, validate_choice
from pipelines.model_settings import MODELS, NETWORKS, PROBE

if TYPE_CHECKING:
    from torch.nn import Module

RECIPE_VERSION = 5
"""Part of every model's cache key. Increment it when the same spec and data would train a different model."""


def create_classifier(spec: ModelSpec) -> Classifier:
    """Validate `spec` and return an untrained classifier."""
    validate_choice("size", spec.size, SIZES)
    validate_choice("recipe", spec.recipe, ADAMW_SCHEDULES)
    if spec.epochs is not None and spec.epochs < 1:
        raise InputError(f"`epochs` must be 1 or more, not {spec.epochs}")
    if ":" in spec.name:
        from pipelines.classifiers.adapters.user_models import create_user_classifier

        return create_user_classifier(spec)
    validate_choice("model", spec.name, (*MODELS, "package.module:Class"))
    if spec.name == PROBE:
        from pipelines.classifiers.probe import Probe

        return Probe(spec)
    from pipelines.classifiers.adapters.neural import NeuralClassifier

    network_class = resolve_name(NETWORKS[spec.name])
    return NeuralClassifier(spec, partial(network_class, size=spec.size, width=spec.width))


def build(name: str, *, classes: int, channels: int = 3, size: str = "small") -> Module:
    """Build an untrained built-in network, for use in your own training loop.

    Args:
        name: `dgcnn`, `pointformer`, `pointnet2`, `pointmlp` or `temporal`.
        classes: The number of output classes.
        channels: The number of values per point. The first three are x, y and z in metres.
        size: `small`, or `paper` for the full-size architecture.

    Returns:
        A torch module that maps a (batch, points, channels) tensor to (batch, classes) logits. `temporal` expects
        the points in time order, with the same number in each of its 30 time steps.

    Raises:
        InputError: If `name` or `size` is unknown.

    Example:
        >>> import torch
        >>> network = build("dgcnn", classes=4).eval()
        >>> network(torch.randn(2, 64, 3)).shape
        torch.Size([2, 4])
    """
    validate_choice("network", name, NETWORKS)
    validate_choice("size", size, SIZES)
    network: Module = resolve_name(NETWORKS[name])(classes=classes, channels=channels, size=size)
    return network
