"""The table of what the compiler understands. Each file in ops/ adds to it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from .source import Node, Source

if TYPE_CHECKING:
    from .builder import Builder


class Unsupported(Exception):
    """Why a node cannot be compiled, as a phrase such as "its weights are not constant"."""


@dataclass(frozen=True)
class Match:
    """A node, with any nodes before it, that can be computed from these values."""

    inputs: Sequence[str]
    build: Callable[[Builder], None]  # must define each output of the node
    takes_integers: bool = False  # ONNX's integers, whose arithmetic is not that of real numbers


type Matcher = Callable[[Source, Node], Match | None]


@dataclass(frozen=True)
class Rule:
    ops: tuple[str, ...]
    matcher: Matcher
    priority: int
    note: str


RULES: list[Rule] = []


def matches(*ops: str, priority: int = 0, note: str = "") -> Callable[[Matcher], Matcher]:
    """Offer a matcher the nodes of these types, from the model's outputs back to its inputs.

    A pattern is matched at its last node. Nodes inside it are lowered only if something else reads
    them. The matcher of highest priority that returns a Match wins. Rules of priority 1 or less are
    the operators that we claim, within the limits in `note`; higher ones are fusions.
    """

    def register(matcher: Matcher) -> Matcher:
        RULES.append(Rule(ops, matcher, priority, note))
        return matcher

    return register
