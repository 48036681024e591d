"""Seeded random networks, of the operators and sizes that small models use."""

import numpy as np

from .models import Net

CHANNELS = (1, 2, 3, 6, 8, 15, 16, 17, 24, 32, 40)
MOST_ELEMENTS = 6000


class _Grower:
    """Each step makes a new value from `x`. Values keep a batch of 1 and a spread near 1."""

    def __init__(self, seed):
        self.random = np.random.default_rng(seed)
        self.net = Net(self.pick(13, 17, 18, 20, 21))
        self.shapes = {}

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def between(self, low, high):
        return int(self.random.integers(low, high + 1))

    def weights(self, *shape, fan_in=1):
        return self.random.standard_normal(shape) / np.sqrt(fan_in)

    def gains(self, *shape):
        return self.random.uniform(0.5, 1.5, shape) * self.random.choice([-1, 1, 1], shape)

    def shape(self, x):
        if x not in self.shapes:
            (output,) = self.net.model(x).graph.output
            self.shapes[x] = tuple(dim.dim_value for dim in output.type.tensor_type.shape.dim)
        return self.shapes[x]

    def input(self):
        sides = [self.between(2, 12) for _ in range(self.pick(0, 1, 1, 2, 2))]
        shape = (1, self.pick(*CHANNELS), *sides)
        name = self.net.input(*shape)
        self.shapes[name] = shape
        return name

    def axis(self, x):
        return self.between(1, len(self.shape(x)) - 1)

    def window(self, sides, padded=True):
        kernel = [self.between(1, min(side, 4)) for side in sides]
        pads = [self.between(0, size - 1) * padded for size in kernel * 2]
        return {
            "kernel_shape": kernel,
            "pads": pads,
            "strides": [self.pick(1, 1, 2) for _ in sides],
        }

    def conv(self, x):
        _, channels, *sides = self.shape(x)
        if not sides:
            return self.dense(x)
        window = self.window(sides)
        group = self.pick(1, 1, 1, channels, 2 - channels % 2)
        filters = group * self.pick(1, 1, 2) if group > 2 else group * self.pick(*CHANNELS)
        taps = (channels // group, *window["kernel_shape"])
        reaches = zip(sides, window["kernel_shape"], strict=True)
        dilations = [self.pick(1, 2) if side >= 2 * size else 1 for side, size in reaches]
        weights = self.weights(filters, *taps, fan_in=np.prod(taps))
        bias = [0.3 * self.weights(filters)][: self.pick(0, 1)]
        return self.net.op("Conv", x, weights, *bias, group=group, dilations=dilations, **window)

    def conv_transpose(self, x):
        _, channels, *sides = self.shape(x)
        if not sides:
            return self.dense(x)
        window = self.window(sides, padded=False)
        shape = (channels, self.pick(*CHANNELS), *window["kernel_shape"])
        return self.net.op("ConvTranspose", x, self.weights(*shape, fan_in=channels), **window)

    def dense(self, x):
        depth, width = self.shape(x)[-1], self.pick(*CHANNELS)
        product = self.net.op("MatMul", x, self.weights(depth, width, fan_in=depth))
        return self.net.op("Add", product, 0.3 * self.weights(width))

    def pool(self, x):
        sides = self.shape(x)[2:]
        if not sides:
            return self.function(x)
        window = self.window(sides, padded=self.pick(False, True))
        if self.pick(False, True):
            window |= {"strides": window["kernel_shape"]}
        if self.pick(False, True):
            return self.net.op("MaxPool", x, **window)
        return self.net.op("AveragePool", x, count_include_pad=self.pick(0, 1), **window)

    def reduced(self, x, op, axes, keepdims=1):
        if self.net.opset >= 18 or op == "ReduceSum":
            return self.net.op(op, x, axes, keepdims=keepdims)
        return self.net.op(op, x, axes=axes, keepdims=keepdims)

    def reduce(self, x):
        keepdims = self.pick(0, 1) if len(self.shape(x)) > 2 else 1
        op = self.pick("ReduceMean", "ReduceMax", "ReduceMin", "ReduceSum")
        return self.reduced(x, op, [self.axis(x)], keepdims)

    def function(self, x):
        op = self.pick(*["Relu"] * 3, "Tanh", "Sigmoid", "LeakyRelu", "Abs", "Elu", "Neg", "Clip")
        bounds = [np.float32(-0.5), np.float32(2)] if op == "Clip" else []
        return self.net.op(op, x, *bounds)

    def swish(self, x):
        return self.net.op("Mul", x, self.net.op("Sigmoid", x))

    def with_constant(self, x):
        constant = self.gains(*(self.pick(1, size) for size in self.shape(x)))
        op = self.pick("Add", "Sub", "Mul", "Div")
        return self.net.op(op, *[x, constant][:: 1 if op == "Div" else self.pick(1, -1)])

    def batch_norm(self, x):
        size = self.shape(x)[1]
        numbers = (self.gains(size), self.weights(size) / 3, self.weights(size) / 3)
        return self.net.op("BatchNormalization", x, *numbers, np.abs(self.gains(size)))

    def combine(self, x):
        others = [name for name, shape in self.shapes.items() if shape == self.shape(x)]
        return self.net.op(self.pick("Add", "Add", "Mul", "Max"), x, self.pick(*others))

    def excite(self, x):
        axes = sorted({self.axis(x), self.axis(x)})
        gate = self.net.op("Sigmoid", self.reduced(x, "ReduceMean", axes))
        return self.net.op("Mul", *[x, gate][:: self.pick(1, -1)])

    def normalise(self, x):
        size = self.shape(x)[-1]
        if self.net.opset < 17 or size < 6:
            return self.net.op(self.pick("Softmax", "LogSoftmax"), x, axis=self.axis(x))
        return self.net.op("LayerNormalization", x, self.gains(size), self.weights(size) / 3)

    def attend(self, x):
        rank = len(self.shape(x))
        if rank < 3:
            return self.normalise(x)
        keys = self.net.op("Transpose", x, perm=[*range(rank - 2), rank - 1, rank - 2])
        scores = self.net.op(
            "Mul", self.net.op("MatMul", x, keys), np.float32(1 / self.shape(x)[-1])
        )
        return self.net.op("MatMul", self.net.op("Softmax", scores), x)

    def transpose(self, x):
        order = self.random.permutation(len(self.shape(x)) - 1) + 1
        return self.net.op("Transpose", x, perm=[0, *order.tolist()])

    def reshape(self, x):
        left, sizes = int(np.prod(self.shape(x))), [1]
        for _ in range(self.between(0, 2)):
            sizes.append(self.pick(*(n for n in range(1, left + 1) if left % n == 0)))
            left //= sizes[-1]
        return self.net.op("Reshape", x, [*sizes, -1])

    def select(self, x):
        axis = self.axis(x)
        size = self.shape(x)[axis]
        if self.pick(False, False, True):
            return self.net.op("Gather", x, self.random.integers(-size, size, 5), axis=axis)
        step = self.pick(1, 1, 2, -1)
        return self.net.op("Slice", x, [size // 3], [1000 * step], [axis], [step])

    def pad(self, x):
        mode = self.pick("constant", "constant", "edge", "reflect")
        sides = [self.between(0, min(size - 1, 2)) for size in self.shape(x) * 2]
        return self.net.op("Pad", x, sides, mode=mode)

    def concat(self, x):
        axis = self.axis(x)
        rest = np.delete(self.shape(x), axis).tolist()
        others = [
            name
            for name, shape in self.shapes.items()
            if len(shape) == len(rest) + 1 and np.delete(shape, axis).tolist() == rest
        ]
        return self.net.op("Concat", self.pick(*others), x, axis=axis)

    def resize(self, x):
        scales = [1.0, 1.0] + [self.pick(1.0, 2.0) for _ in self.shape(x)[2:]]
        return self.net.op("Resize", x, "", scales, mode="nearest")


_STEPS = ["conv"] * 4 + ["function"] * 3 + ["pool", "combine"] * 2
_STEPS += ["conv_transpose", "dense", "reduce", "swish", "with_constant", "batch_norm", "excite"]
_STEPS += ["normalise", "attend", "transpose", "reshape", "select", "pad", "concat", "resize"]


def random_graph(seed, steps=8):
    grower = _Grower(seed)
    values = [grower.input() for _ in range(grower.pick(1, 1, 2))]
    inputs = len(values)
    while len(values) < inputs + steps:
        x = grower.pick(*values[-1:] * 16, *values[-3:])
        result = getattr(grower, grower.pick(*_STEPS))(x)
        if min(4, np.prod(grower.shape(x))) <= np.prod(grower.shape(result)) <= MOST_ELEMENTS:
            values.append(result)
        else:
            del grower.shapes[result]
    return grower.net.model(*dict.fromkeys([values[-1], grower.pick(*values[inputs:])]))
