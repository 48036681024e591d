"""Render each layer's kernel, and let layers with the same code share a function."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from .bind import Bound
from .render import exists, most_bytes, render

_UNNAMED = "liteemg_unnamed_kernel"


@dataclass(frozen=True)
class Function:
    name: str
    portable: str
    assembly: str  # empty if the portable C runs on the chip too
    driver: str  # C that calls the portable C or the assembly; often empty

    @property
    def assembly_bytes(self) -> int:
        return most_bytes(self.assembly)


def assembly_bytes(functions: Iterable[Function]) -> int:
    """A bound on their size, with each counted once."""
    return sum(function.assembly_bytes for function in set(functions))


def render_functions(bound: Bound, prefix: str) -> tuple[Function, ...]:
    """The function of each layer."""
    known: dict[tuple[str, ...], Function] = {}
    taken: Counter[str] = Counter()
    functions = []
    for layer, kernel in zip(bound.program.layers, bound.kernels, strict=True):
        variables = {
            "name": _UNNAMED,
            "k": kernel.parameters,
            "inputs": [bound.layouts[index] for index in layer.inputs],
            "output": bound.layouts[layer.output],
        }
        templates = (f"kernels/{kernel.template}.{kind}.j2" for kind in ("c", "S", "driver.c"))
        texts = tuple(render(each, **variables) if exists(each) else "" for each in templates)
        if texts not in known:
            taken[kernel.label] += 1
            name = f"{prefix}_{kernel.label}_{taken[kernel.label]}"
            known[texts] = Function(name, *(text.replace(_UNNAMED, name) for text in texts))
        functions.append(known[texts])
    return tuple(functions)
