"""PyTorch's own answer, for a target's outputs and time to be compared with."""

import logging
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.export.graph_signature import InputKind
from torch.export.passes import move_to_device_pass
from torch.utils._pytree import tree_leaves, tree_unflatten

from liteemg.common.errors import InputError

from .gait.estimator import load_estimator
from .run import ESTIMATOR, load_classifier

type Shape = tuple[int | None, ...]  # None for an axis of any size
SAME_MODEL = "Give the model that the build was compiled from, exported at a batch of 1."


def load_reference(path: Path | str) -> Callable[[NDArray[Any]], NDArray[Any]]:
    """Load a run's folder or a `torch.export` file, as a function from a batch to its first output.

    A `.pt2` file can run code as it loads, so use only one that you trust.
    """
    path, dtype = Path(path), torch.float32
    model: Callable[[Tensor], Any]
    shape: Shape
    if (path / ESTIMATOR).is_file():
        estimator = load_estimator(path)
        model, known = estimator.model, estimator.description
        shape = 1, known.steps, len(known.inputs)
    elif path.is_dir():
        model, metadata = load_classifier(path)
        shape = 1, *metadata.conditioning.window
    else:
        model, shape, dtype = _load_program(path)

    def reference(batch: NDArray[Any]) -> NDArray[Any]:
        given = (*[1] * len(shape), *batch.shape[1:])[-len(shape) :]
        sizes = tuple(size or other for size, other in zip(shape, given, strict=False))
        if np.squeeze(batch[0]).shape != tuple(size for size in sizes if size != 1):
            raise InputError(f"{path} takes inputs of {sizes}, not {batch.shape[1:]}. {SAME_MODEL}")
        samples = (torch.tensor(x, dtype=dtype).reshape(sizes) for x in batch)
        with torch.no_grad():
            rows = torch.stack([tree_leaves(model(x))[0] for x in samples])
        rows = rows.float() if rows.dtype == torch.bfloat16 else rows  # which NumPy lacks
        return (rows[:, 0] if rows.shape[1:2] == (1,) else rows).numpy()

    return reference


def _load_program(path: Path) -> tuple[Callable[[Tensor], Any], Shape, torch.dtype]:
    program = _read_program(path)
    if any(map(_trains, program.graph.nodes)):
        raise InputError(f"{path} was exported in training mode. Call model.eval() before export.")
    # An argument that is no tensor was fixed at export, and must be passed again as it was.
    values = {node.name: node.meta.get("val") for node in program.graph.nodes}
    arguments = [
        getattr(spec.arg, "value", values.get(spec.arg.name))
        for spec in program.graph_signature.input_specs
        if spec.kind == InputKind.USER_INPUT
    ]
    inputs = [each for each in arguments if isinstance(each, Tensor)]
    if len(inputs) != 1:
        raise InputError(f"{path} has {len(inputs)} inputs. Export it with one.")
    module, (example,) = program.module(), inputs

    def model(x: Tensor) -> Any:
        leaves = [x if each is example else each for each in arguments]
        args, kwargs = tree_unflatten(leaves, program.call_spec.in_spec)
        try:
            return module(*args, **kwargs)
        except (AssertionError, RuntimeError) as error:  # such as a size outside a dynamic range
            cause = str(error).partition("\n")[0]
            raise InputError(f"{path} fails on {tuple(x.shape)}: {cause}. {SAME_MODEL}") from error

    # A dynamic batch runs one sample at a time, as the target does.
    shape = (s if isinstance(s, int) else None if n else 1 for n, s in enumerate(example.shape))
    return model, tuple(shape), example.dtype


def _read_program(path: Path) -> torch.export.ExportedProgram:
    if not zipfile.is_zipfile(path):
        raise InputError(f"{path} is neither a run's folder nor a file from torch.export.save.")
    logging.getLogger("torch.export").setLevel(logging.ERROR)  # its warnings are tracebacks
    try:
        return move_to_device_pass(torch.export.load(path), "cpu")
    except Exception as error:  # PyTorch has no error of its own for a file that it cannot read
        raise InputError(
            f"{path} does not load. Use torch.export.save, on the CPU and this version of PyTorch."
        ) from error


def _trains(node: torch.fx.Node) -> bool:
    """Whether it drops out at random, or passes over the statistics that it has learnt."""
    schema = getattr(node.target, "_schema", None)
    names = [argument.name for argument in schema.arguments] if schema else []
    given = dict(zip(names, node.args, strict=False)) | node.kwargs
    matters = given.get("p") or given.get("dropout") or given.get("running_mean")
    return bool((given.get("train") or given.get("training")) and matters)
