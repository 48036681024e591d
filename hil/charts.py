"""The numbers and images behind the page's pictures."""

import base64
import io
from dataclasses import dataclass

import numpy as np
from PIL import Image

from liteemg.codegen.build import Manifest
from liteemg.codegen.encoding import Array
from liteemg.codegen.kernel import VECTOR_BYTES

from .layer_errors import Picture

# From the lowest value to the highest. Each runs evenly from dark to light, or through white.
HEAT = ("#0b0a26", "#45196f", "#a1306f", "#ec6a3e", "#fbc850", "#fdfbd0")
SIGNED = ("#1b5fae", "#f7f7f7", "#c2352b")
SHARES = ("#f3f6fa", "#7fb0e6", "#123f7a")
_MOST_PIXELS = 512  # along each side


@dataclass(frozen=True)
class Ceiling:
    """The fewest cycles that the chip could spend on a layer, and what sets them."""

    cycles: float
    cause: str


def ceilings(manifest: Manifest) -> list[Ceiling]:
    program, board, found = manifest.program, manifest.board, []
    line_cycles = {"sram": 0, "psram": board.psram_line_cycles, "flash": board.flash_line_cycles}
    for layer, plan in zip(program.layers, manifest.layers, strict=True):
        tensors = [program.tensors[index] for index in (*layer.inputs, layer.output)]
        moved = sum(tensor.shape.size * tensor.encoding.dtype.itemsize for tensor in tensors)
        bytes_per_cycle = VECTOR_BYTES * manifest.cores
        fetched_ahead = board.dcache_bytes if manifest.preload else 0
        lines = max(plan.constant_bytes - fetched_ahead, 0) / board.dcache_line_bytes
        limits = {
            "multiplier": plan.macs * tensors[0].encoding.dtype.itemsize / bytes_per_cycle,
            "loads and stores": moved / bytes_per_cycle,
            f"{plan.constants_in} bus": lines * line_cycles[plan.constants_in],
        }
        cause = max(limits, key=limits.__getitem__)
        found.append(Ceiling(limits[cause], cause))
    return found


@dataclass(frozen=True)
class Block:
    """A layer's output in the arena, from the layer that writes it to the last that reads it."""

    layer: int
    first: int
    last: int
    offset: int
    bytes: int
    whole: bool  # or else only a few of its rows exist at a time


@dataclass(frozen=True)
class Arena:
    name: str
    bytes: int
    weight_bytes: int  # which lie at its start
    blocks: list[Block]


def arenas(manifest: Manifest) -> list[Arena]:
    found = []
    sizes = {"sram": manifest.memory.arena_bytes, "psram": manifest.memory.psram_bytes}
    for region, size in sizes.items():
        blocks = [
            Block(
                index,
                *plan.live_layers,
                plan.output_offset,
                plan.output_bytes,
                plan.output_bytes >= plan.layout.shape.rows * plan.layout.row_bytes,
            )
            for index, plan in enumerate(manifest.layers)
            if plan.output_in == region
        ]
        weights = sum(
            plan.constant_bytes for plan in manifest.layers if plan.constants_in == region
        )
        if blocks or region == "sram":
            found.append(Arena(region.upper(), size, min(weights, size), blocks))
    return found


@dataclass(frozen=True)
class Heatmap:
    title: str
    url: str
    low: float
    high: float
    colours: tuple[str, ...]


def heatmap(title: str, plane: Array, low: float, high: float, colours: tuple[str, ...]) -> Heatmap:
    rows, columns = (-(-size // _MOST_PIXELS) for size in plane.shape)
    levels = np.nan_to_num((plane[::rows, ::columns] - low) / (high - low or 1))
    anchors = np.array([list(bytes.fromhex(colour[1:])) for colour in colours])
    stops = np.linspace(0, 1, len(colours))
    pixels = np.stack([np.interp(levels, stops, part) for part in anchors.T], axis=-1)
    png = io.BytesIO()
    Image.fromarray(pixels.round().astype(np.uint8)).save(png, "png")
    url = f"data:image/png;base64,{base64.b64encode(png.getvalue()).decode()}"
    return Heatmap(title, url, low, high, colours)


def heatmaps(picture: Picture) -> list[Heatmap]:
    """Float and INT8 on one scale, and their difference, with the first row at the bottom."""
    real, integer = (np.nan_to_num(plane[::-1]) for plane in (picture.float, picture.int8))
    low, high = float(min(real.min(), integer.min())), float(max(real.max(), integer.max()))
    error = integer - real
    most = float(np.abs(error).max()) or 1.0
    return [
        heatmap("Float", real, low, high, HEAT),
        heatmap("INT8", integer, low, high, HEAT),
        heatmap("INT8 less float", error, -most, most, SIGNED),
    ]


def confusion_heatmap(title: str, confusion: Array) -> Heatmap:
    shares = confusion / np.maximum(confusion.sum(axis=1, keepdims=True), 1)
    return heatmap(title, np.sqrt(shares), 0, 1, SHARES)
