"""Cache keys, derived from the declared inputs of the step that they name."""

import msgspec

from pipelines.core.files import compute_digest


class CacheKey(msgspec.Struct, frozen=True, array_like=True):
    """The whole input of one cached step. A subclass declares it as fields.

    The digest covers the values and their order, and not the field names. So a field can be renamed freely, while
    adding or reordering fields invalidates every stored result of the step.
    """

    @property
    def digest(self) -> str:
        return compute_digest(*msgspec.to_builtins(self))
