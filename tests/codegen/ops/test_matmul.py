import numpy as np
import pytest

from support.checking import check_model
from support.models import Net

# Depth and columns round each way that the kernel holds a line: in registers, in part, or not.
SIZES = [(1, 1), (3, 7), (8, 8), (9, 17), (16, 16), (40, 9), (41, 24), (55, 3), (64, 33)]
SIZES += [(65, 2), (72, 15), (80, 10), (91, 70), (600, 5)]


@pytest.mark.parametrize(("wide", "floor_db"), [((), 30), (("*",), 60)])
def test_every_size(wide, floor_db, tmp_path):
    net, outputs = Net(), []
    for index, (depth, columns) in enumerate(SIZES):
        if index % 2 == len(wide):
            right = net.op("Transpose", net.input(2, columns, depth), perm=[0, 2, 1])
        else:
            right = net.input(2, depth, columns)
        outputs.append(net.op("MatMul", net.input(2, 3, depth), right))
    check_model(net.model(*outputs), tmp_path, min_sqnr_db=floor_db, wide=wide, ranges="minmax")


def test_broadcasts_vectors_and_constants(tmp_path):
    net, random = Net(), np.random.default_rng(0)
    stack, matrix, vector = net.input(2, 3, 5, 5), net.input(5, 5), net.input(5)
    pairs = [
        (stack, matrix),
        (matrix, stack),
        (net.input(2, 1, 4, 5), net.input(3, 5, 2)),
        (stack, vector),
        (vector, stack),
        (vector, vector),
        (matrix, matrix),
        (random.normal(size=(7, 5)), stack),
        (stack, random.normal(size=(3, 5, 9))),
    ]
    check_model(net.model(*(net.op("MatMul", *pair) for pair in pairs)), tmp_path, cores=2)
