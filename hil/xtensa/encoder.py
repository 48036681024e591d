"""Encode PIE for LLVM, which does not know it, by teaching its assembler a macro per mnemonic.

Macros leave the user's own macros, repeats and expressions to the assembler.
"""

import re
from functools import cache

from .isa_pie import PIE
from .table import REGISTER_COUNTS, Instruction, Operand

_BY_MNEMONIC = {instruction.mnemonic: instruction for instruction in PIE}
_MNEMONIC = re.compile(r"\b(?:ee|[rw]ur|ld|st|mv)\.[\w.]+", re.IGNORECASE)
_REGISTER_NUMBERS = ".set .La_sp, 1\n" + "".join(
    f".set .L{file}_{file}{number}, {number}\n"
    for file in "afq"
    for number in range(REGISTER_COUNTS[file])
)


def pie_macros(assembly: str) -> str:
    """The definitions to put before `assembly` so that its PIE lines assemble."""
    spellings = sorted(set(_MNEMONIC.findall(assembly)))
    macros = [_macro(spelling) for spelling in spellings if spelling.lower() in _BY_MNEMONIC]
    return _REGISTER_NUMBERS + "".join(macros) if macros else ""


@cache
def _macro(spelling: str) -> str:
    instruction = _BY_MNEMONIC[spelling.lower()]
    parameters = ", ".join(f"{operand.name}:req" for operand in instruction.operands)
    lines = [f".macro {spelling} {parameters}", f".set .Lword, {instruction.match}"]
    for operand in instruction.operands:
        lines += _operand_lines(instruction, operand)
    word_bytes = ", ".join(f"(.Lword >> {8 * index}) & 255" for index in range(instruction.length))
    return "\n".join([*lines, f".byte {word_bytes}", ".endm", ""])


def _operand_lines(instruction: Instruction, operand: Operand) -> list[str]:
    argument = f"\\{operand.name}"
    if operand.file == "immediate":
        low, high = operand.limits
        refusal = f".if (({argument}) < {low}) || (({argument}) > {high})"
        refusal += f" || (({argument}) % {operand.step})"
        wanted = f"from {low} to {high} in steps of {operand.step}"
        value = f"({argument}) / {operand.step}"
    else:
        value = f".L{operand.file}_{argument}"
        refusal = f".ifndef {value}"
        wanted = f"one of {operand.file}0 to {operand.file}{REGISTER_COUNTS[operand.file] - 1}"
    placed = " | ".join(
        f"(((.Lfield >> {index}) & 1) << {position})" for index, position in enumerate(operand.bits)
    )
    return [
        refusal,
        f'.error "{instruction.mnemonic}: {argument} must be {wanted}"',
        ".else",
        f".set .Lfield, {value}",
        f".set .Lword, .Lword | {placed}",
        ".endif",
    ]
