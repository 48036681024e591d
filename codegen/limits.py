"""The largest model that the compiler takes: well above what 16 MB of flash and 8 of PSRAM hold."""

from collections.abc import Sequence
from math import prod

from liteemg.common.errors import InputError

MOST_FILE_BYTES = 256 * 2**20  # with any external data
MOST_NODES = 20_000  # with functions inlined and recurrent layers unrolled
MOST_RECURRENT_STEPS = 1000  # of one layer, in both directions together
MOST_AXES = 16
MOST_ACTIVATION_ELEMENTS = 2**24 - 1  # float32 can still number them all
MOST_CONSTANT_ELEMENTS = 2**26
MOST_TOTAL_ELEMENTS = 2**29  # of all tensors together


def require_within(amount: int, limit: int, subject: str, unit: str) -> None:
    if amount > limit:
        raise InputError(
            f"{subject} has {amount:,} {unit}, and the limit is {limit:,}; "
            "the chip needs a far smaller model"
        )


def require_size(name: str, shape: Sequence[int], constant: bool) -> None:
    limit = MOST_CONSTANT_ELEMENTS if constant else MOST_ACTIVATION_ELEMENTS
    require_within(prod(shape), limit, f"the tensor {name!r}", "elements")
    require_within(len(shape), MOST_AXES, f"the tensor {name!r}", "axes")
