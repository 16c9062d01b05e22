"""Conversion between a `TuneRequest` and its stored form, which lets another fold repeat the study."""

from contextlib import suppress
from pickle import PicklingError

import msgspec
from optuna.pruners import BasePruner
from optuna.samplers import BaseSampler

from pipelines.config_file import StoredRequest
from pipelines.core.files import compute_digest
from studies.tuning import TuneRequest
from studies.tuning.schema import encode_scalar

OBJECT_MARKER = " from Python "

# A file cannot hold a sampler or a pruner, so only the process that received one can use it again.
_samplers: dict[str, BaseSampler] = {}
_pruners: dict[str, BasePruner] = {}


def encode_request(request: TuneRequest) -> StoredRequest:
    """Convert a request to plain values. The timeout is dropped, since it applies to one run only."""
    return StoredRequest(
        sampler=_encode_object(request.sampler, _samplers),
        trials=request.trials,
        objective=None if request.objective is None else str(request.objective),
        also=request.also,
        stages=request.stages,
        stress=None if request.stress is None else tuple(request.stress),
        features=None if request.features is None else tuple(request.features),
        ranges={name: str(bounds) for name, bounds in request.ranges.items()},
        default_ranges={name: str(bounds) for name, bounds in request.default_ranges.items()},
        fixed=msgspec.to_builtins(dict(request.fixed), enc_hook=encode_scalar),
        seed=request.seed,
        pruner=_encode_object(request.pruner, _pruners),
        model=request.model,
        size=request.size,
    )


def decode_request(stored: StoredRequest) -> TuneRequest:
    """Restore a request. The study's default replaces a sampler or pruner that this process did not receive."""
    return TuneRequest(
        sampler=_decode_object(stored.sampler, _samplers),
        trials=stored.trials,
        objective=stored.objective,
        also=stored.also,
        stages=stored.stages,
        stress=stored.stress,
        features=stored.features,
        ranges=stored.ranges or {},
        default_ranges=stored.default_ranges or {},
        fixed=stored.fixed or {},
        seed=stored.seed or 0,
        pruner=_decode_object(stored.pruner, _pruners),
        model=stored.model,
        size=stored.size,
    )


def find_unavailable_objects(stored: StoredRequest) -> list[str]:
    """Return those of `sampler` and `pruner` that name an object of another process."""
    field_names = []
    if stored.sampler and _decode_object(stored.sampler, _samplers) is None:
        field_names.append("sampler")
    if stored.pruner and _decode_object(stored.pruner, _pruners) is None:
        field_names.append("pruner")
    return field_names


def _encode_object[T](value: T | str | None, registry: dict[str, T]) -> str | None:
    """Name an object by its state when it is first seen, since using it changes that state."""
    if value is None or isinstance(value, str):
        return value
    for name, registered_value in registry.items():
        if registered_value is value:
            return name
    import joblib

    attribute_hashes = []
    for attribute in vars(value).values():
        # Locks and lambdas cannot be hashed.
        with suppress(TypeError, PicklingError):
            attribute_hashes.append(joblib.hash(attribute))
    name = f"{type(value).__name__}{OBJECT_MARKER}{compute_digest(attribute_hashes)[:8]}"
    registry[name] = value
    return name


def _decode_object[T](name: str | None, registry: dict[str, T]) -> T | str | None:
    if name is not None and OBJECT_MARKER in name:
        return registry.get(name)
    return name
