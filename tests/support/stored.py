"""Put a layer under test between tensors whose arrangement and bits the test chooses."""

import numpy as np

# For the option `wide`: 16 bits only where the compiler chooses, everywhere, and for the inputs.
NARROW, WIDE, MIXED = (), ("*",), ("x*",)


def stored(net, name, scale=None, zero=-7):
    """The same N x C x H x W value, held channels last, and in 8 bits if it is given a scale."""
    if scale:
        grid = net.constant(np.float32(scale)), net.constant(np.int8(zero))
        name = net.op("DequantizeLinear", net.op("QuantizeLinear", name, *grid), *grid)
    return net.op("MaxPool", name, kernel_shape=[1, 1])


def kernels(build):
    """What each layer does, other than copies and those that `stored` adds."""
    labels = [layer.kernel.rsplit("_s", 1)[0] for layer in build.manifest.layers]
    return [label for label in labels if label != "max1x1" and "copy" not in label]
