"""The instruction table, against GNU as for the ESP32-S3 and against LLVM."""

import json
import random
import re
import subprocess
from itertools import combinations

import pytest
from elftools.elf.elffile import ELFFile

from liteemg.common.errors import InputError
from liteemg.hil.sim.build import simulator_path
from liteemg.hil.sim.generate import INSTRUCTIONS
from liteemg.hil.xtensa.isa_pie import PIE
from liteemg.hil.xtensa.toolchain import find_toolchain
from support.shared import shared_file


def assemble(folder, lines):
    source, output = folder / "lines.S", folder / "lines.o"
    source.write_text("\n".join(lines) + "\n")
    find_toolchain().compile(source, output, [], [])
    with output.open("rb") as file:
        return ELFFile(file).get_section_by_name(".text").data()


def decode(words):
    text = "\n".join(f"{word:x}" for word in words)
    command = [simulator_path(), "--decode"]
    return subprocess.check_output(command, input=text, text=True).splitlines()


def as_numbers(line):
    """`ee.vld.128.ip q1, a2, 16` as the decoder prints it."""
    return re.sub(r" [afq](\d)", r" \1", line).replace(",", "")


@pytest.fixture(scope="module")
def vectors():
    rows = shared_file("esp32s3/pie_vectors.tsv").read_text().splitlines()[1:]
    return [(row.split("\t")[0].strip(), bytes.fromhex(row.split("\t")[1])) for row in rows]


def test_encoder_gives_the_bytes_of_gnu_as(tmp_path, vectors):
    lines, encodings = zip(*vectors, strict=True)
    assert len(lines) > 1000
    assert assemble(tmp_path, lines) == b"".join(encodings)


def test_decoder_reads_the_bytes_of_gnu_as(vectors):
    words = [int.from_bytes(encoding, "little") for _, encoding in vectors]
    assert decode(words) == [as_numbers(line) for line, _ in vectors]


def test_table_has_the_fields_and_ranges_of_gnu_as():
    def ours(operand):
        is_number = operand.file == "immediate"
        return list(operand.bits), (*operand.limits, operand.step) if is_number else operand.file

    def theirs(operand):
        return operand["bits"], operand.get("file") or (
            operand["min"],
            operand["max"],
            operand["step"],
        )

    rows = map(json.loads, shared_file("esp32s3/pie_encodings.jsonl").read_text().splitlines())
    assert {i.mnemonic: (i.length, i.match, [*map(ours, i.operands)]) for i in PIE} == {
        row["mnemonic"]: (row["bytes"], int(row["base"], 16), [*map(theirs, row["operands"])])
        for row in rows
    }


def test_every_pie_instruction_decodes_to_what_was_encoded(tmp_path):
    choose = random.Random(0)

    def spelled(operand):
        low, high = operand.limits
        value = choose.randrange(low, high + 1, operand.step)
        return str(value) if operand.file == "immediate" else f"{operand.file}{value}"

    lines = [f"{i.mnemonic} {', '.join(map(spelled, i.operands))}".strip() for i in PIE]
    code, words = assemble(tmp_path, lines), []
    while code:
        words.append(int.from_bytes(code[:4], "little"))
        code = code[4 if code[0] & 15 >= 14 else 3 :]
    assert decode(words) == [as_numbers(line) for line in lines]


def test_no_word_is_two_instructions():
    assert not [
        (first.mnemonic, second.mnemonic)
        for first, second in combinations(INSTRUCTIONS, 2)
        if (first.match ^ second.match) & first.mask & second.mask == 0
    ]


def test_macros_expressions_and_capitals_reach_the_encoder(tmp_path):
    plain = assemble(tmp_path, ["ee.vld.128.ip q3, a1, -32"] * 2)
    written = [
        "#define STEP 16",
        ".macro fetch target, vectors",
        "again\\@: EE.VLD.128.IP \\target, sp, \\vectors * STEP // a comment",
        ".endm",
        ".rept 2",
        "fetch q3, -2",
        ".endr",
    ]
    assert assemble(tmp_path, written) == plain


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("ee.vld.128.ip q0, a2, 8", "8 must be from -2048 to 2032 in steps of 16"),
        ("ee.vld.128.ip q0, a2, 2048", "2048 must be from"),
        ("ee.vldbc.8.ip q0, a2, -1", "-1 must be from 0 to 127"),
        ("ee.vld.128.ip q8, a2, 0", "q8 must be one of q0 to q7"),
        ("ee.vld.128.ip a0, a2, 0", "a0 must be one of q0 to q7"),
        ("ee.vld.128.ip q0, a2", "missing value"),
        ("ee.vadds.u8 q0, q1, q2", "unrecognized instruction"),
    ],
)
def test_a_bad_line_is_refused_with_its_place(tmp_path, line, message):
    with pytest.raises(InputError, match=message) as refusal:
        assemble(tmp_path, ["nop", line])
    assert "lines.S:2" in str(refusal.value)
