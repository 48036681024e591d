"""The notation of the instruction table, from which the encoder and the simulator are generated.

A family is a list of operands, a bit pattern and a row per instruction.

Operands stand in assembly order. A register is its file (a, f, q, b or m) and a letter: `as` is the
address register whose number fills the pattern's `s` bits. An immediate is `imm`, `sel` or `num`,
whose letters are i, e and n, with `-` if it is signed and `*step` if it is scaled. Any other name
is state that the instruction uses without naming it.

A register is read in the first pipeline stage unless `@stage` says otherwise. `=` marks one that is
written instead, and `+` one that is read and written; a stage's name may follow either.

The pattern runs from the highest bit to the lowest. An operand's capital letters hold its higher
bits. Each row fills the dots with its opcode, and ends with its effect in C.
"""

import re
from dataclasses import dataclass

REGISTER_COUNTS = {"a": 16, "f": 16, "q": 8, "b": 16, "m": 4}
_IMMEDIATE_LETTERS = {"imm": "i", "sel": "e", "num": "n"}
_OPERAND = re.compile(
    r"(?P<signed>-?)(?P<name>\w+)(\*(?P<step>\d+))?(@(?P<read>\w+))?((?P<mode>[=+])(?P<write>\w*))?"
)


@dataclass(frozen=True)
class Operand:
    name: str
    file: str  # a register file, "immediate" or "state"
    bits: tuple[int, ...]  # where each of its bits goes, the lowest first
    signed: bool
    step: int
    read_stage: str | None
    write_stage: str | None

    @property
    def limits(self) -> tuple[int, int]:
        count = 1 << len(self.bits)
        lowest = -count // 2 if self.signed else 0
        return lowest * self.step, (lowest + count - 1) * self.step


@dataclass(frozen=True)
class Instruction:
    mnemonic: str
    length: int
    mask: int
    match: int
    operands: tuple[Operand, ...]
    state: tuple[Operand, ...]
    effect: str


def family(
    operands: str, pattern: str, rows: str, *, name: str = "{}", effect: str = "{}", column: int = 0
) -> list[Instruction]:
    """Expand a family. Its rows' cells are apart by two spaces or more.

    `name` and `effect` wrap each row's own, and `column` picks one of several opcode columns.
    """
    pattern = pattern.replace(" ", "")
    parsed = [_operand(text, pattern) for text in operands.split()]
    mask = int(re.sub(r"[a-zA-Z]", "0", re.sub(r"[0.]", "1", pattern)), 2)
    fixed = re.sub(r"[a-zA-Z]", "0", pattern).replace(".", "{}")
    instructions = []
    for row in rows.strip().splitlines():
        mnemonic, *opcodes, own_effect = re.split(r"\s{2,}", row.strip())
        opcode = opcodes[column].replace(" ", "") if opcodes else ""
        if len(opcode) != pattern.count("."):
            raise ValueError(f"{mnemonic}: opcode {opcode} does not fill {pattern}")
        instructions.append(
            Instruction(
                mnemonic=name.replace("{}", mnemonic),
                length=len(pattern) // 8,
                mask=mask,
                match=int(fixed.format(*opcode), 2),
                operands=tuple(each for each in parsed if each.file != "state"),
                state=tuple(each for each in parsed if each.file == "state"),
                effect=effect.replace("{}", own_effect),
            )
        )
    return instructions


def single(mnemonic: str, operands: str, pattern: str, effect: str) -> list[Instruction]:
    """A family of one."""
    return family(operands, pattern, f"{mnemonic}  {effect}")


def _operand(text: str, pattern: str) -> Operand:
    parts = _OPERAND.fullmatch(text)
    if parts is None:
        raise ValueError(f"bad operand {text}")
    name = parts["name"]
    if name in _IMMEDIATE_LETTERS:
        file, letter = "immediate", _IMMEDIATE_LETTERS[name]
    elif len(name) == 2:
        file, letter = name[0], name[1]
    else:
        file, letter = "state", "?"
    bits = tuple(
        position
        for case in (letter, letter.upper())
        for position, symbol in enumerate(reversed(pattern))
        if symbol == case
    )
    is_read = file != "immediate" and parts["mode"] != "="
    return Operand(
        name=name,
        file=file,
        bits=bits,
        signed=bool(parts["signed"]),
        step=int(parts["step"] or 1),
        read_stage=(parts["read"] or "early") if is_read else None,
        write_stage=(parts["write"] or "early") if parts["mode"] else None,
    )
