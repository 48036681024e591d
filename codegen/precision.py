"""Decide which tensors get 16 bits, and which a scale for each channel."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from liteemg.common.errors import InputError

from .boards import load_board
from .calibrate import Observed
from .encoding import Encoding
from .graph import Graph, Operator, Value
from .options import Options
from .ranges import choose_encoding, noise_on_variation, rounding_noise

POOR_NOISE = 10 ** (-22 / 10)  # a tensor that 8 bits leave this noisy gets 16, whatever it costs
POOR_INPUT_NOISE = 10 ** (-28 / 10)  # a first layer is cheap, and its noise reaches all others
SPARE_TIME = 0.02  # the share of the run that may go on widening the others
MOST_SPARE_ELEMENTS = 4096
WEIGHT_OVERHEAD = 1.06  # biases, tables, and the layers that get 16 bits
CYCLES_PER_WIDE_ELEMENT = 1.5


@dataclass
class _Family:
    """A value, and the copies and maxima of it, which all share one encoding."""

    members: list[Value]
    producer: Operator | None
    readers: list[Operator] = field(default_factory=list)
    names: set[str] = field(default_factory=set)

    @property
    def given(self) -> Encoding | None:
        return next((member.given for member in self.members if member.given), None)

    @property
    def widening_cycles(self) -> float:
        moved = sum(member.shape.size for member in self.members) * CYCLES_PER_WIDE_ELEMENT
        return moved + sum(reader.widening_cycles() for reader in self.readers)


def choose_weight_bits(graph: Graph, options: Options) -> int:
    """Seven, if eight would leave too little flash for an application."""
    room = load_board(options.board).flash_bytes - 1024 * options.flash_reserve_kb
    needed = sum(operator.weight_count() for operator in graph.operators) * WEIGHT_OVERHEAD
    return options.weight_bits or (8 if needed <= room else 7)


def propose_encodings(
    graph: Graph,
    observed: Mapping[Value, Observed],
    options: Options,
    weight_bits: int,
    tolerance: float = 1.0,
) -> dict[Value, Encoding]:
    """An encoding for each value that is given one or was calibrated. Its producer may alter it.

    `tolerance` scales the noise at which a tensor gets 16 bits.
    """
    families = _families(graph)
    names = {name for family in families for name in family.names}
    for pattern in options.wide:
        if not any(_named(name, pattern) for name in names):
            raise InputError(f"no layer or tensor is named {pattern!r}; the layer table lists them")

    def encoding(family: _Family, bits: int) -> Encoding:
        per_channel = (
            bool(family.producer and family.producer.gives_channel_scales)
            and all(reader.takes_channel_scales for reader in family.readers)
            and not any(member in graph.outputs for member in family.members)
        )
        return choose_encoding(observed[family.members[0]], bits, per_channel, options.ranges)

    proposed = {family.members[0]: family.given for family in families if family.given}
    free = [family for family in families if not family.given and family.members[0] in observed]
    worth: dict[int, float] = {}
    for index, family in enumerate(free):
        root = family.members[0]
        proposed[root] = encoding(family, 8)
        noise = rounding_noise(observed[root], proposed[root])
        asked = any(_named(name, pattern) for name in family.names for pattern in options.wide)
        asked |= any(reader.needs_wide_input for reader in family.readers)
        poor = noise > tolerance * (POOR_NOISE if family.producer else POOR_INPUT_NOISE)
        if not family.producer:  # a converter's counts lie round the middle of its range
            poor |= noise_on_variation(observed[root], proposed[root]) > POOR_NOISE
        asked |= not options.narrow_outputs and any(v in graph.outputs for v in family.members)
        if asked or poor:
            proposed[root] = encoding(family, 16)
        elif root.shape.size <= MOST_SPARE_ELEMENTS and not set(family.members) & {*graph.outputs}:
            # Errors in many elements partly cancel further on.
            worth[index] = noise / root.shape.size**0.5 / family.widening_cycles

    spare = SPARE_TIME * sum(family.widening_cycles for family in families)
    if weight_bits < 8:
        spare = 0  # flash is short, and a wide input doubles a layer's weights
    for family in (free[index] for index in sorted(worth, key=worth.__getitem__, reverse=True)):
        if family.widening_cycles <= spare:
            spare -= family.widening_cycles
            proposed[family.members[0]] = encoding(family, 16)

    alike = defaultdict(list)
    for root in (family.members[0] for family in free if family.members[0].role):
        alike[root.role].append(root)
    for roots in alike.values():
        each = (choose_encoding(observed[root], 16, False, options.ranges) for root in roots)
        proposed.update(dict.fromkeys(roots, max(each, key=lambda found: float(found.scale))))
    return proposed


def widening_cycles(
    graph: Graph, before: Mapping[Value, Encoding], after: Mapping[Value, Encoding]
) -> float:
    """Roughly what the tensors that have more bits `after` add to a run."""
    widened = {value for value, encoding in after.items() if encoding.bits > before[value].bits}
    return sum(each.widening_cycles for each in _families(graph) if each.members[0] in widened)


def _named(name: str, pattern: str) -> bool:
    return name == pattern or fnmatchcase(name, pattern)


def _families(graph: Graph) -> list[_Family]:
    families = [_Family([value], None, names={value.name}) for value in graph.inputs]
    family_of: dict[Value, _Family] = defaultdict(lambda: _Family([], None))  # constants
    family_of.update((family.members[0], family) for family in families)
    for operator in graph.operators:
        for value in operator.inputs:
            family_of[value].readers.append(operator)
        if operator.keeps_encoding:
            family = family_of[operator.inputs[0]]
        else:
            families.append(family := _Family([], operator))
        family.members.append(operator.output)
        family.names.update((operator.name, operator.output.name))
        family_of[operator.output] = family
    return families
