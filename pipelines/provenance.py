"""The provenance record that configs and ablation results store. It is separate so that it loads without NumPy."""

import msgspec


class Provenance(msgspec.Struct, frozen=True, omit_defaults=True):
    """The data on which values were tuned, and on which they therefore must not be scored."""

    dataset_name: str = msgspec.field(default="", name="data")
    fold_key: str | None = msgspec.field(default=None, name="side")
    """The fold whose training set it is. None for a whole dataset."""
    recording_digests: tuple[str, ...] = msgspec.field(default=(), name="recordings")
    """Exact digests of the coordinates."""
    subjects: tuple[str, ...] = ()
    content_digests: tuple[str, ...] = msgspec.field(default=(), name="contents")
    """Digests of the recordings that depend on neither the units nor the sensor's pose."""
