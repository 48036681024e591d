"""Exact products of 8-bit matrices, by onnxruntime, which takes a third of BLAS's time for them."""

from functools import cache
from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from .encoding import Array
from .evaluate import bare_model
from .float_model import open_session

# Both sides are unsigned, since its kernel for a signed one saturates on processors without VNNI.
OFFSET = 128
MOST_PRODUCTS = (2**31 - 1) // 255**2  # in one sum


def offset_bytes(signed: Array) -> Array:
    return np.add(signed.view(np.uint8), np.uint8(OFFSET), order="C")


def byte_product(left: Array, right: Array) -> Array:
    """The int32 matrix product of the numbers that two stacks of `offset_bytes` stand for."""
    return np.asarray(_session().run(None, {"left": left, "right": right})[0])


@cache
def _session() -> Any:
    inputs = [helper.make_tensor_value_info(n, TensorProto.UINT8, None) for n in ("left", "right")]
    graph = helper.make_graph(
        [helper.make_node("MatMulInteger", ["left", "right", "offset", "offset"], ["product"])],
        "product",
        inputs,
        [helper.make_empty_tensor_value_info("product")],
        [numpy_helper.from_array(np.array(OFFSET, np.uint8), "offset")],
    )
    return open_session(bare_model(graph, 13).SerializeToString())
