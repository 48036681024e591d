"""Read a file of real-valued inputs, for calibration or for a test."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from zipfile import BadZipFile
from zlib import error as zlib_error

import numpy as np

from liteemg.common.errors import InputError

from .encoding import Array


@dataclass(frozen=True)
class Samples:
    inputs: list[Array]  # float32; for each input of the model, samples x its ONNX shape
    labels: Array | None = None

    def __len__(self) -> int:
        return len(self.inputs[0])


def load_samples(path: Path, shapes: Mapping[str, tuple[int, ...]]) -> Samples:
    """Read an .npz with an array named after each input (`x` for the first), or a plain .npy."""
    arrays = _read(path)
    inputs = []
    for number, (name, shape) in enumerate(shapes.items()):
        key = "x" if number == 0 and name not in arrays else name
        if key not in arrays:
            raise InputError(
                f"{path} has no array {key!r} for the model's input {name!r}; "
                f"it holds {', '.join(map(repr, arrays)) or 'nothing'}"
            )
        inputs.append(_shaped(arrays[key], shape, f"{key!r} in {path}"))
    labels = None if "y" in shapes else arrays.get("y")
    counts = {len(np.atleast_1d(array)) for array in (*inputs, labels) if array is not None}
    if len(counts) > 1:
        raise InputError(
            f"the arrays in {path} differ in their number of samples: {sorted(counts)}"
        )
    return Samples(inputs, labels)


def _read(path: Path) -> dict[str, Array]:
    try:
        loaded = np.load(path)
        if isinstance(loaded, np.ndarray):
            return {"x": loaded}
        with loaded:
            return dict(loaded)
    except ValueError, EOFError, BadZipFile, zlib_error:
        raise InputError(
            f"{path} is damaged or holds something other than arrays; save it with numpy.savez"
        ) from None


def _shaped(array: Array, shape: tuple[int, ...], what: str) -> Array:
    def long_axes(sizes: tuple[int, ...]) -> list[int]:
        return [size for size in sizes if size != 1]

    if array.dtype.kind not in "biuf":
        raise InputError(f"{what} holds {array.dtype}, not real numbers")
    if not array.ndim or long_axes(array.shape[1:]) != long_axes(shape):
        wanted = ", ".join(["samples", *map(str, shape[1:] if shape[:1] == (1,) else shape)])
        raise InputError(f"{what} has shape {array.shape}, but the model needs ({wanted})")
    if not len(array):
        raise InputError(f"{what} has no samples")
    with np.errstate(over="ignore"):
        array = array.astype(np.float32, copy=False).reshape(-1, *shape)
    finite = np.isfinite(array.reshape(len(array), -1)).all(axis=1)
    if not finite.all():
        raise InputError(f"{what} has a NaN or an infinity in sample {finite.argmin()}")
    return array
