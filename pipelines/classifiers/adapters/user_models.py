"""Creation of a classifier from a user's class, named as `package.module:Class`."""

import inspect

from pipelines.classifiers.adapters.estimator import EstimatorClassifier
from pipelines.classifiers.base import Classifier, ModelSpec
from pipelines.core.errors import InputError
from pipelines.core.plugins import import_object


def create_user_classifier(spec: ModelSpec) -> Classifier:
    """Import `spec.name`, and wrap it in the adapter for a torch module or for a scikit-learn classifier."""
    imported = import_object(spec.name)
    if hasattr(imported, "forward"):
        from pipelines.classifiers.adapters.neural import NeuralClassifier

        rule = "the arguments `classes` and `channels`"
        return NeuralClassifier(spec, _require_class(spec.name, imported, rule, classes=0, channels=0))
    if all(hasattr(imported, method) for method in ("fit", "predict", "get_params")):
        estimator_class = _require_class(spec.name, imported, "no arguments: define a subclass that passes them")
        return EstimatorClassifier(spec, estimator_class())
    raise InputError(f"{spec.name} is not a model: name a torch module class or a scikit-learn classifier class")


def _require_class(name: str, imported: object, rule: str, **arguments: int) -> type:
    """Return `imported` if it is a class whose constructor accepts `arguments`."""
    if not inspect.isclass(imported):
        raise InputError(f"{name} is an instance: name its class instead")
    try:
        inspect.signature(imported).bind(**arguments)
    except TypeError as error:
        raise InputError(f"the constructor of {name} must be callable with {rule}") from error
    return imported
