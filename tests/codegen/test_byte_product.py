import numpy as np
import pytest

from liteemg.codegen.byte_product import MOST_PRODUCTS, byte_product, offset_bytes


@pytest.mark.parametrize("shape", [(1, 1, 1, 1), (3, 37, 131, 19), (1, 7, MOST_PRODUCTS, 17)])
def test_it_equals_the_sum_in_64_bits_at_the_extremes(shape):
    stacks, rows, products, columns = shape
    random = np.random.default_rng(0)
    left = random.integers(-128, 128, (stacks, rows, products), np.int8)
    right = random.integers(-128, 128, (stacks, columns, products), np.int8)
    for matrices in (left, right):
        matrices[:, :1], matrices[:, -1:] = -128, 127
    found = byte_product(offset_bytes(left), offset_bytes(right.mT))
    np.testing.assert_array_equal(found, left.astype(np.int64) @ right.mT)
