"""Turn the instruction and timing tables into the C that the simulator's core includes."""

from itertools import accumulate

from ..xtensa.isa_base import BASE
from ..xtensa.isa_float import FLOAT
from ..xtensa.isa_pie import PIE
from ..xtensa.table import REGISTER_COUNTS, Instruction, Operand
from .timing import CORE_SKEW, CYCLES, STAGES

INSTRUCTIONS = [*BASE, *FLOAT, *PIE]

_C_TYPES = {"a": "uint32_t", "f": "uint32_t", "m": "uint32_t", "b": "bool", "q": "Vector"}
# Each register and piece of state has a bit in the pipeline's 64-bit masks.
_STATE = sorted({state.name for instruction in INSTRUCTIONS for state in instruction.state})
_SIZES = REGISTER_COUNTS | dict.fromkeys(_STATE, 1) | {"b": 12}  # b12 and up share with MAC16
_FIRST_BIT = dict(zip(_SIZES, accumulate(_SIZES.values(), initial=0), strict=False))


def generated_sources() -> dict[str, str]:
    """File names and their text."""
    constants = {f"CYCLES_{name.upper()}": cycles for name, cycles in CYCLES.items()}
    constants |= {"CORE_SKEW": CORE_SKEW, "LAST_STAGE": max(STAGES.values())}
    handlers = map(_handler, INSTRUCTIONS)
    formats = map(_format, INSTRUCTIONS)
    return {
        "timing.h": "".join(f"#define {name} {value}\n" for name, value in constants.items()),
        "instructions.c": "\n".join(
            [
                '#include "effects.h"',
                *handlers,
                "const Format formats[] = {",
                *formats,
                "{0}};\n",
            ]
        ),
    }


def _handler(instruction: Instruction) -> str:
    """An effect works on copies, so that all of a fused instruction sees the old registers."""
    copies: list[str] = []
    results: list[str] = []
    for index, operand in enumerate(instruction.operands):
        field = f"decoded->operands[{index}]"
        if operand.file == "immediate":
            copies.append(f"int32_t {operand.name} = {field};")
            continue
        register = f"core->{operand.file}[{field}]"
        copies.append(f"{_C_TYPES[operand.file]} {operand.name} = {register};")
        if operand.write_stage:
            results.insert(0, f"{register} = {operand.name};")
    body = " ".join(["uint32_t pc = core->pc;", *copies, f"{instruction.effect};", *results])
    return f"static void {_name(instruction)}(Core *core, const Decoded *decoded) {{ {body} }}"


def _format(instruction: Instruction) -> str:
    fields = ", ".join(map(_field, (*instruction.operands, *instruction.state))) or "{{0}}"
    return (
        f'{{"{instruction.mnemonic}", {_name(instruction)}, {instruction.mask:#x}, '
        f"{instruction.match:#x}, {instruction.length}, {len(instruction.operands)}, "
        f"{{{fields}}}}},"
    )


def _field(operand: Operand) -> str:
    first_bit = _FIRST_BIT.get(operand.name if operand.file == "state" else operand.file, 0)
    stages = [STAGES[stage] if stage else 0 for stage in (operand.read_stage, operand.write_stage)]
    numbers = [len(operand.bits), int(operand.signed), operand.step, first_bit, *stages]
    positions = ", ".join(map(str, operand.bits or [0]))
    return f"{{{{{positions}}}, {', '.join(map(str, numbers))}}}"


def _name(instruction: Instruction) -> str:
    return "run_" + instruction.mnemonic.replace(".", "_")
